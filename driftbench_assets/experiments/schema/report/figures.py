"""The schema experiment's figures."""

from driftbench_assets.experiments.schema.report.divergence_figures import js_by_arity, sensitivity
from driftbench_assets.experiments.schema.report.wording_figures import wording_drawings
from driftbench_assets.report.drawing import render
from driftbench_assets.report.selection import Tables


def schema_figures(tables: Tables) -> dict[str, bytes]:
    """PNG and PDF files by name. A figure with no data is left out."""
    drawings = {**wording_drawings(tables), "js_by_arity": js_by_arity, "sensitivity": sensitivity}
    return render(tables, drawings)
