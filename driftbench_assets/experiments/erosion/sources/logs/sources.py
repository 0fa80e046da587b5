"""A log file as values, one for each chat, row or trace, whether it is JSON, a table or an archive."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.formats import inspect_ai, langfuse, otel_spans
from driftbench_assets.experiments.erosion.sources.logs.keys import (
    ID_KEYS,
    MESSAGE_LISTS,
    chat_names,
    with_nested,
)
from driftbench_assets.experiments.erosion.sources.logs.messages import is_message, lower_keys
from driftbench_assets.experiments.erosion.sources.logs.own_keys import value_at
from driftbench_assets.experiments.erosion.sources.logs.payloads import objects
from driftbench_assets.experiments.erosion.sources.logs.tools import parsed
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.tables import read_table
from driftbench_assets.inputs.text import json_values, object_lines, read_lines

_ZIP, _PARQUET, _OLD_WORKBOOK = b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"


def read_values(path: Path, own: LogFields) -> Iterator[tuple[str, Any]]:
    """Each value, after the start of a message about it."""
    return ((f"{path}, line {line}" if line else str(path), value) for line, value in _values(path, own))


def _values(path: Path, own: LogFields) -> Iterator[tuple[int, Any]]:
    signature = limits.read_bytes(path, limits.MAX_LOG_BYTES, first=4)
    if signature == _ZIP and path.suffix.lower() == ".eval":
        return _items(0, inspect_ai.read_archive(path), path, own)
    if signature in (_ZIP, _PARQUET, _OLD_WORKBOOK):
        return _rows(path, own)
    lines = read_lines(path, limits.MAX_LOG_BYTES)
    opening = list(islice(lines, 100))
    is_json = r'\s*(\[\s*)*\{\s*"' if path.suffix.lower() in (".csv", ".tsv") else r"\s*([\[{`]|\Z)"
    if path.suffix.lower() not in (".json", ".jsonl", ".ndjson") and not re.match(is_json, "".join(opening)):
        return _rows(path, own)
    values = json_values(chain(opening, lines), path)
    first = list(islice(values, 2))
    return chain(first, values) if len(first) > 1 else _items(*first[0], path, own)


def _items(line: int, value: Any, path: Path, own: LogFields) -> Iterator[tuple[int, Any]]:
    """The chats or rows of a file that is one JSON value."""
    if isinstance(value, dict) and inspect_ai.matches(value):
        return ((0, chat) for chat in inspect_ai.chats(value, str(path)))
    if isinstance(value, dict) and not _is_one_record(value, own):
        lists = [item for item in value.values() if isinstance(item, list) and item]
        if len(lists) == 1 and _holds_several_chats(lower_keys(value), lists[0]):
            value = lists[0]
    if not isinstance(value, list):
        return iter([(line, value)])
    lines = object_lines("".join(read_lines(path, limits.MAX_LOG_BYTES)))
    return zip(lines if len(lines) == len(value) else [line] * len(value), value, strict=True)


def _is_one_record(value: dict[str, Any], own: LogFields) -> bool:
    has_own_list = own.messages and value_at(value, own.messages) is not None
    is_trace = not lower_keys(value).keys() & MESSAGE_LISTS and (
        langfuse.matches(value) or otel_spans.matches(value)
    )
    return bool(has_own_list or is_trace or "contents" in value)


def _holds_several_chats(fields: dict[str, Any], items: list[Any]) -> bool:
    if not any(map(is_message, items)):
        return "messages" not in fields
    # An export may wrap a flat log, as in {"messages": [{"thread_id": ...}, ...]}.
    names = {next(iter(chat_names(with_nested(lower_keys(item))).values()), None) for item in items}
    return len(names - {None}) > 1 and not fields.keys() & {*ID_KEYS, "system"}


def _rows(path: Path, own: LogFields) -> Iterator[tuple[int, Any]]:
    try:
        table = read_table(path, [own.messages or own.role or "role"])
    except InputError:  # That column only helps to find the header, and the table may have another layout.
        table = read_table(path)
    for line, row in zip(table.lines, table.frame.iter_rows(named=True), strict=True):
        yield line, {name: _cell(name, text, own) for name, text in row.items()}


def _cell(name: str, text: str | None, own: LogFields) -> Any:
    """A cell is text, unless it holds a chat's messages, its metadata or a message's blocks as JSON."""
    value = parsed(text)
    are_blocks = isinstance(value, list) and any(one.get("type") == "text" for one in objects(value))
    return value if are_blocks or name in (*MESSAGE_LISTS, own.messages, "metadata", "parts") else text
