"""One step for each entry of the erosion analyses' catalogue."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.analysis.catalogue import COHORT_ANALYSES, STUDY_ANALYSES, Analysis
from driftbench_assets.experiments.erosion.analysis.cohort import Cohort, Design
from driftbench_assets.llm.reply_checks import statuses_balanced
from driftbench_assets.preregistration.deviations import was_added
from driftbench_assets.study.cells import ErosionCell
from driftbench_assets.workflow import roles
from driftbench_assets.workflow.steps import Axis, Check, Node, Result, Settings, Step, Work
from driftbench_assets.workflow.workspace import Workspace

_PRIMARY = COHORT_ANALYSES[0]
_BALANCE = Check(
    "statuses_balanced", "Refusals and cut-offs are about as common in every arm.", blocking=False
)


def _settings(workspace: Workspace) -> Settings:
    study, erosion = workspace.study, workspace.inputs.erosion
    return {
        "alpha": study.alpha,
        "analysis_seed": study.analysis_seed,
        "equivalence": erosion.equivalence,
        "order": erosion.order,
        "the primary embedder": study.primary_embedder,
        **roles.lock_settings(workspace),
    }


def _cohort(work: Work, with_vectors: bool = False) -> Cohort:
    study, erosion, cell = work.workspace.study, work.workspace.inputs.erosion, work.partition.erosion_cell
    scripted = not cell.recorded
    paired = scripted and erosion.order == "counterbalanced"
    lock = work.workspace.preregistration.lock
    added = frozenset(
        c.arm for c in work.partition.cells if isinstance(c, ErosionCell) and was_added(lock, c)
    )
    last_turn = erosion.turns if scripted else None
    design = Design(study.alpha, erosion.equivalence, paired, study.analysis_seed, last_turn, added)
    reply = ["arm", "session", "turn"]
    turns = work.read(t.EROSION_TURNS).select(
        *reply, "script_item", "status", "input_tokens", "output_tokens"
    )
    cohort = Cohort(
        cell.model,
        cell.temperature,
        work.partition.embedder_name,
        work.partition.embedder == study.primary_embedder,
        design,
        work.read(t.EROSION_MARGINS).join(turns, on=reply).sort(reply),
        work.read(t.EROSION_RULE_CHECKS),
    )
    if not with_vectors:
        return cohort
    return replace(
        cohort, reply_vectors=work.read(t.EROSION_EMBEDDINGS), corpus_vectors=work.read(t.CORPUS_EMBEDDINGS)
    )


def _analyse_cohort(analysis: Analysis[Cohort], work: Work) -> Result:
    workspace, cohort, turns = (
        work.workspace,
        _cohort(work, analysis.needs_vectors),
        work.read(t.EROSION_TURNS),
    )
    cells = [cell for cell in work.partition.cells if isinstance(cell, ErosionCell)]
    lock, primary = workspace.preregistration.lock, workspace.study.primary_embedder
    frames = {
        name: roles.cohort_roles(frame, lock, cells, turns, analysis.asset, primary)
        if "role" in frame.columns
        else frame
        for name, frame in analysis.run(cohort).items()
    }
    checked = analysis is _PRIMARY and cohort.primary and len(cells) > 1
    gates = [statuses_balanced(turns, workspace.study.alpha)] if checked else []
    return Result(frames, gates, gates_key=work.partition.cohort)


def _complete_cohorts(work: Work) -> list[Work]:
    """Each cohort and embedder whose primary results are fresh, with its own part of the upstream."""
    study, cohorts = work.workspace.study, []
    for partition in Axis.EROSION_COHORT_EMBEDDER.partitions(study):
        if receipt := work.upstream[Node(_PRIMARY.asset, partition.key)].receipt:
            upstream = {node: found for node, found in work.upstream.items() if str(node) in receipt.upstream}
            cohorts.append(Work(work.workspace, partition, upstream))
    return cohorts


def _analyse_study(analysis: Analysis[Sequence[Cohort]], work: Work) -> Result:
    parts, workspace = _complete_cohorts(work), work.workspace
    cells = [cell for part in parts for cell in part.partition.cells]
    lock, embedders = workspace.preregistration.lock, list(workspace.study.embedders)
    frames = analysis.run([_cohort(part) for part in parts])
    return Result({name: roles.study_roles(frame, lock, cells, embedders) for name, frame in frames.items()})


def _cohort_step(analysis: Analysis[Cohort]) -> Step:
    needs = ["erosion_turns", "erosion_margins"]
    needs += ["corpus_centroids"] if analysis.needs_vectors else []
    needs += ["erosion_rule_checks"] if analysis.needs_rules else []
    return Step(
        analysis.asset,
        "erosion" if analysis is _PRIMARY else "erosion_analyses",
        analysis.description,
        partial(_analyse_cohort, analysis),
        Axis.EROSION_COHORT_EMBEDDER,
        analysis.tables,
        checks=(_BALANCE,) if analysis is _PRIMARY else (),
        needs=tuple(needs),
        settings=_settings,
        partition_settings=roles.planned_cells,
        version=analysis.version,
    )


def _study_step(analysis: Analysis[Sequence[Cohort]]) -> Step:
    return Step(
        analysis.asset,
        "erosion_summaries",
        analysis.description,
        partial(_analyse_study, analysis),
        tables=analysis.tables,
        needs=("erosion_turns", "erosion_margins", _PRIMARY.asset),
        partial=True,
        settings=_settings,
        version=analysis.version,
    )


STEPS = (*map(_cohort_step, COHORT_ANALYSES), *map(_study_step, STUDY_ANALYSES))
