"""Finds a file's layout and reads its chats. The study's `fields` names the keys of an unknown layout."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs import traces
from driftbench_assets.experiments.erosion.sources.logs.fields import (
    ABSENT,
    ID_KEYS,
    MESSAGE_LISTS,
    chat_key_of,
    kind_of,
    leaves,
    lower_keys,
    message_list_key,
    objects,
    parsed,
    plain_values,
    shared_values,
    value_at,
    with_nested,
)
from driftbench_assets.experiments.erosion.sources.logs.flat import group_rows, ordered_list, ordered_rows
from driftbench_assets.experiments.erosion.sources.logs.formats import inspect_ai
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedChat, LoggedMessage, Notes
from driftbench_assets.experiments.erosion.sources.logs.messages import (
    CONTENT_KEYS,
    SPEAKER_KEYS,
    SYSTEM_KEYS,
    UnknownKeysError,
    is_message,
    is_role,
    read_messages,
    read_payload,
    system_text,
    with_instructions_once,
)
from driftbench_assets.experiments.erosion.sources.logs.tools import definitions_in
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.tables import read_table
from driftbench_assets.inputs.text import json_values, object_lines, read_lines
from driftbench_assets.masking import head

Values = Iterable[tuple[str, Any]]


def read_logged_chats(path: Path, own: LogFields, notes: Notes) -> Iterator[LoggedChat]:
    """The file's first value tells its layout."""
    rest = _placed_values(path, own)
    opening = list(islice(rest, 1))
    first, values = opening[0][1] if opening else None, chain(opening, rest)
    if own.messages or not isinstance(first, dict) or message_list_key(lower_keys(first)):
        return _chat_records(values, own, notes)
    if own.role or is_message(first):
        return _flat_records(values, own, path, notes)
    if traces.matches(first):
        return traces.chats(first, values, own, notes)
    return _chat_records(values, own, notes)


def _messages_key(fields: dict[str, Any]) -> str | None:
    """A usual key, or else the only one that holds messages."""
    if usual := message_list_key(fields):
        return usual
    keys = [key for key, value in fields.items() if isinstance(value, list) and any(map(is_message, value))]
    return keys[0] if len(keys) == 1 else None


def _chat_records(values: Values, own: LogFields, notes: Notes) -> Iterator[LoggedChat]:
    for number, (place, value) in enumerate(values, 1):
        where = f"{place} (chat {number})"
        fields = lower_keys(value) if isinstance(value, dict) else {"messages": value}
        key = own.messages or _messages_key(fields)
        items = _required(value, "messages", own.messages, where) if own.messages else fields.get(key or "")
        if not isinstance(items, list):
            raise _unknown_layout(value, where, "there is no list of messages, or more than one")
        given = next((fields[key] for key in ID_KEYS if fields.get(key) not in (None, "")), None)
        chat_key = chat_key_of(fields)
        if own.chat and (given := _required(value, "chat", own.chat, where)) is not None:
            chat_key = str(given)
        name = f"chat-{number}" if given is None else str(given).strip()
        messages = [
            message
            for index, item in enumerate(items, 1)
            for message in _messages(item, own, f"{where}, message {index}", {key: [item]})
        ]
        messages = [
            LoggedMessage("system", system_text(fields, where), {}),
            *ordered_list(with_instructions_once(messages), name, notes),
        ]
        if key == "contents":  # Gemini's answer, where a request was logged with it.
            answer = objects(fields.get("response"), fields)[0].get("candidates")
            messages += read_payload({"candidates": answer}, "assistant", where)
        yield LoggedChat(
            name,
            chat_key,
            messages,
            plain_values(value, (*SYSTEM_KEYS, *MESSAGE_LISTS)),
            definitions_in(fields),
        )


def _messages(item: object, own: LogFields, where: str, shown: object) -> list[LoggedMessage]:
    try:
        return read_messages(_renamed(item, own, where), where)
    except UnknownKeysError as error:
        raise _unknown_layout(shown, where, str(error)) from None


def _flat_records(values: Values, own: LogFields, path: Path, notes: Notes) -> Iterator[LoggedChat]:
    rows: list[LoggedMessage] = []
    for where, value in values:
        if own.time and not rows:
            _required(value, "time", own.time, where)
        for message in _messages(value, own, where, value):
            fields = with_nested(message.fields)
            if own.chat:
                fields["chat_id"] = (
                    value_at(value, own.chat) if rows else _required(value, "chat", own.chat, where)
                )
            rows.append(replace(message, fields=fields))
    spoken = (*SPEAKER_KEYS, *CONTENT_KEYS, "parts", "name", "tool_call_id", (own.text or "").lower())
    for number, (key, chat) in enumerate(group_rows(rows, path, notes), 1):
        name = key.strip() if key else f"chat-{number}"
        ordered = ordered_rows(chat, name, bool(key), f"{path}, chat {name!r}", notes)
        ordered = with_instructions_once(ordered)
        yield LoggedChat(name, key or None, ordered, shared_values([row.fields for row in chat], spoken))


_ZIP, _PARQUET, _OLD_WORKBOOK = b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"


def _placed_values(path: Path, own: LogFields) -> Iterator[tuple[str, Any]]:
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
    is_trace = not lower_keys(value).keys() & MESSAGE_LISTS and traces.matches(value)
    return bool(has_own_list or is_trace or "contents" in value)


def _holds_several_chats(fields: dict[str, Any], items: list[Any]) -> bool:
    if not any(map(is_message, items)):
        return "messages" not in fields
    # An export may wrap a flat log, as in {"messages": [{"thread_id": ...}, ...]}.
    names = set(map(chat_key_of, items))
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


_SHOWN_KEYS = 30


def _required(record: object, name: str, path: str, where: str) -> Any:
    value = value_at(record, path, ABSENT)
    if value is ABSENT:
        raise InputError(
            f"{where}: `fields` gives {name} = {path!r}, but the keys here are {_listed(record)}. "
            "Name one of them."
        )
    return value


def _renamed(item: object, own: LogFields, where: str) -> object:
    """A message with the usual keys in place of the log's own."""
    if not isinstance(item, dict) or not (own.role or own.text or own.time):
        return item
    fields = lower_keys(item)
    if own.time:
        fields = {key: value for key, value in fields.items() if kind_of(key) != "time"}
        fields["created_at"] = value_at(item, own.time)
    if own.role:
        fields["role"] = _required(item, "role", own.role, where)
    if own.text:
        # A message that only calls a tool may have no text.
        has_calls = fields.get("tool_calls") or fields.get("function_call")
        fields["content"] = (
            value_at(item, own.text) if has_calls else _required(item, "text", own.text, where)
        )
    return fields


def _unknown_layout(record: object, where: str, cause: str) -> InputError:
    """Shows the keys found, and the line that seems to fit them."""
    line = ", ".join(
        f"{name} = {json.dumps(key, ensure_ascii=False)}" for name, key in _guess(record).items()
    )
    return InputError(
        f"{where}: {cause}. The keys found are {_listed(record)}. Name yours under [[erosion.transcripts]], "
        f"as in: fields = {{ {line} }}"
    )


def _listed(record: object) -> str:
    return ", ".join([repr(head(path, 60)) for path, _ in leaves(record)][:_SHOWN_KEYS]) or "none"


def _guess(record: object) -> dict[str, str]:
    values = dict(leaves(record))
    lists = {k: v for k, v in values.items() if isinstance(v, list) and v and isinstance(v[0], dict)}
    holder = max(lists, key=lambda key: any(map(is_role, dict(leaves(lists[key][0])).values())), default=None)
    row = dict(leaves(lists[holder][0])) if holder else values
    texts = {
        key: value for key, value in row.items() if isinstance(value, str) and kind_of(key.lower()) is None
    }
    role = next((key for key, value in texts.items() if is_role(value)), "KEY_OF_THE_SPEAKER")
    others = [key for key in texts if key != role]
    text = max(others, key=lambda key: (" " in texts[key], len(texts[key])), default="KEY_OF_THE_TEXT")
    names = [key for key, value in values.items() if isinstance(value, str | int) and key not in (role, text)]
    names = [key for key in names if kind_of(key.lower()) not in ("time", "position")]
    chat = max(
        names, key=lambda key: (kind_of(key.lower()) in ("chat", "session"), "id" in key), default=None
    )
    guess = {"messages": holder, "chat": chat or (None if holder else "KEY_OF_THE_CHAT")}
    guess |= {"role": None if role == "role" else role, "text": None if text == "content" else text}
    return {name: key for name, key in guess.items() if key}
