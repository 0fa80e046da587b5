"""Reads a record with a chat's list of messages, or a row with one message, under the log's own keys."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.model import Loss
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.beside import (
    call_keys,
    is_call_row,
    response_in,
    unread_key,
    with_unread_calls,
)
from driftbench_assets.experiments.erosion.sources.logs.fields import (
    ABSENT,
    ID_KEYS,
    MESSAGE_LISTS,
    bare_key,
    chat_key_of,
    kind_of,
    leaves,
    lower_keys,
    message_list_key,
    plain_values,
    value_at,
    with_nested,
)
from driftbench_assets.experiments.erosion.sources.logs.flat import ordered_list
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedChat, LoggedMessage, Notes
from driftbench_assets.experiments.erosion.sources.logs.messages import (
    SYSTEM_KEYS,
    UnknownKeysError,
    is_message,
    read_messages,
    system_text,
    with_instructions_once,
)
from driftbench_assets.experiments.erosion.sources.logs.tools import definitions_in
from driftbench_assets.masking import head

Values = Iterable[tuple[str, Any]]
_SHOWN_KEYS = 30
_NO_CHAT = re.compile(r"embedding|transcription|speech|image|rerank|moderation")
_SIDES = {
    "user": re.compile(
        r"(user|human|customer|question|query|prompt|request|input|q)(text|message|msg|input)?"
    ),
    "assistant": re.compile(
        r"(bot|assistant|ai|agent|answer|response|reply|completion|output|a)(text|message|msg|response|reply)?"
    ),
}


class UnknownLayoutError(InputError):
    """A record that other `fields`, or a `reader`, could make readable."""

    def __init__(self, record: object, where: str, cause: str) -> None:
        super().__init__(f"{where}: {cause}. The keys found are {_listed(record)}.")


def chat_records(
    values: Values, own: LogFields, prefix: str, notes: Notes, first: int = 1
) -> Iterator[LoggedChat]:
    """`prefix` starts the name of a chat that has no id, and they are numbered from `first`."""
    for number, (place, value) in enumerate(values, first):
        where = f"{place} (chat {number})"
        fields = lower_keys(value) if isinstance(value, dict) else {"messages": value}
        given = next((fields[key] for key in ID_KEYS if fields.get(key) not in (None, "")), None)
        if _NO_CHAT.search(str(fields.get("call_type"))):  # LiteLLM logs these among its chats.
            notes.add("Left out, requests that are no chat, such as for an embedding", str(given or number))
            continue
        key = own.messages or _messages_key(fields)
        items = _required(value, "messages", own.messages, where) if own.messages else fields.get(key or "")
        if key is None or not isinstance(items, list):
            raise UnknownLayoutError(value, where, "there is no list of messages, or more than one")
        chat_key = chat_key_of(fields)
        if own.chat and (given := _required(value, "chat", own.chat, where)) is not None:
            chat_key = str(given)
        name = f"{prefix}chat-{number}" if given is None else str(given).strip()
        messages = []
        for index, item in enumerate(items, 1):
            at = f"{where}, message {index}"
            try:
                messages += _messages(item, own, at)
            except UnknownKeysError as error:
                raise UnknownLayoutError({key: [item]}, at, str(error)) from None
        request = lower_keys(value_at(value, key.rpartition(".")[0])) if "." in key else {}
        messages = ordered_list(with_instructions_once(messages), name, notes)
        messages += response_in(request | fields, messages, where)
        system = system_text(fields, where) or system_text(request, where)
        yield LoggedChat(
            name,
            chat_key,
            [LoggedMessage("system", system, {}), *with_unread_calls(messages, _without(fields, items))],
            plain_values(value, (*SYSTEM_KEYS, *MESSAGE_LISTS)),
            definitions_in(fields, request, fields.get("model_parameters")),
        )


def _messages_key(fields: dict[str, Any]) -> str | None:
    """A usual key, or else the only one that holds messages."""
    if usual := message_list_key(fields):
        return usual
    keys = [key for key, value in fields.items() if isinstance(value, list) and any(map(is_message, value))]
    return keys[0] if len(keys) == 1 else None


def _without(record: dict[str, Any], items: list[Any]) -> dict[str, Any]:
    return {
        key: _without(value, items) if isinstance(value, dict) else value
        for key, value in record.items()
        if value is not items
    }


def flat_rows(values: Values, own: LogFields) -> Iterator[LoggedMessage]:
    for number, (where, value) in enumerate(values):
        for name, key in (("time", own.time), ("chat", own.chat)):
            if key and not number:
                _required(value, name, key, where)
        try:
            messages = _messages(value, own, where)
        except UnknownKeysError as error:
            raise UnknownLayoutError(value, where, str(error)) from None
        chat = {"chat_id": value_at(value, own.chat)} if own.chat else {}
        yield from (replace(one, fields=with_nested(one.fields) | chat) for one in messages)


def _messages(item: object, own: LogFields, where: str) -> list[LoggedMessage]:
    if not (own.role or own.text or own.time):
        return read_messages(item, where)
    messages = read_messages(_renamed(item, own, where), where)
    if not (isinstance(item, dict) and (own.role or own.text) and messages):
        return messages
    # `fields` names only a speaker and a text, so all else in a message of an unknown form goes unread.
    if own.text and (other := _other_side(item, own.text)):
        raise UnknownKeysError(f"the message has two speakers' texts, under {own.text!r} and {other!r}")
    if any(one.calls or one.lost for one in messages) or messages[0].role == "system":
        return messages
    if found := next(call_keys(item), None):
        cause = unread_key(found[0])
    elif messages[0].role == "assistant" and is_call_row(item):
        cause = "a message that names a tool call in a form that is not read"
    else:
        return messages
    return [replace(messages[0], lost=(Loss("call", cause),)), *messages[1:]]


def side_of(key: str) -> str | None:
    """Whose words a key such as `question` or `bot` holds."""
    name = bare_key(key.rpartition(".")[2])
    return next((side for side, pattern in _SIDES.items() if pattern.fullmatch(name)), None)


def _other_side(item: dict[str, Any], text_key: str) -> str | None:
    if (side := side_of(text_key)) is None:
        return None
    texts = (key for key, value in leaves(item) if isinstance(value, str) and " " in value.strip())
    return next((key for key in texts if side_of(key) not in (None, side)), None)


def _renamed(item: object, own: LogFields, where: str) -> object:
    """A message with the usual keys in place of the log's own."""
    if not isinstance(item, dict):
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


def _required(record: object, name: str, path: str, where: str) -> Any:
    value = value_at(record, path, ABSENT)
    if value is ABSENT:
        raise InputError(
            f"{where}: `fields` gives {name} = {path!r}, but the keys here are {_listed(record)}. "
            "Name one of them."
        )
    return value


def _listed(record: object) -> str:
    return ", ".join([repr(head(path, 60)) for path, _ in leaves(record)][:_SHOWN_KEYS]) or "none"
