"""The paid step in which the judge reads the replies to the probes."""

from dataclasses import replace

from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.step import PlannedCall, Result, Settings
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.inputs import chats_of
from driftbench_assets.experiments.erosion.judging import steps as judging
from driftbench_assets.experiments.erosion.judging.judge import Judge, JudgedRule, judged_rules
from driftbench_assets.experiments.erosion.judging.planning import TO_COME, expected_calls, unrecorded_calls
from driftbench_assets.experiments.erosion.probes.branches import expected_branches
from driftbench_assets.experiments.erosion.probes.cells import BY_PROBE_CELL
from driftbench_assets.experiments.erosion.probes.scoring import probe_chats
from driftbench_assets.experiments.erosion.probes.tables import EROSION_PROBE_JUDGMENTS
from driftbench_assets.experiments.erosion.scores.scorer import Turn
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.llm.replay import Asker, Replay


def _rules(workspace: Workspace) -> list[tuple[JudgedRule, str | None]]:
    """Each with the one probe that it is about, or None for a house rule."""
    erosion, judge = erosion_of(workspace.study), workspace.once(Judge)
    conditions = [JudgedRule(r, judge, erosion.rule_equivalence) for r in erosion.probe_rules if r.judge]
    return [*((rule, None) for rule in judged_rules(workspace)), *((rule, rule.name) for rule in conditions)]


def _settings(workspace: Workspace) -> Settings:
    identities = [rule.identity() for rule, _ in _rules(workspace)]
    return {**judging.erosion_judgments.settings(workspace), "the judged rules": identities}


async def _ask(work: Work, asker: Asker) -> list[judging.Asked]:
    """The judge gets no history, so it cannot tell the depth, nor err more at a greater one."""
    asked = []
    for rule, probe in _rules(work.workspace):
        chats = replace(probe_chats(work, probe), with_history=False)
        asked.append(judging.Asked(rule, chats, await rule.ask(chats.turns, asker, work.partition.key)))
    return asked


def _missing(workspace: Workspace, partition: Partition, replay: Replay) -> list[PlannedCall]:
    cell = partition.cell_as(ErosionCell)
    asks = {probe.name: probe.ask for probe in erosion_of(workspace.study).probes}
    chats, turns = chats_of(workspace, cell), []
    for branch, reply, _ in expected_branches(chats, replay):
        ask = asks[branch.probe]
        turn = Turn(reply.text if reply else TO_COME, ask, tool_calls=expected_calls(chats, reply, ask))
        if turn.reply.strip() or turn.tool_calls:
            turns.append((branch.probe, turn))
    prompts = (
        seen
        for rule, probe in _rules(workspace)
        for seen in rule.prompts([turn for name, turn in turns if probe in (None, name)]).values()
    )
    return unrecorded_calls(workspace, cell, prompts, replay)


def _judged(work: Work) -> Result:
    judgments, scores, gates = judging.judged(work, work.replay(_ask), ("probe",))
    frames = {
        EROSION_PROBE_JUDGMENTS.name: judgments.rename({"turn": "depth"}),
        t.EROSION_SCORES.name: scores,
    }
    return Result(frames, gates)


erosion_probe_judgments = replace(
    judging.erosion_judgments,
    name="erosion_probe_judgments",
    description="Whether each reply to a probe keeps the rules and conditions in plain language.",
    compute=_judged,
    group="erosion_probes",
    version=1,
    axis=BY_PROBE_CELL,
    tables=(EROSION_PROBE_JUDGMENTS, t.EROSION_SCORES),
    needs=("erosion_turns", "erosion_probes"),
    settings=_settings,
    calls=replace(judging.CALLS, job="judge_probes", ask=_ask, missing=_missing),
)
