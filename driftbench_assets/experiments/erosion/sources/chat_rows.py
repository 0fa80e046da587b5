"""Chats as rows of the warehouse, and back. The rows have a `session`, but not yet their cell's columns."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, takewhile

import polars as pl

from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.model import Chat, Loss
from driftbench_assets.experiments.erosion.tables import MESSAGE_COLUMNS
from driftbench_assets.llm.types import Message, ToolUse
from driftbench_assets.storage.declaration import Table

Frames = dict[Table, pl.DataFrame]
CHAT_TABLES = (t.EROSION_TURNS, t.EROSION_MESSAGES, t.EROSION_TOOL_CALLS, t.EROSION_CHATS, t.EROSION_LOSSES)
READ_BACK = (t.EROSION_MESSAGES, t.EROSION_CHATS, t.EROSION_LOSSES)
"""The tables that `chats_of` reads."""
_as_json = json.JSONEncoder(ensure_ascii=False).encode


def message_values(message: Message) -> tuple[str | None, ...]:
    """As `MESSAGE_COLUMNS`."""
    listed = None
    if calls := message.tool_calls:
        listed = _as_json([{"id": call.id, "tool": call.name, "arguments": call.arguments} for call in calls])
    return message.role, message.content, listed, message.tool_call_id, message.reasoning_tags or None


def messages_in(rows: pl.DataFrame) -> Iterable[Message]:
    """From a table that has `MESSAGE_COLUMNS`."""
    for role, text, listed, call_id, tags in rows.select(
        column.name for column in MESSAGE_COLUMNS
    ).iter_rows():
        calls = (
            tuple(ToolUse(c["id"], c["tool"], c["arguments"]) for c in json.loads(listed)) if listed else ()
        )
        yield Message(role, text, calls, call_id, tags or "")


def _frame(table: Table, rows: Sequence[tuple[object, ...]], names: Sequence[str] = ()) -> pl.DataFrame:
    """By columns, which is several times faster. By default the rows have all that follow the cell's."""
    schema = table.schema
    own = {name: schema[name] for name in names or schema.names()[3:]}
    return pl.DataFrame(list(zip(*rows, strict=True)), own, orient="col")


def rows_of(chats: Iterable[Chat], are_recorded: bool = True) -> Frames:
    """Numbered from 1. Held chats get no rows of `erosion_chats`, and theirs of `erosion_turns` elsewhere."""
    turns, messages, calls, recorded, losses = (list[tuple[object, ...]]() for _ in CHAT_TABLES)
    for session, chat in enumerate(chats, 1):
        for position, (turn, message) in enumerate(zip(chat.turn_numbers, chat.messages, strict=True), 1):
            messages.append((session, position, turn, *message_values(message)))
        calls += ((session, each.number, *call) for each in chat.turns for call in each.tool_calls)
        if not are_recorded:
            continue
        for each in chat.seen_turns:
            status = "ok" if each.reply or each.tool_calls else "empty"
            turns.append((session, each.number, each.prompt, each.reply, status, chat.id))
        missing = "; ".join(dict.fromkeys(loss.cause for loss in chat.missing)) or None
        details = chat.unanswered, _as_json(chat.fields), chat.started_at, missing
        recorded.append((session, chat.id, chat.system, chat.customer, *details))
        losses += ((session, number, *loss) for number, loss in enumerate(chat.missing, 1))
    return {
        t.EROSION_TURNS: _frame(
            t.EROSION_TURNS, turns, ("session", "turn", "prompt", "reply", "status", "chat_id")
        ),
        t.EROSION_MESSAGES: _frame(t.EROSION_MESSAGES, messages),
        t.EROSION_TOOL_CALLS: _frame(t.EROSION_TOOL_CALLS, calls),
        t.EROSION_CHATS: _frame(t.EROSION_CHATS, recorded),
        t.EROSION_LOSSES: _frame(t.EROSION_LOSSES, losses),
    }


def in_cell(cell: ErosionCell, frames: Frames) -> Frames:
    """With every column of their tables."""
    own = {"model": cell.model, "temperature": cell.temperature, "arm": cell.arm}
    return {
        table: rows.with_columns(
            pl.lit(own.get(name), kind).alias(name) for name, kind in table.schema.items() if name not in rows
        ).select(table.schema.names())
        for table, rows in frames.items()
    }


def chats_of(
    frames: Mapping[Table, pl.DataFrame], label: Callable[[int, str], str] = lambda session, chat_id: ""
) -> dict[int, Chat]:
    """By their sessions, as `rows_of` had them."""
    rows = frames[t.EROSION_MESSAGES].sort("session", "position")
    listed = frames[t.EROSION_CHATS].select("session", "chat_id", "fields", "customer", "started_at")
    recorded = {session: own for session, *own in listed.iter_rows()}
    messages, turns, losses = (
        tuple(messages_in(rows)),
        rows["turn"].to_list(),
        defaultdict[int, list[Loss]](list),
    )
    for session, *loss in (
        frames[t.EROSION_LOSSES].sort("number").select("session", *Loss._fields).iter_rows()
    ):
        losses[session].append(Loss(*loss))
    counts, chats, start = dict(rows.group_by("session").len().iter_rows()), {}, 0
    for session in sorted({*counts, *recorded}):
        chat_id, fields, customer, started_at = recorded.get(session, ("", "{}", None, None))
        span, missing = slice(start, start := start + counts.get(session, 0)), tuple(losses.get(session, ()))
        own, ends = messages[span], {turn: end for end, turn in enumerate(turns[span], 1) if turn}
        count = max([*ends, *(loss.turn or 0 for loss in missing)])
        opening = zip(takewhile(lambda turn: turn is None, turns[span] if ends else ()), own, strict=False)
        examples = max((n for n, (_, each) in enumerate(opening, 1) if each.role != "system"), default=0)
        # A turn that only stands for a lost reply may have no message.
        turn_ends = accumulate([ends.get(turn, examples) for turn in range(1, count + 1)], max)
        chats[session] = Chat(
            chat_id,
            own,
            tuple(turn_ends),
            json.loads(fields),
            customer=customer,
            label=label(session, chat_id),
            started_at=started_at,
            missing=missing,
            examples=examples,
        )
    return chats
