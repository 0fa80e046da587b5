"""What a lock holds of the schema experiment: all that can change a result, and nothing operational."""

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.schema.inputs import inputs_of
from driftbench_assets.experiments.schema.settings import schema_cells, schema_of
from driftbench_assets.hashing import text_digest
from driftbench_assets.preregistration.lock_file import Items
from driftbench_assets.study.settings import StudySettings

ADDABLE = ("schema.cells.", "schema.variants.")


def hypotheses(study: StudySettings) -> list[str]:
    return [
        "Wording (js_excess): a variant's answers diverge from the baseline's by more than noise, with "
        f"Holm's adjustment over a cohort's fields and variants, at alpha {study.alpha:g}. A divergence "
        f"of less than {schema_of(study).equivalence:g} bits counts as no effect."
    ]


def locked_items(workspace: Workspace) -> Items:
    study, inputs = workspace.study, inputs_of(workspace)
    schema, prompts = inputs.schema, inputs.prompts
    items: Items = {
        "schema.max_tokens": schema.max_tokens,
        "schema.min_validity": float(schema.min_validity),
        "schema.equivalence": float(schema.equivalence),
    }
    for cell in schema_cells(study):
        samples = cell.samples if cell.method == "sampled" else None
        items[cell.lock_item] = {"samples": samples, "confirmatory": cell.confirmatory}
    items |= {
        f"schema.variants.{name}": {"candidate": variant.schema}
        if name in schema.candidates
        else variant.schema
        for name, variant in inputs.variants.items()
    }
    if prompts.system:
        items["schema.system"] = prompts.system
    texts = prompts.prompts.select("prompt_id", "text").sort("prompt_id")
    labels = prompts.labels.select("prompt_id", "field", "labelling", "value").sort(
        "prompt_id", "field", "labelling"
    )
    return items | {
        "schema.prompts": {prompt: text_digest(text) for prompt, text in texts.iter_rows()},
        "schema.labels": [
            f"{prompt} {field} ({n}): {value}" for prompt, field, n, value in labels.iter_rows()
        ],
    }
