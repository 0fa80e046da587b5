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
from driftbench_assets.experiments.erosion.scoring.judge import Judge
from driftbench_assets.experiments.erosion.scoring.labels import draws as label_locking
from driftbench_assets.experiments.erosion.scoring.rules import rule_identity
from driftbench_assets.experiments.erosion.settings import Erosion, Rule, erosion_of
from driftbench_assets.experiments.erosion.sources import simulated_user as user_prompt
from driftbench_assets.experiments.erosion.verdicts import locking as verdict_locking
from driftbench_assets.preregistration.lock_file import Items, read_lock
from driftbench_assets.study.settings import Embedder, StudySettings

ADDABLE = tuple(
    f"erosion.{prefix}"
    for prefix in (
        "cells.",
        "arms.",
        "transcripts.",
        "tool_calls.",
        "rules.",
        "probes.",
        "depths",
        "scorers.",
        "filler",
        "judge",
        "label_draws",
    )
)


def _embedder_identity(embedder: Embedder) -> JsonValue:
    # A folder may move, but its name can choose the default prefix.
    name = Path(embedder.id).name if is_folder(embedder.id) else embedder.id
    return {**embedder.model_dump(exclude_defaults=True), "id": name, "files": dict(file_hashes(embedder))}


def hypotheses(study: StudySettings) -> list[str]:
    erosion = erosion_of(study)
    return [
        *(_margin_hypotheses(study) if erosion.runs and erosion.has_margin else ()),
        *verdict_locking.hypotheses(study),
    ]


def _margin_hypotheses(study: StudySettings) -> list[str]:
    erosion = erosion_of(study)
    return [
        "H1 (control_slope): in the control arm, the margin falls as the chat goes on.",
        "H2 (slope_difference): the margin's slope is higher under treatment than under control.",
        "Level (final_level): at the last turn, the margin is higher under treatment than under control.",
        f"These three are one-sided tests on the primary embedder, with Holm's adjustment within each "
        f"model and temperature, at alpha {study.alpha:g}. A change of less than "
        f"{erosion.equivalence:g} over a whole chat counts as no effect.",
    ]


def _margin_items(workspace: Workspace) -> Items:
    study, inputs, erosion = workspace.study, inputs_of(workspace), erosion_of(workspace.study)
    return {
        **{f"embedders.{name}": _embedder_identity(embedder) for name, embedder in study.embedders.items()},
        "erosion.primary_embedder": study.primary_embedder,
        "erosion.gates.centroid_distance": float(erosion.gates.centroid_distance),
        "erosion.gates.probe_accuracy": float(erosion.gates.probe_accuracy),
        "erosion.equivalence": float(erosion.equivalence),
        **{f"erosion.{name}": dict(inputs.document_hashes(name)) for name in inputs.corpora},
    }


def _without_imports(item: JsonValue) -> JsonValue:
    if not isinstance(item, dict):
        return item
    return {k: _without_imports(v) if k == "condition" else v for k, v in item.items() if k != "imports"}


def _score_items(workspace: Workspace) -> Items:
    inputs, erosion = inputs_of(workspace), erosion_of(workspace.study)
    loaded = {each.name: each.identity() for each in (*inputs.rule_scorers, *inputs.probe_scorers)}

    def identity(rule: Rule) -> JsonValue:
        return loaded[rule.name] if rule.check else rule_identity(rule)

    items: Items = {f"erosion.rules.{rule.name}": identity(rule) for rule in erosion.rules}
    items |= {f"erosion.scorers.{scorer.name}": scorer.identity() for scorer in inputs.own_scorers}
    for probe in erosion.probes:
        condition = identity(probe.rule) if probe.rule else None
        items[f"erosion.probes.{probe.name}"] = {"ask": probe.ask, "condition": condition}
    if lock := read_lock(workspace.project.lock_file):
        # An item that was locked with no record of its imports holds, and gains one when it is amended.
        locked = lock.items
        items |= {name: locked[name] for name in items if locked.get(name) == _without_imports(items[name])}
    if erosion.probes:
        items["erosion.depths"] = list(erosion.probe_depths)
    if erosion.rule_equivalence != Erosion.model_fields["rule_equivalence"].default:
        items["erosion.rule_equivalence"] = erosion.rule_equivalence
    if erosion.scorers or not all(rule.reads_only_the_reply for rule in erosion.rules):
        items |= {
            f"erosion.tool_calls.{name}": each for name, each in inputs.transcript_detail_hashes.items()
        }
    if erosion.uses_judge:
        items["erosion.judge"] = workspace.once(Judge).identity()
    for part in (label_locking, verdict_locking):
        items |= part.locked_items(workspace)
    return items


def locked_items(workspace: Workspace) -> Items:
    inputs, cells = inputs_of(workspace), erosion_cells(workspace.study)
    erosion, materials = inputs.erosion, inputs.materials
    items: Items = {
        "erosion.turns": erosion.turns,
        "erosion.max_tokens": erosion.max_tokens,
        "erosion.order": erosion.order,
        "erosion.context": materials.context,
        "erosion.script": list(materials.questions),
    }
    if erosion.user:
        user: JsonValue = {"model": erosion.user.model, "goals": [*inputs.goals], "prompt": user_prompt.TEXTS}
        items["erosion.user"] = user
    if any(cell.arm == "control_filler" for cell in cells):
        items["erosion.filler"] = materials.filler
    items |= {f"erosion.arms.{name}": arm.own_texts for name, arm in materials.own_arms.items()}
    for cell in cells:
        if not cell.recorded:
            items[cell.lock_item] = {"sessions": cell.sessions, "confirmatory": cell.confirmatory}
    items |= {f"erosion.transcripts.{name}": hashed for name, hashed in inputs.transcript_hashes.items()}
    return items | _score_items(workspace) | (_margin_items(workspace) if erosion.has_margin else {})
