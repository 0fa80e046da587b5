"""What a lock holds of the erosion experiment: all that can change a result, and nothing operational."""

from pathlib import Path

from pydantic import JsonValue

from driftbench_assets.embedding.embed import file_hashes
from driftbench_assets.embedding.files import is_folder
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.cells import (
    erosion_cells,
)
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.preregistration.lock_file import Items
from driftbench_assets.study.settings import Embedder, StudySettings

ADDABLE = ("erosion.cells.", "erosion.transcripts.", "erosion.rules.", "erosion.scorers.", "erosion.filler")


def _embedder_identity(embedder: Embedder) -> JsonValue:
    # A folder may move, but its name can choose the default prefix.
    name = Path(embedder.id).name if is_folder(embedder.id) else embedder.id
    return {**embedder.model_dump(exclude_defaults=True), "id": name, "files": dict(file_hashes(embedder))}


def hypotheses(study: StudySettings) -> list[str]:
    erosion = erosion_of(study)
    if not erosion.runs:
        return []
    return [
        "H1 (control_slope): in the control arm, the margin falls as the chat goes on.",
        "H2 (slope_difference): the margin's slope is higher under treatment than under control.",
        "Level (final_level): at the last turn, the margin is higher under treatment than under control.",
        f"These three are one-sided tests on the primary embedder, with Holm's adjustment within each "
        f"model and temperature, at alpha {study.alpha:g}. A change of less than "
        f"{erosion.equivalence:g} over a whole chat counts as no effect.",
    ]


def locked_items(workspace: Workspace) -> Items:
    study, inputs = workspace.study, inputs_of(workspace)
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
            items[cell.lock_item] = {"sessions": cell.sessions, "confirmatory": cell.confirmatory}
    items |= {f"erosion.transcripts.{name}": hashed for name, hashed in inputs.transcript_hashes.items()}
    items |= {f"erosion.rules.{rule.name}": rule.identity() for rule in inputs.rule_scorers}
    items |= {f"erosion.scorers.{scorer.name}": scorer.identity() for scorer in inputs.own_scorers}
    return items | {f"erosion.{name}": dict(inputs.document_hashes(name)) for name in inputs.corpora}
