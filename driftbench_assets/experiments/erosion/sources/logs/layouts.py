"""Reads each file of a log by its layout, and joins what the files hold into chats."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs import traces
from driftbench_assets.experiments.erosion.sources.logs.advice import advice
from driftbench_assets.experiments.erosion.sources.logs.fields import kind_of, lower_keys, message_list_key
from driftbench_assets.experiments.erosion.sources.logs.files import FileValues
from driftbench_assets.experiments.erosion.sources.logs.flat import chat_name, flat_chats
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedChat, LoggedMessage, Notes
from driftbench_assets.experiments.erosion.sources.logs.messages import is_message
from driftbench_assets.experiments.erosion.sources.logs.records import (
    UnknownLayoutError,
    Values,
    chat_records,
    flat_rows,
)
from driftbench_assets.inputs.folders import existing_part

Record = TypeVar("Record")


@dataclass(frozen=True)
class LogFile:
    """What one file holds, which is one of the three kinds. It is read as it is gone through, once."""

    name: str
    """Its path within the log, without `.gz`. Empty where it is the whole log."""
    chats: Iterable[LoggedChat] = ()
    rows: Iterable[LoggedMessage] = ()
    traces: Values = ()
    holds_chats: bool = False


def read_file(file: FileValues, name: str, own: LogFields, notes: Notes, first: int = 1) -> LogFile:
    """An unknown layout is refused, with advice."""

    def tried(fields: LogFields) -> Iterator[LoggedChat]:
        found = _by_layout(FileValues(file.path, fields), name, fields, Notes())
        return joined([found], file.path, fields, Notes())

    def advised(records: Iterable[Record]) -> Iterator[Record]:
        try:
            yield from records
        except UnknownLayoutError as error:
            raise InputError(f"{error} {advice(FileValues(file.path, own), own, tried)}") from None

    found = _by_layout(file, name, own, notes, first)
    return replace(found, chats=advised(found.chats), rows=advised(found.rows))


def _by_layout(file: FileValues, name: str, own: LogFields, notes: Notes, number: int = 1) -> LogFile:
    """The file's first value tells its layout."""
    rest = iter(file)
    opening = list(islice(rest, 1))
    first, values = opening[0][1] if opening else None, chain(opening, rest)
    if isinstance(first, dict) and not (own.messages or message_list_key(lower_keys(first))):
        if own.role or is_message(first):
            return LogFile(name, rows=flat_rows(values, own))
        if traces.matches(first):
            return LogFile(name, traces=values)
    return LogFile(
        name, chats=chat_records(values, own, name and f"{name}:", notes, number), holds_chats=True
    )


def joined(files: Iterable[LogFile], path: Path, own: LogFields, notes: Notes) -> Iterator[LoggedChat]:
    """A chat's rows or traces may go on in a later file. Rows that name no chat end with their file."""
    rows: list[LoggedMessage] = []
    placed: list[tuple[str, Any]] = []
    earlier: dict[str, str] = {}
    for file in files:
        yield from file.chats
        placed += file.traces
        found = list(file.rows)
        if file.name:
            if unnamed := [row for row in found if not chat_name(row)]:
                notes.add('Files whose rows with no "chat_id" are read as one chat', file.name)
                yield from flat_chats(unnamed, existing_part(path) / file.name, own, notes, file.name)
            found = _not_repeated(list(filter(chat_name, found)), file.name, earlier, notes)
        rows += found
    yield from flat_chats(rows, path, own, notes)
    if placed:
        yield from traces.chats(placed[0][1], placed, own, notes)


def _not_repeated(
    rows: list[LoggedMessage], file: str, earlier: dict[str, str], notes: Notes
) -> list[LoggedMessage]:
    """Exports overlap. Rows with no time or number are copies only in a file's compressed twin."""
    kept, own = [], {}
    for row in rows:
        own[content := json.dumps(row.fields, sort_keys=True)] = file
        is_placed = any(
            value and kind_of(key) in ("time", "id", "position") for key, value in row.fields.items()
        )
        if content in earlier and (is_placed or earlier[content] == file):
            notes.add("Left out, rows that an earlier file has too", chat_name(row))
        else:
            kept.append(row)
    earlier |= own
    return kept
