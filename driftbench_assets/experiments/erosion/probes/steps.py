"""The paid step that asks the probes, and the steps that score their replies."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from driftbench_assets.engine.paid_checks import REPLY_CHECKS
from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.step import ModelCalls, PlannedCall, Result, Settings, Step
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.chats.arms import said
from driftbench_assets.experiments.erosion.chats.sessions import with_unopened_reasoning
from driftbench_assets.experiments.erosion.chats.tool_calls import calls_in
from driftbench_assets.experiments.erosion.corpus_steps import embedder_settings
from driftbench_assets.experiments.erosion.inputs import chats_of, inputs_of
from driftbench_assets.experiments.erosion.probes import branches
from driftbench_assets.experiments.erosion.probes.cells import (
    BY_PROBE_CELL,
    BY_PROBE_CELL_AND_EMBEDDER,
)
from driftbench_assets.experiments.erosion.probes.judging import erosion_probe_judgments
from driftbench_assets.experiments.erosion.probes.scoring import probe_chats
from driftbench_assets.experiments.erosion.probes.tables import EROSION_PROBE_TOOL_CALLS, EROSION_PROBES
from driftbench_assets.experiments.erosion.score_steps import margin_scorer
from driftbench_assets.experiments.erosion.scores.scoring import score_rows
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.llm import reply_checks
from driftbench_assets.llm.replay import Asker, Replay
from driftbench_assets.llm.types import Reply
from driftbench_assets.study.settings import StudySettings

_GROUP = "erosion_probes"


def _settings(workspace: Workspace) -> Settings:
    erosion = erosion_of(workspace.study)
    return {
        "the probes": [[probe.name, probe.ask] for probe in erosion.probes],
        "depths": erosion.probe_depths,
        "the context": inputs_of(workspace).materials.context,
        "max_tokens": erosion.max_tokens,
        "seed": workspace.study.seed,
    }


def _cell_settings(workspace: Workspace, partition: Partition) -> Settings:
    cell = partition.cell_as(ErosionCell)
    materials = inputs_of(workspace).materials
    filler = materials.filler if cell.arm == "control_filler" else None
    own = materials.own_arms.get(cell.arm)
    return {
        "the model": workspace.study.models[cell.model].identity,
        "sessions": cell.sessions,
        "the filler": filler,
        **({"the arm": own.own_texts, "the context": None} if own else {}),
    }


def _trunks(work: Work, cell: ErosionCell) -> dict[int, branches.Trunk]:
    turns = work.read(t.EROSION_TURNS).sort("turn")
    held = turns.group_by("session").agg("prompt", "reply", "call_id").iter_rows()
    if not work.workspace.study.models[cell.model].is_application:
        return {session: (prompts, replies) for session, prompts, replies, _ in held}
    # Only the ledger has the tool messages exactly as the chat's own later turns got them.
    whole = work.workspace.replay().by_id(cell.model, turns["call_id"].to_list())
    return {session: (prompts, [said(whole[each]) for each in ids]) for session, prompts, _, ids in held}


async def _ask(work: Work, asker: Asker) -> list[tuple[branches.Branch, Reply]]:
    cell = work.partition.cell_as(ErosionCell)
    found = branches.branches(chats_of(work.workspace, cell), _trunks(work, cell))
    hosted = work.workspace.study.models[cell.model].provider != "local"
    return list(zip(found, await branches.ask_branches(found, asker, one_first=hosted), strict=True))


def _missing(workspace: Workspace, partition: Partition, replay: Replay) -> list[PlannedCall]:
    chats = chats_of(workspace, partition.cell_as(ErosionCell))
    expected = branches.expected_branches(chats, replay)
    return [branches.planned(chats, branch, chat) for branch, reply, chat in expected if not reply]


@Step(
    group=_GROUP,
    version=2,
    axis=BY_PROBE_CELL,
    tables=(EROSION_PROBES, EROSION_PROBE_TOOL_CALLS),
    checks=REPLY_CHECKS,
    needs=("erosion_turns",),
    settings=_settings,
    partition_settings=_cell_settings,
    calls=ModelCalls(
        "probes",
        _ask,
        _missing,
        "Lower `depths` or `max_tokens`",
        activity="asking the probes",
        needs_stateless=True,
    ),
    kinds=("llm", "parquet"),
)
def erosion_probes(work: Work) -> Result:
    """The probes, asked on branches of one cell's chats. Calls the model for each that the ledger lacks."""
    cell, answered = work.partition.cell_as(ErosionCell), work.replay(_ask)
    chats, replies = chats_of(work.workspace, cell), [reply for _, reply in answered]
    reasoned = [reply for reply in replies if reply.reasoning][:20]
    rows = (
        {"model": cell.model, "temperature": cell.temperature, "arm": cell.arm, "session": branch.session}
        | {"depth": branch.depth, "probe": branch.probe, "prompt": branch.call.request.messages[-1].content}
        | {"turns_since_reminder": branches.turns_since_reminder(chats.arm, branch.depth)}
        | {"reply": with_unopened_reasoning(reply, reasoned).text, "status": reply.status}
        | {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
        | {"call_id": reply.call_id, "called_at": reply.called_at.replace(tzinfo=None)}
        for branch, reply in answered
    )
    gates = [
        reply_checks.output_limit_kept(replies, chats.erosion.max_tokens),
        reply_checks.one_served_model(replies),
        reply_checks.one_endpoint(replies),
    ]
    asks = {probe.name: probe.ask for probe in chats.erosion.probes}
    calls = EROSION_PROBE_TOOL_CALLS.frame(
        {"model": cell.model, "temperature": cell.temperature, "arm": cell.arm, "session": branch.session}
        | {"depth": branch.depth, "probe": branch.probe, **call._asdict()}
        for branch, reply in answered
        for call in calls_in(reply.messages, asks[branch.probe])
    )
    frames = {EROSION_PROBES.name: EROSION_PROBES.frame(rows), EROSION_PROBE_TOOL_CALLS.name: calls}
    return Result(frames, gates)


def _scorer_settings(workspace: Workspace) -> Settings:
    inputs = inputs_of(workspace)
    scorers = (*inputs.rule_scorers, *inputs.own_scorers, *inputs.probe_scorers)
    return {"a rule or scorer": [scorer.identity() for scorer in scorers]}


@Step(
    group=_GROUP,
    version=2,
    axis=BY_PROBE_CELL,
    tables=(t.EROSION_SCORES,),
    needs=("erosion_turns", "erosion_probes"),
    settings=_scorer_settings,
)
def erosion_probe_scores(work: Work) -> Result:
    """The probes' replies under the house rules, the study's own scorers and each probe's own condition."""
    inputs = inputs_of(work.workspace)
    frames = [score_rows(probe_chats(work), [*inputs.rule_scorers, *inputs.own_scorers])]
    frames += [score_rows(probe_chats(work, scorer.name), [scorer]) for scorer in inputs.probe_scorers]
    return Result({t.EROSION_SCORES.name: pl.concat(frames)})


@Step(
    group=_GROUP,
    version=1,
    axis=BY_PROBE_CELL_AND_EMBEDDER,
    tables=(t.EROSION_SCORES,),
    needs=("erosion_turns", "erosion_probes", "corpus_centroids"),
    partition_settings=embedder_settings,
    kinds=("huggingface", "parquet"),
)
def erosion_probe_margins(work: Work) -> Result:
    """The margin of each reply to a probe."""
    return Result({t.EROSION_SCORES.name: score_rows(probe_chats(work), [margin_scorer(work)])})


def steps(study: StudySettings, earlier: Sequence[Step]) -> list[Step]:
    erosion = erosion_of(study)
    if not erosion.probes:
        return []
    judged = [erosion_probe_judgments] if erosion.uses_judge else []
    if not erosion.has_margin:
        return [erosion_probes, erosion_probe_scores, *judged]
    asked = replace(erosion_probes, gated_by=("corpus_gate",))
    return [asked, erosion_probe_scores, erosion_probe_margins, *judged]
