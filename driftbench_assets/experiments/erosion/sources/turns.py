"""The chats, held or recorded: the step that stores them, and their turns as a source of subjects."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate, takewhile

import polars as pl

from driftbench_assets.engine.measurements import of_model
from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.step import (
    REPLY_CHECKS,
    Check,
    ModelCalls,
    PlannedCall,
    Result,
    Step,
    Work,
)
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import BY_CELL, ErosionCell, Part
from driftbench_assets.experiments.erosion.inputs import chat_design, inputs_of
from driftbench_assets.experiments.erosion.model import Chat, Loss, Subject, chat_of, turns_of
from driftbench_assets.experiments.erosion.sources.held_chats import (
    CellReplies,
    ChatDesign,
    calls_to_make,
    expected_chat,
    hold_chats,
    recorded_preflight,
)
from driftbench_assets.experiments.erosion.sources.source import (
    Source,
    Subjects,
    exchanged,
    message_values,
    messages_in,
)
from driftbench_assets.gate import Gate
from driftbench_assets.llm import reply_checks
from driftbench_assets.llm.replay import Asker, Replay
from driftbench_assets.llm.types import Message
from driftbench_assets.report.selection import Tables
from driftbench_assets.storage.declaration import Table


def _cell_columns(cell: ErosionCell) -> dict[str, object]:
    return {"model": cell.model, "temperature": cell.temperature, "arm": cell.arm}


def scripted_turns(chats: ChatDesign, replies: CellReplies) -> pl.DataFrame:
    rows = []
    for session, held in enumerate(replies.sessions, 1):
        for turn, (message, prompt, reply) in enumerate(held, 1):
            rows.append(
                _cell_columns(chats.cell)
                | {
                    "session": session,
                    "turn": turn,
                    "script_item": message.script_item,
                    "prompt": prompt,
                    "reply": reply.text,
                    "status": reply.status,
                    "call_id": reply.call_id,
                    "input_tokens": reply.input_tokens,
                    "output_tokens": reply.output_tokens,
                    "called_at": reply.called_at.replace(tzinfo=None),
                }
            )
    return t.EROSION_TURNS.frame(rows)


def recorded_turns(cell: ErosionCell, chats: Sequence[Chat]) -> pl.DataFrame:
    return t.EROSION_TURNS.frame(
        _cell_columns(cell)
        | {"session": session, "turn": turn.number, "chat_id": chat.id}
        | {"prompt": turn.prompt, "reply": turn.reply}
        | {"status": "ok" if turn.reply or turn.tool_calls else "empty"}
        for session, chat in enumerate(chats, 1)
        for turn in chat.seen_turns
    )


def chat_frames(cell: ErosionCell, chats: Sequence[Chat]) -> dict[str, pl.DataFrame]:
    """The chats' rows of `erosion_messages`, `erosion_tool_calls`, `erosion_chats` and `erosion_losses`."""
    messages, calls, recorded, losses = (list[tuple[object, ...]]() for _ in range(4))
    for session, chat in enumerate(chats, 1):
        key = (cell.model, cell.temperature, cell.arm, session)
        for position, (turn, message) in enumerate(zip(chat.turn_numbers, chat.messages, strict=True), 1):
            messages.append((*key, position, turn, *message_values(message)))
        for each in chat.turns:
            calls.extend([(*key, each.number, *call) for call in each.tool_calls])
        if cell.recorded:
            fields = json.dumps(chat.fields, ensure_ascii=False)
            missing = "; ".join(dict.fromkeys(loss.cause for loss in chat.missing)) or None
            recorded.append(
                (*key, chat.id, chat.system, chat.customer, chat.unanswered, fields, chat.started_at, missing)
            )
            losses += ((*key, number, *loss) for number, loss in enumerate(chat.missing, 1))
    rows = {t.EROSION_MESSAGES: messages, t.EROSION_TOOL_CALLS: calls}
    rows |= {t.EROSION_CHATS: recorded, t.EROSION_LOSSES: losses}
    return {table.name: pl.DataFrame(own, table.schema, orient="row") for table, own in rows.items()}


def _own_rows(tables: Tables, table: Table, cell: ErosionCell) -> pl.DataFrame:
    return tables[table.name].filter(of_model(cell), arm=cell.arm)


def _label(cell: ErosionCell, session: int, chat_id: str = "") -> str:
    return (f"chat {chat_id!r}" if chat_id else f"session {session}") + f" ({cell.model}, {cell.arm})"


def stored_chats(tables: Tables, cell: ErosionCell) -> dict[int, Chat]:
    """A cell's chats by their session, as `chat_frames` stored them."""
    rows = _own_rows(tables, t.EROSION_MESSAGES, cell).sort("session", "position")
    listed = _own_rows(tables, t.EROSION_CHATS, cell).select(
        "session", "chat_id", "fields", "customer", "started_at"
    )
    recorded = {session: own for session, *own in listed.iter_rows()}
    spoken, losses = defaultdict[int, list[tuple[int, Message]]](list), defaultdict[int, list[Loss]](list)
    for session, turn, message in zip(rows["session"], rows["turn"], messages_in(rows), strict=True):
        spoken[session].append((turn, message))
    lost = _own_rows(tables, t.EROSION_LOSSES, cell).sort("session", "number")
    for session, *loss in lost.select("session", *Loss._fields).iter_rows():
        losses[session].append(Loss(*loss))
    chats = {}
    for session in sorted({*spoken, *recorded}):
        chat_id, fields, customer, started_at = recorded.get(session, ("", "{}", None, None))
        own, missing = spoken[session], tuple(losses[session])
        ends = {turn: end for end, (turn, _) in enumerate(own, 1) if turn}
        count = max([*ends, *(loss.turn or 0 for loss in missing)])
        opening = takewhile(lambda pair: pair[0] is None, own if ends else ())
        examples = max((n for n, (_, each) in enumerate(opening, 1) if each.role != "system"), default=0)
        # A turn that only stands for a lost reply may have no message.
        turn_ends = accumulate((ends.get(turn, examples) for turn in range(1, count + 1)), max)
        chats[session] = Chat(
            chat_id,
            tuple(message for _, message in own),
            tuple(turn_ends),
            json.loads(fields),
            customer=customer,
            label=_label(cell, session, chat_id),
            started_at=started_at,
            missing=missing,
            examples=examples,
        )
    return chats


def stored_turns(tables: Tables, cell: ErosionCell, sessions: Collection[int] | None = None) -> Subjects:
    """With those that a log lacks, whose scores are unknown. By default of all sessions."""
    if sessions is not None:
        read = (t.EROSION_TURNS, t.EROSION_MESSAGES, t.EROSION_CHATS, t.EROSION_LOSSES)
        tables = {x.name: tables[x.name].filter(pl.col("session").is_in(list(sessions))) for x in read}
    chats, names = stored_chats(tables, cell), [column.name for column in t.REPLY_KEY]
    lost = t.EROSION_TURNS.frame(
        _cell_columns(cell) | {"session": session, "turn": turn.number, "chat_id": chat.id, "status": "empty"}
        for session, chat in chats.items()
        for turn in (chat.turns if chat.missing else ())
        if turn.is_lost
    )
    rows = pl.concat([_own_rows(tables, t.EROSION_TURNS, cell), lost]).sort("session", "turn")
    items = [
        Subject(chats[session].turns[turn - 1], status)
        for session, turn, status in rows.select("session", "turn", "status").iter_rows()
    ]
    return Subjects(rows.select(*names, "chat_id", source=pl.lit("turns"), probe=None), items)


def answered_by_chat(tables: Tables, cell: ErosionCell) -> pl.DataFrame:
    """For each `session`: how often the user waited for a reply (`asked`), and got text (`answered`)."""
    return count_answers(_own_rows(tables, t.EROSION_TURNS, cell), _own_rows(tables, t.EROSION_CHATS, cell))


def count_answers(turns: pl.DataFrame, chats: pl.DataFrame) -> pl.DataFrame:
    """As `answered_by_chat`, from one cell's rows of `erosion_turns` and `erosion_chats`."""
    counts = turns.group_by("session").agg(asked=pl.len(), answered=is_scorable().fill_null(False).sum())
    if len(chats):  # In a log, a message with no text is no turn.
        counts = counts.join(chats.select("session", "unanswered"), "session")
        counts = counts.with_columns(asked=pl.col("answered") + pl.col("unanswered").fill_null(0))
    return counts.select("session", "asked", "answered").sort("session")


def _expected_turns(workspace: Workspace, partition: Partition, ledger: Replay) -> list[Subject]:
    cell = partition.cell_as(ErosionCell)
    if cell.recorded:
        logged = inputs_of(workspace).transcripts[cell.model].chats
        labelled = (replace(chat, label=_label(cell, 0, chat.id)) for chat in logged)
        return [Subject(turn) for chat in labelled for turn in chat.turns]
    chats, subjects = chat_design(workspace, cell), list[Subject]()
    preflight = recorded_preflight(chats, ledger.recorded)
    for session in chats.sessions:
        chat = expected_chat(chats, session, preflight, ledger.recorded)
        spans = [exchanged(each.message.text, each.reply) for each in chat.held]
        spans += [exchanged(message.text, None, chats.is_application) for message in chat.to_come]
        turns = turns_of(spans, _label(cell, session))
        subjects += (Subject(turn, each.reply.status) for turn, each in zip(turns, chat.held, strict=False))
        subjects += map(Subject, turns[len(chat.held) :])
    return subjects


TURNS = Source(
    name="turns",
    group="erosion",
    axis=BY_CELL,
    needs=("erosion_turns",),
    read=lambda work: stored_turns(work.tables, work.partition.cell_as(ErosionCell)),
    expect=_expected_turns,
    scores=t.EROSION_SCORES,
    judgments=t.EROSION_JUDGMENTS,
)


def _complete(chats: ChatDesign, turns: pl.DataFrame) -> Gate:
    """A simulated user may end a chat after any turn."""
    held, expected, noun = turns.height, chats.cell.sessions * chats.erosion.turns, "replies"
    if chats.cell.user:
        held, expected, noun = turns["session"].n_unique(), chats.cell.sessions, "chats"
    return Gate("cell_complete", held == expected, held, expected, f"{held} of {expected} {noun}.")


def cell_gates(chats: ChatDesign, replies: CellReplies, turns: pl.DataFrame) -> list[Gate]:
    gates = [chats.variance_gate(replies.preflight)]
    if not chats.may_start(replies.preflight):
        return gates
    if chats.arm.keeps_history and not chats.is_application:  # An application counts no tokens.
        gates.append(reply_checks.history_kept(turns, chats.cut_history_blocks))
    held = [exchange.reply for session in replies.sessions for exchange in session]
    return [*gates, _complete(chats, turns), *reply_checks.reply_gates(held, chats.erosion.max_tokens)]


def is_scorable() -> pl.Expr:
    """A cut-off reply is scored; a refusal or a reply with no text is not."""
    return pl.col("status").is_in(["ok", "cut_off"]) & (pl.col("reply").str.strip_chars() != "")


async def _ask(work: Work, asker: Asker) -> CellReplies:
    cell = work.partition.cell_as(ErosionCell)
    return (
        CellReplies([], []) if cell.recorded else await hold_chats(chat_design(work.workspace, cell), asker)
    )


def _missing(workspace: Workspace, partition: Partition, replay: Replay) -> list[PlannedCall]:
    cell = partition.cell_as(ErosionCell)
    return [] if cell.recorded else calls_to_make(chat_design(workspace, cell), replay.recorded)


@Step(
    group="erosion",
    version=4,
    axis=BY_CELL,
    tables=(t.EROSION_TURNS, t.EROSION_MESSAGES, t.EROSION_TOOL_CALLS, t.EROSION_CHATS, t.EROSION_LOSSES),
    checks=(
        Check("variance_preflight", "Samples of one prompt differ, so the sessions are not copies."),
        Check("history_kept", "Input tokens grow with the history, so the server dropped no message."),
        Check("cell_complete", "Every session has every turn, unless a simulated user ended it."),
        *REPLY_CHECKS,
    ),
    makes=(Part.CHATS,),
    calls=ModelCalls("chats", _ask, _missing, "Lower `turns` or `max_tokens`", activity="holding chats"),
    kinds=("llm", "parquet"),
)
def erosion_turns(work: Work) -> Result:
    """The chats of one model, temperature and arm. Calls the model for each reply that the ledger lacks."""
    workspace, cell = work.workspace, work.partition.cell_as(ErosionCell)
    if cell.recorded:
        recorded = inputs_of(workspace).transcripts[cell.model].chats
        return Result({t.EROSION_TURNS.name: recorded_turns(cell, recorded), **chat_frames(cell, recorded)})
    chats, replies = chat_design(workspace, cell), work.replay(_ask)
    turns = scripted_turns(chats, replies)
    held = [chat_of([exchanged(each.message.text, each.reply) for each in own]) for own in replies.sessions]
    frames = {t.EROSION_TURNS.name: turns, **chat_frames(cell, held)}
    return Result(frames, cell_gates(chats, replies, turns))
