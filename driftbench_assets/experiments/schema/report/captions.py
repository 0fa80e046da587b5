"""How to read each whole figure of the schema experiment."""

from driftbench_assets.experiments.schema.report import evidence_pictures as evidence
from driftbench_assets.report.selection import Tables

_OTHERS = {
    "js_by_arity": "The higher a mark stands above its grey bar, the more the wording moves that field's "
    "answers.",
    "sensitivity": "The higher a mark, the more that field's answers depend on the wording.",
}


def captions(tables: Tables) -> dict[str, str]:
    """By the figure's name, in the order to show them."""
    return (
        dict.fromkeys(evidence.accuracy_pages(tables), evidence.ACCURACY_CAPTION)
        | dict.fromkeys(evidence.change_pages(tables), evidence.CHANGE_CAPTION)
        | _OTHERS
    )
