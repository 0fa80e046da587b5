"""The values in one file of a log, which is JSON, JSON Lines, a table or an archive, and may be growing."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs import traces
from driftbench_assets.experiments.erosion.sources.logs.fields import (
    ID_KEYS,
    MESSAGE_LISTS,
    bare_key,
    chat_key_of,
    leaves,
    lower_keys,
    objects,
    parsed,
    value_at,
)
from driftbench_assets.experiments.erosion.sources.logs.formats import inspect_ai
from driftbench_assets.experiments.erosion.sources.logs.messages import is_message
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.tables import TextTable, ends_inside_a_row, read_table, text_table
from driftbench_assets.inputs.text import EmptyFileError, json_values, object_lines, read_lines

_ZIP, _PARQUET, _OLD_WORKBOOK = b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"
_NEXT_PAGE = re.compile(r"((meta|pagination|paging)\.)?(hasmore|nextcursor|nextpage(token)?)")

Lined = Iterator[tuple[int, Any]]


class FileValues:
    """Gives each value after its place in words. The attributes are known once it has been gone through."""

    def __init__(self, path: Path, own: LogFields, part: bytes | None = None) -> None:
        """`part` is some of its lines, to be read in place of all."""
        self.path, self._own, self._part = path, own, part
        self.form: Literal["lines", "document", "delimited", "parquet", "workbook"] = "lines"
        self.delimiter = ","
        self.count = 0
        self.document: Any = None
        """The value of a file that has only one."""
        self.is_unfinished = False
        """Whether it stops short, as a file does that is being written. Its whole lines are given."""
        self.empty: EmptyFileError | None = None
        self.next_page: str | None = None
        """The key which says that it is a page, and not the last."""

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        try:
            for line, value in self._values():
                self.count += 1
                yield f"{self.path}, line {line}" if line else str(self.path), value
        except EmptyFileError as error:
            self.empty = error

    def _values(self) -> Lined:
        path, suffix = self.path, limits.format_suffix(self.path)
        signature = limits.read_bytes(path, limits.MAX_LOG_BYTES, first=4)
        if signature == _ZIP and suffix == ".eval":
            return self._items(0, inspect_ai.read_archive(path))
        if signature in (_ZIP, _PARQUET, _OLD_WORKBOOK):
            self.form = "parquet" if signature == _PARQUET else "workbook"
            return self._rows(None)
        is_table = suffix in (".csv", ".tsv")
        lines = self._lines(limits.MAX_FILE_BYTES if is_table else limits.MAX_LOG_BYTES)
        opening = list(islice(lines, 100))
        is_json = r'\s*(\[\s*)*\{\s*"' if is_table else r"\s*([\[{`]|\Z)"
        if suffix not in (".json", ".jsonl", ".ndjson") and not re.match(is_json, "".join(opening)):
            self.form = "delimited"
            return self._rows(self._whole_rows())
        values = self._whole_values(chain(opening, lines))
        first = list(islice(values, 2))
        return self._items(*first[0]) if len(first) == 1 and self._part is None else chain(first, values)

    def _lines(self, limit: int) -> Iterator[str]:
        try:
            yield from read_lines(self.path, limit, self._part)
        except limits.CutFileError:
            self.is_unfinished = True

    def _whole_values(self, lines: Iterator[str]) -> Lined:
        try:
            yield from json_values(lines, self.path)
        except limits.CutFileError:
            self.is_unfinished = True

    def _whole_rows(self) -> str:
        text = "".join(self._lines(limits.MAX_FILE_BYTES))
        self.is_unfinished |= ends_inside_a_row(text, self.path)
        return text[: text.rfind("\n") + 1] if self.is_unfinished else text

    def _items(self, line: int, value: Any) -> Lined:
        """The chats or rows of a file that is one JSON value."""
        self.document = value
        if isinstance(value, list) or limits.format_suffix(self.path) == ".json":
            self.form = "document"
        if isinstance(value, dict) and inspect_ai.matches(value):
            return ((0, chat) for chat in inspect_ai.chats(value, str(self.path)))
        if isinstance(value, dict) and not _is_one_record(value, self._own):
            lists = [item for item in value.values() if isinstance(item, list) and item]
            if len(lists) == 1 and _holds_several_chats(lower_keys(value), lists[0]):
                signs = (key for key, item in leaves(value) if item and _NEXT_PAGE.fullmatch(bare_key(key)))
                self.next_page, value = next(signs, None), lists[0]
        if not isinstance(value, list):
            return iter([(line, value)])
        lines = object_lines("".join(self._lines(limits.MAX_LOG_BYTES)))
        return zip(lines if len(lines) == len(value) else [line] * len(value), value, strict=True)

    def _rows(self, text: str | None) -> Lined:
        def read(*required: str) -> TextTable:
            return read_table(self.path, required) if text is None else text_table(text, self.path, required)

        try:
            table = read(self._own.messages or self._own.role or "role")
        except EmptyFileError:
            raise
        except InputError:  # That column only helps to find the header, and the layout may be another.
            try:
                table = read()
            except EmptyFileError as error:
                # Any line of text passes for a header.
                is_table = limits.format_suffix(self.path) in (".csv", ".tsv")
                raise error if is_table else InputError(str(error)) from None
        self.delimiter = table.delimiter or ","
        for line, row in zip(table.lines, table.frame.iter_rows(named=True), strict=True):
            yield line, {name: _cell(name, cell, self._own) for name, cell in row.items()}


def _is_one_record(value: dict[str, Any], own: LogFields) -> bool:
    has_own_list = own.messages and value_at(value, own.messages) is not None
    is_trace = not lower_keys(value).keys() & MESSAGE_LISTS and traces.matches(value)
    return bool(has_own_list or is_trace or "contents" in value or is_message(value))


def _holds_several_chats(fields: dict[str, Any], items: list[Any]) -> bool:
    if not any(map(is_message, items)):
        return "messages" not in fields
    # An export may wrap a flat log, as in {"messages": [{"thread_id": ...}, ...]}.
    names = set(map(chat_key_of, items))
    return len(names - {None}) > 1 and not fields.keys() & {*ID_KEYS, "system"}


def _cell(name: str, text: str | None, own: LogFields) -> Any:
    """A cell is text, unless it holds a chat's messages, its metadata or a message's blocks as JSON."""
    value = parsed(text)
    are_blocks = isinstance(value, list) and any(one.get("type") == "text" for one in objects(value))
    return value if are_blocks or name in (*MESSAGE_LISTS, own.messages, "metadata", "parts") else text
