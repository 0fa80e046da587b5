"""A file of chats as records, each with one chat's messages in order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.logs.flat import group_rows
from driftbench_assets.experiments.erosion.logs.keys import chat_names, with_nested
from driftbench_assets.experiments.erosion.logs.messages import (
    CONTENT_KEYS,
    SHAPE,
    SPEAKER_KEYS,
    Message,
    lower_keys,
    read_message,
    visible_text,
)
from driftbench_assets.experiments.erosion.logs.notes import Notes
from driftbench_assets.experiments.erosion.logs.order import ordered_list, ordered_rows
from driftbench_assets.experiments.erosion.logs.plain import plain_values, shared_values
from driftbench_assets.inputs.text import object_lines, parse_json_values, read_text, unfenced

_MESSAGE_LISTS = ("messages", "conversations", "conversation", "chat_messages")
_ID_KEYS = ("id", "chat_id", "conversation_id", "session_id", "uuid")


@dataclass(frozen=True)
class Record:
    name: str
    # The value of a key such as `conversation_id`. A plain `id` may name a request rather than a chat.
    chat_key: str | None
    messages: list[Message]
    fields: dict[str, Any]


def read_records(path: Path, notes: Notes) -> Iterator[Record]:
    values = _values(unfenced(read_text(path)), path)
    read = _flat_records if values and _is_message(values[0][1]) else _chat_records
    return read(values, path, notes)


def _is_message(value: object) -> bool:
    fields = lower_keys(value)
    has_list = any(isinstance(fields.get(key), list) for key in _MESSAGE_LISTS)
    return bool(fields.keys() & SPEAKER_KEYS) and not has_list


def _values(text: str, path: Path) -> list[tuple[int, Any]]:
    """One value for each chat, or for each row of a flat log, with its line."""
    values = parse_json_values(text, path)
    if len(values) > 1:
        return values
    line, value = values[0]
    if isinstance(value, dict):
        lists = [item for item in value.values() if isinstance(item, list) and item]
        if len(lists) == 1 and _holds_several_chats(lower_keys(value), lists[0]):
            value = lists[0]
    if not isinstance(value, list):
        return values
    lines = object_lines(text)
    return list(zip(lines if len(lines) == len(value) else [line] * len(value), value, strict=True))


def _holds_several_chats(fields: dict[str, Any], items: list[Any]) -> bool:
    if not any(map(_is_message, items)):
        return "messages" not in fields
    # An export may wrap a flat log, as in {"messages": [{"thread_id": ...}, ...]}.
    names = {next(iter(chat_names(with_nested(lower_keys(item))).values()), None) for item in items}
    return len(names - {None}) > 1 and not fields.keys() & {*_ID_KEYS, "system"}


def _chat_records(values: list[tuple[int, Any]], path: Path, notes: Notes) -> Iterator[Record]:
    for number, (line, value) in enumerate(values, 1):
        where = f"{path}, line {line} (chat {number})"
        fields = lower_keys(value) if isinstance(value, dict) else {"messages": value}
        items = next((fields[key] for key in _MESSAGE_LISTS if key in fields), None)
        if not isinstance(items, list):
            raise InputError(f"{where}: there is no list of messages. {SHAPE}")
        given = next((fields[key] for key in _ID_KEYS if fields.get(key) not in (None, "")), None)
        name = f"chat-{number}" if given is None else str(given).strip()
        system = Message("system", visible_text(fields.get("system"), where), {})
        messages = [read_message(item, f"{where}, message {index}") for index, item in enumerate(items, 1)]
        chat_key = next(filter(None, chat_names(with_nested(fields)).values()), None)
        yield Record(
            name,
            chat_key,
            [system, *ordered_list(messages, name, notes)],
            plain_values(value, ("system", *_MESSAGE_LISTS)),
        )


def _flat_records(values: list[tuple[int, Any]], path: Path, notes: Notes) -> Iterator[Record]:
    messages = (read_message(value, f"{path}, line {line}") for line, value in values)
    rows = [replace(message, fields=with_nested(message.fields)) for message in messages]
    for number, (key, chat) in enumerate(group_rows(rows, path, notes), 1):
        name = key.strip() if key else f"chat-{number}"
        yield Record(
            name,
            key or None,
            ordered_rows(chat, name, bool(key), f"{path}, chat {name!r}", notes),
            shared_values([row.fields for row in chat], (*SPEAKER_KEYS, *CONTENT_KEYS)),
        )
