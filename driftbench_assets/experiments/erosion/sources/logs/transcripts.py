"""Chats recorded elsewhere, with a count of what was read and what was left out."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.model import Chat
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.assembly import assembled
from driftbench_assets.experiments.erosion.sources.logs.fields import as_text, customer_key, value_at
from driftbench_assets.experiments.erosion.sources.logs.layouts import read_logged_chats
from driftbench_assets.experiments.erosion.sources.logs.logged import (
    Notes,
)
from driftbench_assets.experiments.erosion.sources.logs.messages import SHAPE
from driftbench_assets.experiments.erosion.sources.logs.repeats import distinct_chats, origin_of
from driftbench_assets.experiments.erosion.sources.logs.times import start_of, start_times
from driftbench_assets.experiments.erosion.tables import EROSION_CHATS
from driftbench_assets.hashing import digest
from driftbench_assets.masking import head
from driftbench_assets.report import wording as w


@dataclass(frozen=True)
class ReadLog:
    chats: list[Chat]
    notes: list[str]
    """The chats and turns read, then one line for each cause of leaving something out."""

    @cached_property
    def index(self) -> pl.DataFrame:
        """Each chat's `session`, `chat_id`, `customer`, `started_at` and `fields`, without its messages."""
        rows = [
            (n, c.id, c.customer, c.started_at, json.dumps(c.fields)) for n, c in enumerate(self.chats, 1)
        ]
        names = ("session", "chat_id", "customer", "started_at", "fields")
        return pl.DataFrame(rows, {name: EROSION_CHATS.schema[name] for name in names}, orient="row")

    @cached_property
    def days(self) -> dict[date, str]:
        """Each day on which a chat began, oldest first, with a hash that changes if one of its chats does."""
        days = sorted({c.started_at.date() for c in self.chats if c.started_at})
        return {
            d: digest([repr(c) for c in self.chats if c.started_at and c.started_at.date() == d])
            for d in days
        }

    def chats_in(self, sessions: Collection[int]) -> dict[int, Chat]:
        return {session: self.chats[session - 1] for session in sorted(sessions)}


def read_transcripts(
    path: Path, fields: LogFields | None = None, to_replay: bool = False, reader: Path | None = None
) -> ReadLog:
    """Each assistant message with text is a turn; its prompt is the user's text since the last turn."""
    notes, fields = Notes(), fields or LogFields()
    chats, origins, left_out, starts = [], [], [], []
    for record in read_logged_chats(path, fields, notes, reader):
        chat, causes = assembled(record, to_replay)
        if chat.turn_ends:
            chats.append(chat)
            origins.append(origin_of(record))
            left_out.append(causes)
            starts.append(start_of(record, fields.time))
        else:
            notes.add("Left out, chats in which the assistant says nothing", record.name)
    _check_mostly_whole(chats, path)
    if not any(turn.reply or turn.tool_calls for chat in chats for turn in chat.turns):
        raise InputError(
            f"{path} has no chat in which the assistant says anything. {' '.join([*notes.lines(), SHAPE])}"
        )
    kept = distinct_chats(chats, origins, notes)
    for index, chat in kept.items():
        for cause, count in left_out[index].items():
            notes.add(cause, chat.id, count)
    turns = sum(len(chat.seen_turns) for chat in kept.values())
    read = f"Read {w.count(len(kept), 'chat')} with {w.count(turns, 'turn')}."
    times, untimed = start_times([starts[index] for index in kept], fields.time)
    timed = [replace(chat, started_at=time) for chat, time in zip(kept.values(), times, strict=True)]
    return ReadLog(
        _with_customers(timed, fields.customer, path), [read, *notes.lines(), *filter(None, [untimed])]
    )


def _check_mostly_whole(chats: Sequence[Chat], path: Path) -> None:
    turns = sum(len(chat.turn_ends) for chat in chats)
    losses = [(number, loss) for number, chat in enumerate(chats) for loss in chat.missing if loss.turn]
    if 2 * (incomplete := len({(number, loss.turn) for number, loss in losses})) <= turns:
        return
    cause = Counter(loss.cause for _, loss in losses).most_common(1)[0][0]
    example = next(chats[number].id for number, loss in losses if loss.cause == cause)
    raise InputError(
        f"{path} is mostly incomplete: something is missing from {incomplete:,} of {w.count(turns, 'turn')}. "
        f"The commonest sign is {cause}, as in the chat {head(example, 60)!r}. Export the log with whole "
        "messages and tool calls, or read it with a `reader` of your own."
    )


def _with_customers(chats: list[Chat], own_key: str | None, path: Path) -> list[Chat]:
    key = own_key or customer_key(chat.fields for chat in chats)
    if key is None:
        return chats
    names = [as_text(value_at(chat.fields, key)).strip() or None for chat in chats]
    if not any(names) and own_key:
        raise InputError(f"{path}: `fields` gives customer = {key!r}, but no chat has such a value.")
    placeholders = {name for name, count in Counter(names).items() if 5 * count > len(chats) and not own_key}
    return [
        chat if name in placeholders else replace(chat, customer=name)
        for chat, name in zip(chats, names, strict=True)
    ]
