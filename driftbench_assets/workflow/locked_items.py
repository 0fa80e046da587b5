"""What a lock holds: everything that can change a result, and nothing operational."""

from pathlib import Path

from pydantic import JsonValue

from driftbench_assets.embedding.embed import file_hashes
from driftbench_assets.embedding.files import is_folder
from driftbench_assets.hashing import text_digest
from driftbench_assets.preregistration.deviations import cell_item
from driftbench_assets.preregistration.lock_file import Items
from driftbench_assets.study.cells import erosion_cells, schema_cells
from driftbench_assets.study.settings import Embedder, Model, Study
from driftbench_assets.workflow.inputs import Inputs

_WHAT_A_MODEL_IS_SENT = {
    "provider",
    "id",
    "reasoning_effort",
    "structured_output",
    "schema_in_prompt",
    "request",
    "omit",
}


def model_identity(model: Model) -> JsonValue:
    return model.model_dump(include=_WHAT_A_MODEL_IS_SENT, exclude_defaults=True)


def _embedder_identity(embedder: Embedder) -> JsonValue:
    # A folder may move, but its name can choose the default prefix.
    name = Path(embedder.id).name if is_folder(embedder.id) else embedder.id
    return {**embedder.model_dump(exclude_defaults=True), "id": name, "files": dict(file_hashes(embedder))}


def hypotheses(study: Study) -> list[str]:
    stated = []
    if study.erosion and study.erosion.runs:
        stated += [
            "H1 (control_slope): in the control arm, the margin falls as the chat goes on.",
            "H2 (slope_difference): the margin's slope is higher under treatment than under control.",
            "Level (final_level): at the last turn, the margin is higher under treatment than under control.",
            f"These three are one-sided tests on the primary embedder, with Holm's adjustment within each "
            f"model and temperature, at alpha {study.alpha:g}. A change of less than "
            f"{study.erosion.equivalence:g} over a whole chat counts as no effect.",
        ]
    if study.schema_:
        stated.append(
            "Wording (js_excess): a variant's answers diverge from the baseline's by more than noise, with "
            f"Holm's adjustment over a cohort's fields and variants, at alpha {study.alpha:g}. A divergence "
            f"of less than {study.schema_.equivalence:g} bits counts as no effect."
        )
    return stated


def locked_items(study: Study, inputs: Inputs) -> Items:
    items: Items = {"seed": study.seed, "analysis_seed": study.analysis_seed, "alpha": study.alpha}
    used = {cell.model for cell in erosion_cells(study)} | {cell.model for cell in schema_cells(study)}
    items |= {f"models.{name}": model_identity(model) for name, model in study.models.items() if name in used}
    if study.erosion:
        items |= _erosion_items(study, inputs)
    if study.schema_:
        items |= _schema_items(study, inputs)
    return items


def _erosion_items(study: Study, inputs: Inputs) -> Items:
    erosion, materials, cells = inputs.erosion, inputs.materials, erosion_cells(study)
    items: Items = {
        f"embedders.{name}": _embedder_identity(embedder) for name, embedder in study.embedders.items()
    }
    items |= {
        "erosion.primary_embedder": study.primary_embedder,
        "erosion.turns": erosion.turns,
        "erosion.max_tokens": erosion.max_tokens,
        "erosion.order": erosion.order,
        "erosion.gates.centroid_distance": float(erosion.gates.centroid_distance),
        "erosion.gates.probe_accuracy": float(erosion.gates.probe_accuracy),
        "erosion.equivalence": float(erosion.equivalence),
        "erosion.context": materials.context,
        "erosion.script": list(materials.questions),
    }
    if any(cell.arm == "control_filler" for cell in cells):
        items["erosion.filler"] = materials.filler
    for cell in cells:
        if not cell.recorded:
            items[cell_item(cell)] = {"sessions": cell.sessions, "confirmatory": cell.confirmatory}
    items |= {f"erosion.transcripts.{name}": hashed for name, hashed in inputs.transcript_hashes.items()}
    items |= {f"erosion.rules.{rule.name}": rule.model_dump(exclude_none=True) for rule in erosion.rules}
    return items | {f"erosion.{name}": dict(inputs.document_hashes(name)) for name in inputs.corpora}


def _schema_items(study: Study, inputs: Inputs) -> Items:
    schema, prompts = inputs.schema, inputs.prompts
    items: Items = {
        "schema.max_tokens": schema.max_tokens,
        "schema.min_validity": float(schema.min_validity),
        "schema.equivalence": float(schema.equivalence),
    }
    for cell in schema_cells(study):
        samples = cell.samples if cell.method == "sampled" else None
        items[cell_item(cell)] = {"samples": samples, "confirmatory": cell.confirmatory}
    items |= {f"schema.variants.{name}": variant.schema for name, variant in inputs.variants.items()}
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
