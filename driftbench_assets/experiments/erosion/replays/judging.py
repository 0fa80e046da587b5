"""The paid step in which the judge reads both sides' messages."""

from dataclasses import replace

from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.step import PlannedCall, Result
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.judging import steps as judging
from driftbench_assets.experiments.erosion.judging.answers import Judgment
from driftbench_assets.experiments.erosion.judging.judge import judged_rules
from driftbench_assets.experiments.erosion.judging.planning import TO_COME, unrecorded_calls
from driftbench_assets.experiments.erosion.replays import asking
from driftbench_assets.experiments.erosion.replays.cells import BY_REPLAY, ReplayCell
from driftbench_assets.experiments.erosion.replays.messages import Scorable, message_rows, scorables
from driftbench_assets.experiments.erosion.replays.scoring import answered_turns, key_of, rows_of
from driftbench_assets.experiments.erosion.replays.tables import (
    EROSION_REPLAY_JUDGMENTS,
    EROSION_REPLAY_SCORES,
)
from driftbench_assets.experiments.erosion.settings import Rule
from driftbench_assets.llm.replay import Asker, Replay
from driftbench_assets.llm.types import Reply


async def _ask(work: Work, asker: Asker) -> tuple[list[Scorable], list[dict[int, Reply]]]:
    """The messages, and for each rule the replies by their place among the answered ones."""
    messages = asking.messages_of(work)
    turns = list(answered_turns(messages).values())
    return messages, [
        await rule.ask(turns, asker, work.partition.key) for rule in judged_rules(work.workspace)
    ]


def _on_any_tool(rule: Rule) -> Rule:
    return rule.model_copy(update={"when": rule.when and rule.when.model_copy(update={"tool": None})})


def _missing(workspace: Workspace, partition: Partition, ledger: Replay) -> list[PlannedCall]:
    """A message that is still to come may call any tool, so each counts."""
    cell, replayed = partition.cell_as(ReplayCell), asking.replayed_in(workspace, partition)
    calls, replies = asking.recorded_replies(workspace, partition, ledger)
    rows = message_rows(cell, calls, replies)
    answered = {(row["session"], row["step"]) for row in rows if row["side"] == "candidate"}
    awaited = (
        row | {"reply": TO_COME, "tool_calls": "[]", "status": "ok"}
        for row in rows
        if (row["session"], row["step"]) not in answered
    )
    known, to_come = (list(answered_turns(scorables(replayed, each)).values()) for each in (rows, awaited))
    prompts = []
    for rule in judged_rules(workspace):
        anywhere = type(rule)(_on_any_tool(rule.rule), rule.judge, rule.bound)
        prompts += [*rule.prompts(known).values(), *anywhere.prompts(to_come).values()]
    return unrecorded_calls(workspace, cell, prompts, ledger)


def _judged(work: Work) -> Result:
    messages, replies = work.replay(_ask)
    turns = answered_turns(messages)
    places, rows, scores, every = list(turns), [], [], list[Judgment]()
    for rule, own in zip(judged_rules(work.workspace), replies, strict=True):
        found = {places[n]: each for n, each in rule.judgments(list(turns.values()), own).items()}
        failed = {place for place, each in found.items() if each.answer is None}
        scores += rows_of(messages, rule.name, {place: each.score for place, each in found.items()}, failed)
        rows += [key_of(messages[n]) | {"rule": rule.name} | each._asdict() for n, each in found.items()]
        every += found.values()
    frames = {
        EROSION_REPLAY_JUDGMENTS.name: EROSION_REPLAY_JUDGMENTS.frame(rows),
        EROSION_REPLAY_SCORES.name: EROSION_REPLAY_SCORES.frame(scores),
    }
    return Result(frames, judging.gates_of(work, every, [reply for own in replies for reply in own.values()]))


erosion_replay_judgments = replace(
    judging.erosion_judgments,
    name="erosion_replay_judgments",
    description="Whether the recorded and the candidate's messages keep the rules in plain language.",
    compute=_judged,
    group=asking.GROUP,
    version=1,
    axis=BY_REPLAY,
    tables=(EROSION_REPLAY_JUDGMENTS, EROSION_REPLAY_SCORES),
    needs=("erosion_replays",),
    partition_settings=asking.chat_settings,
    calls=replace(judging.CALLS, job="judge_replays", ask=_ask, missing=_missing),
)
