"""A file of chats as records, each with one chat's messages in order."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.definitions import listed_in
from driftbench_assets.experiments.erosion.sources.logs.exchanges import joined
from driftbench_assets.experiments.erosion.sources.logs.flat import group_rows
from driftbench_assets.experiments.erosion.sources.logs.formats import langfuse, otel_spans
from driftbench_assets.experiments.erosion.sources.logs.keys import (
    ID_KEYS,
    MESSAGE_LISTS,
    chat_names,
    with_nested,
)
from driftbench_assets.experiments.erosion.sources.logs.messages import (
    CONTENT_KEYS,
    SPEAKER_KEYS,
    SYSTEM_KEYS,
    Entry,
    Record,
    UnknownKeysError,
    is_message,
    lower_keys,
    read_message,
    system_text,
)
from driftbench_assets.experiments.erosion.sources.logs.notes import Notes
from driftbench_assets.experiments.erosion.sources.logs.order import ordered_list, ordered_rows
from driftbench_assets.experiments.erosion.sources.logs.own_keys import (
    renamed,
    required,
    unknown_layout,
    value_at,
)
from driftbench_assets.experiments.erosion.sources.logs.payloads import objects, read_payload
from driftbench_assets.experiments.erosion.sources.logs.plain import plain_values, shared_values
from driftbench_assets.experiments.erosion.sources.logs.sources import read_values

Values = Iterable[tuple[str, Any]]


def read_records(path: Path, own: LogFields, notes: Notes) -> Iterator[Record]:
    """The file's first value tells its layout."""
    rest = read_values(path, own)
    opening = list(islice(rest, 1))
    first, values = opening[0][1] if opening else None, chain(opening, rest)
    if own.messages or not isinstance(first, dict) or _has_list(first):
        return _chat_records(values, own, notes)
    if own.role or is_message(first):
        return _flat_records(values, own, path, notes)
    if otel_spans.matches(first):
        if found := list(otel_spans.exchanges(values, own.chat)):
            return joined(found, notes)
        raise InputError(
            f"{path}: no span holds messages, under gen_ai.input.messages or gen_ai.prompt. Instrumentations "
            "leave them out by default: turn on the capture of message content, and export again."
        )
    if langfuse.matches(first):
        return joined(langfuse.exchanges(values, own, notes), notes)
    return _chat_records(values, own, notes)


def _has_list(value: dict[str, Any]) -> bool:
    fields = lower_keys(value)
    return any(isinstance(fields.get(key), list) for key in MESSAGE_LISTS)


def _messages_key(fields: dict[str, Any]) -> str | None:
    """A usual key, or else the only one that holds messages."""
    if usual := next((key for key in MESSAGE_LISTS if isinstance(fields.get(key), list)), None):
        return usual
    keys = [key for key, value in fields.items() if isinstance(value, list) and any(map(is_message, value))]
    return keys[0] if len(keys) == 1 else None


def _chat_records(values: Values, own: LogFields, notes: Notes) -> Iterator[Record]:
    for number, (place, value) in enumerate(values, 1):
        where = f"{place} (chat {number})"
        fields = lower_keys(value) if isinstance(value, dict) else {"messages": value}
        key = own.messages or _messages_key(fields)
        items = required(value, "messages", own.messages, where) if own.messages else fields.get(key or "")
        if not isinstance(items, list):
            raise unknown_layout(value, where, "there is no list of messages, or more than one")
        given = next((fields[key] for key in ID_KEYS if fields.get(key) not in (None, "")), None)
        chat_key = next(filter(None, chat_names(with_nested(fields)).values()), None)
        if own.chat and (given := required(value, "chat", own.chat, where)) is not None:
            chat_key = str(given)
        name = f"chat-{number}" if given is None else str(given).strip()
        messages = [
            _message(item, own, f"{where}, message {index}", {key: [item]})
            for index, item in enumerate(items, 1)
        ]
        messages = [Entry("system", system_text(fields, where), {}), *ordered_list(messages, name, notes)]
        if key == "contents":  # Gemini's answer, where a request was logged with it.
            answer = objects(fields.get("response"), fields)[0].get("candidates")
            messages += read_payload({"candidates": answer}, "assistant", where)
        yield Record(
            name, chat_key, messages, plain_values(value, (*SYSTEM_KEYS, *MESSAGE_LISTS)), listed_in(fields)
        )


def _message(item: object, own: LogFields, where: str, shown: object) -> Entry:
    try:
        return read_message(renamed(item, own, where), where)
    except UnknownKeysError as error:
        raise unknown_layout(shown, where, str(error)) from None


def _flat_records(values: Values, own: LogFields, path: Path, notes: Notes) -> Iterator[Record]:
    rows: list[Entry] = []
    for where, value in values:
        if own.time and not rows:
            required(value, "time", own.time, where)
        message = _message(value, own, where, value)
        fields = with_nested(message.fields)
        if own.chat:
            fields["chat_id"] = (
                value_at(value, own.chat) if rows else required(value, "chat", own.chat, where)
            )
        rows.append(replace(message, fields=fields))
    spoken = (*SPEAKER_KEYS, *CONTENT_KEYS, "parts", "name", "tool_call_id", (own.text or "").lower())
    for number, (key, chat) in enumerate(group_rows(rows, path, notes), 1):
        name = key.strip() if key else f"chat-{number}"
        ordered = ordered_rows(chat, name, bool(key), f"{path}, chat {name!r}", notes)
        yield Record(name, key or None, ordered, shared_values([row.fields for row in chat], spoken))
