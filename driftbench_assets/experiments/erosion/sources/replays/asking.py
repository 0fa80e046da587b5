"""The paid step that asks the candidate, and both sides' messages as a source of subjects."""

import json
from collections.abc import Sequence

import polars as pl

from driftbench_assets.engine.paid_checks import REPLY_CHECKS
from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.step import Check, ModelCalls, PlannedCall, Result, Settings, Step
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.model import Subject
from driftbench_assets.experiments.erosion.sources.replays.calls import (
    StepCall,
    ask_steps,
    check_histories,
    step_calls,
)
from driftbench_assets.experiments.erosion.sources.replays.cells import BY_REPLAY, ReplayCell
from driftbench_assets.experiments.erosion.sources.replays.chats import Replayed, replays_of
from driftbench_assets.experiments.erosion.sources.replays.messages import (
    message_rows,
    rows_to_come,
    step_subjects,
)
from driftbench_assets.experiments.erosion.sources.replays.tables import (
    EROSION_REPLAY_JUDGMENTS,
    EROSION_REPLAY_SCORES,
    EROSION_REPLAY_TOOLS,
    EROSION_REPLAYS,
    MESSAGE_KEY,
)
from driftbench_assets.experiments.erosion.sources.source import Source, Subjects
from driftbench_assets.llm import reply_checks
from driftbench_assets.llm.replay import Asker, Replay
from driftbench_assets.llm.types import Reply

GROUP = "erosion_replays"


def replayed_in(workspace: Workspace, partition: Partition) -> Replayed:
    return replays_of(workspace)[partition.cell_as(ReplayCell).model]


def chat_settings(workspace: Workspace, partition: Partition) -> Settings:
    replayed = replayed_in(workspace, partition)
    return {"the replayed chats or their tools": [replayed.replay.chats, replayed.identity]}


def _settings(workspace: Workspace, partition: Partition) -> Settings:
    replayed = replayed_in(workspace, partition)
    return {
        **chat_settings(workspace, partition),
        "the model": [replayed.replay.model, replayed.model.identity],
        "history_check": replayed.model.history_check,
        "the arm": replayed.arm.own_texts,
        "max_tokens": replayed.max_tokens,
        "seed": workspace.study.seed,
    }


def recorded_replies(
    workspace: Workspace, partition: Partition, ledger: Replay
) -> tuple[list[StepCall], list[Reply | None]]:
    """Each step's call, and its reply if the ledger has one."""
    replayed = replayed_in(workspace, partition)
    calls = step_calls(replayed, partition.cell_as(ReplayCell))
    try:
        return calls, ledger.recorded_many([each.call for each in calls])
    except InputError:  # The provider refused a history, and does not know its chat.
        check_histories(replayed, calls)
        raise


def _missing(workspace: Workspace, partition: Partition, ledger: Replay) -> list[PlannedCall]:
    calls, replies = recorded_replies(workspace, partition, ledger)
    if missing := [each for each, reply in zip(calls, replies, strict=True) if reply is None]:
        check_histories(replayed_in(workspace, partition), missing)
    return [PlannedCall(each.call) for each in missing]


async def _ask(work: Work, asker: Asker) -> tuple[list[StepCall], list[Reply]]:
    replayed = replayed_in(work.workspace, work.partition)
    calls = step_calls(replayed, work.partition.cell_as(ReplayCell))
    try:
        return calls, await ask_steps(replayed, calls, asker)
    except InputError:
        if work.workspace.offline:  # Otherwise `_missing` has checked them.
            check_histories(replayed, calls)
        raise


def _tool_rows(cell: ReplayCell, replayed: Replayed) -> pl.DataFrame:
    offers = {chat.offer.identity: chat.offer for chat in replayed.chats}.values()
    distinct = dict.fromkeys(
        (tool["name"], tool["description"], json.dumps(tool["parameters"]), offer.source)
        for offer in offers
        for tool in offer.tools
    )
    rows = [(cell.model, cell.temperature, cell.arm, n, *tool) for n, tool in enumerate(distinct, 1)]
    return pl.DataFrame(rows, EROSION_REPLAY_TOOLS.schema, orient="row")


def _notices(workspace: Workspace, partition: Partition) -> Sequence[str]:
    replayed = replayed_in(workspace, partition)
    if not replayed.model.is_application:
        return []
    return [
        f"`{replayed.replay.model}` is your own application: it gets the recorded chats, and runs whatever "
        "tools it runs. At each step, only what it says and calls before its first tool result is scored."
    ]


@Step(
    group=GROUP,
    version=1,
    axis=BY_REPLAY,
    tables=(EROSION_REPLAYS, EROSION_REPLAY_TOOLS),
    checks=(
        Check("history_kept", "Input tokens grow with the history, so the server dropped no message."),
        *REPLY_CHECKS,
    ),
    partition_settings=_settings,
    calls=ModelCalls(
        "replays",
        _ask,
        _missing,
        notices=_notices,
        model=lambda workspace, partition: partition.cell_as(ReplayCell).replay.model,
        activity="replaying chats",
        needs_stateless=True,
    ),
    kinds=("llm", "parquet"),
)
def erosion_replays(work: Work) -> Result:
    """A candidate's message in place of each recorded one. Calls it for each that the ledger lacks."""
    cell, replayed = work.partition.cell_as(ReplayCell), replayed_in(work.workspace, work.partition)
    calls, replies = work.replay(_ask)
    messages = EROSION_REPLAYS.frame(message_rows(cell, calls, replies))
    sent = messages.filter(side="candidate").select("session", "input_tokens", turn="step")
    kept = reply_checks.history_kept(sent, replayed.model.history_check == "block")
    gates = [
        *([] if replayed.model.is_application else [kept]),  # An application counts no tokens.
        *reply_checks.reply_gates(replies, replayed.max_tokens),
    ]
    return Result(
        {EROSION_REPLAYS.name: messages, EROSION_REPLAY_TOOLS.name: _tool_rows(cell, replayed)}, gates
    )


def _stored_steps(work: Work) -> Subjects:
    rows = work.read(EROSION_REPLAYS)
    subjects = step_subjects(replayed_in(work.workspace, work.partition), rows.iter_rows(named=True))
    return Subjects(rows.select(*(column.name for column in MESSAGE_KEY), "chat_id"), subjects)


def _expected_steps(workspace: Workspace, partition: Partition, ledger: Replay) -> list[Subject]:
    rows = message_rows(partition.cell_as(ReplayCell), *recorded_replies(workspace, partition, ledger))
    return step_subjects(replayed_in(workspace, partition), [*rows, *rows_to_come(rows)])


REPLAYS = Source(
    name="replays",
    group=GROUP,
    axis=BY_REPLAY,
    needs=("erosion_replays",),
    read=_stored_steps,
    expect=_expected_steps,
    scores=EROSION_REPLAY_SCORES,
    judgments=EROSION_REPLAY_JUDGMENTS,
    partition_settings=chat_settings,
)
