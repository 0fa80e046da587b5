"""Reads a message in any format, and the messages in a request or a response that a trace recorded."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeGuard

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.model import Loss
from driftbench_assets.experiments.erosion.sources.logs.blocks import Content, blocks_in, result_blocks
from driftbench_assets.experiments.erosion.sources.logs.fields import (
    as_text,
    leaves,
    lower_keys,
    message_list_key,
    objects,
    parsed,
    value_at,
)
from driftbench_assets.experiments.erosion.sources.logs.formats.inspect_ai import EXAMPLE
from driftbench_assets.experiments.erosion.sources.logs.formats.message_forms import (
    from_gemini,
    from_langchain,
    from_otel,
)
from driftbench_assets.experiments.erosion.sources.logs.formats.pydantic_ai import from_pydantic_ai
from driftbench_assets.experiments.erosion.sources.logs.formats.responses import from_responses, item_inside
from driftbench_assets.experiments.erosion.sources.logs.formats.vercel_ai import from_vercel
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedMessage, lost_message
from driftbench_assets.experiments.erosion.sources.logs.losses import (
    PLACEHOLDER,
    is_cut_json,
    is_json_about_tools,
    is_placeholder,
    names_calls,
    names_tool,
    unread_block,
    unread_call,
)
from driftbench_assets.experiments.erosion.sources.logs.tools import (
    CALL_KEYS,
    UNREAD_RESULT,
    calls_in_row,
    further_calls,
    is_call,
    is_definition,
    listed_calls,
    read_calls,
    read_result,
)
from driftbench_assets.inputs.text import label
from driftbench_assets.masking import head

SPEAKER_KEYS = ("role", "from", "sender")
CONTENT_KEYS = ("content", "value", "text", "refusal", "tool_calls", "function_call", "audio")
SYSTEM_KEYS = ("system", "systeminstruction", "system_instruction", "instructions")
SHAPE = 'A chat looks like {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", ...}]}.'
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(
        ("assistant", "gpt", "chatgpt", "bard", "bing", "model", "bot", "ai", "agent"), "assistant"
    ),
    **dict.fromkeys(
        ("tool", "function", "ipython", "observation", "function_call", "tool_call", "tool_response"), "tool"
    ),
}
_TEXT_KEYS = ("content", "value", "text", "refusal")
_BESIDE_CONTENT = frozenset((*SPEAKER_KEYS, "name", "id", "finish_reason"))
_SIGNS_OF_A_FORM = frozenset(
    ("parts", "type", "toolinvocations", "tool_invocations", "message_data", "raw_item", "rawitem")
)
_NOT_PLAIN = _SIGNS_OF_A_FORM | {*_TEXT_KEYS[1:], "finish_reason", "stop_reason", EXAMPLE}
_HOLDERS_OF_CALLS = _SIGNS_OF_A_FORM | {*_TEXT_KEYS, *CALL_KEYS}
_KEYS_OF_A_RESULT = frozenset(("role", "content", "tool_call_id", "name"))
_NESTED = frozenset((list, dict))


class UnknownKeysError(InputError):
    """A message under keys that the study's `fields` could name."""


def is_role(value: object) -> bool:
    return isinstance(value, str) and _speaker(value) in _ROLES


@lru_cache(maxsize=256)
def _speaker(text: str) -> str:
    return label(text)


def is_message(value: object) -> bool:
    forms = _usual_forms(lower_keys(value))
    return all(fields.keys() & SPEAKER_KEYS and not message_list_key(fields) for fields in forms)


def _usual_forms(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """The record's messages in OpenAI's or Anthropic's form, each with the record's other fields."""
    if _SIGNS_OF_A_FORM.isdisjoint(fields):
        return [fields]
    if isinstance(fields.get("parts"), str):
        fields = fields | {"parts": parsed(fields["parts"], "[")}
    has_speaker = any(map(fields.get, SPEAKER_KEYS))
    if not has_speaker and isinstance(item := item_inside(fields), dict):
        beside = {key: value for key, value in fields.items() if item_inside({key: value}) is None}
        return _usual_forms(lower_keys(item) | beside | {"type": item.get("type")})
    readers: list[Callable[[dict[str, Any]], list[dict[str, Any]] | None]] = [from_vercel]
    if isinstance(fields.get("parts"), list) and not any(map(fields.get, _TEXT_KEYS[:3])):
        readers += [from_pydantic_ai, from_gemini, from_otel]
    elif not has_speaker or fields.get("type") == "additional_tools":
        readers += [from_langchain, from_responses]
    for reader in readers:
        if (forms := reader(fields)) is not None:
            return [fields | form for form in forms]
    return [fields]


def read_messages(value: object, where: str) -> list[LoggedMessage]:
    """The messages in one item of a log. Most items are one, but some formats put several steps in one."""
    if isinstance(value, dict) and (plain := _plain_message(value)):
        return [plain]
    fields = lower_keys(value)
    messages = [_read(form, where) for form in _usual_forms(fields)]
    if EXAMPLE in fields:
        return [replace(message, is_example=True) for message in messages]
    if messages and not any(message.lost for message in messages):
        messages[0] = _with_unread_call(messages, fields)
    return [message for message in messages if message.role != "lost" or message.lost]


def _with_unread_call(messages: list[LoggedMessage], fields: dict[str, Any]) -> LoggedMessage:
    """The first of an item's messages, marked if the item holds a call that none of them has."""
    first, known = messages[0], {call.tool for message in messages for call in message.calls}
    if first.role != "assistant" and (first.role != "user" or any(one.results for one in messages)):
        return first
    is_read = known or first.role == "user"
    unread = {
        key: value
        for key, value in fields.items()
        if not (key in _HOLDERS_OF_CALLS and is_read) and not (key in _TEXT_KEYS and isinstance(value, str))
    }
    return replace(first, lost=lost) if (lost := unread_call(unread, known)) else first


def _plain_message(value: dict[str, Any]) -> LoggedMessage | None:
    """A shortcut for nearly every message of a long log: OpenAI's form, and perhaps an id or a time."""
    role, text, listed = value.get("role"), value.get("content"), value.get("tool_calls")
    if listed and role == "assistant" and len(value) == 3 and "content" in value:
        lost: list[Loss] = []
        is_plain = isinstance(listed, list) and (text is None or _is_plain_text(text))
        calls = read_calls(listed, lost) if is_plain else []
        return LoggedMessage(role, (text or "").strip(), value, tuple(calls)) if calls and not lost else None
    if (
        role == "tool"
        and isinstance(text, str)
        and value.keys() <= _KEYS_OF_A_RESULT
        and "tool_call_id" in value
    ):
        result = read_result(value, lost := [])
        return LoggedMessage(role, "", value, (), (result,), tuple(lost))
    if role not in ("user", "assistant") or not _is_plain_text(text):
        return None
    if len(value) > 2 and not (
        _are_plain(*value)
        and _NESTED.isdisjoint(map(type, value.values()))
        and not any(map(is_json_about_tools, value.values()))
    ):
        return None
    return LoggedMessage(role, text.strip(), value)


def _is_plain_text(text: object) -> TypeGuard[str]:
    return isinstance(text, str) and not (is_placeholder(text.strip()) or is_json_about_tools(text))


@lru_cache(maxsize=256)
def _are_plain(*keys: str) -> bool:
    is_usual = all(key == key.strip().lower() and key not in _NOT_PLAIN for key in keys)
    return is_usual and not any(names_calls(key) or names_tool(key) for key in keys)


def with_instructions_once(messages: list[LoggedMessage]) -> list[LoggedMessage]:
    """pydantic-ai records an agent's instructions with each request. They count where they change."""
    kept, last = [], None
    for message in messages:
        if message.role == "system" and "is_resent" in message.fields:
            if message.text == last:
                continue
            last = message.text
        kept.append(message)
    return kept


def _read(fields: dict[str, Any], where: str) -> LoggedMessage:
    given = fields.get("role") or fields.get("from") or fields.get("sender")
    if not given:
        return _unknown_item(fields)
    role = _ROLES.get(speaker := _speaker(str(given)))
    if role is None:
        raise InputError(
            f"{where}: unknown role {head(str(given), 40)!r}. Use system, user, assistant or tool."
        )
    if role == "tool":
        return _of_tool(fields, speaker)
    listed = listed_calls(fields)
    has_content = listed or not fields.keys().isdisjoint((*CONTENT_KEYS, *CALL_KEYS))
    if not has_content and fields.keys() - _BESIDE_CONTENT:
        raise UnknownKeysError('the message has no "content"')
    content, text = Content(), ""
    for key in _TEXT_KEYS:
        if key in fields and (text := content.add(blocks_in(fields[key], role), where).text):
            break
    if not text and "audio" in fields:
        text = content.add(value_at(fields["audio"], "transcript"), where).text
    if role == "system":
        # Thousands of chats may have one long system text, which is then held once.
        return LoggedMessage(role, sys.intern(text), fields)
    lost = content.lost
    if is_placeholder(text):
        text, lost = "", [*lost, Loss("reply", PLACEHOLDER)]
    if role == "user":
        lost += [] if has_content else [_UNREAD["user"]]
        lost = [loss._replace(part="user") if loss.part == "reply" else loss for loss in lost]
    calls = read_calls(listed, lost) if listed else []
    for other in (
        content.calls,
        *(fields[key] for key in CALL_KEYS if fields.get(key, listed) is not listed),
    ):
        calls += further_calls(other, calls, lost) if other else []
    results = [read_result(block, lost) for block in content.results]
    return LoggedMessage(role, text, fields, tuple(calls), tuple(results), tuple(lost))


def _of_tool(fields: dict[str, Any], speaker: str) -> LoggedMessage:
    lost: list[Loss] = []
    if speaker in ("function_call", "tool_call"):
        content = next((fields[key] for key in _TEXT_KEYS if key in fields), None)
        calls = read_calls(listed_calls(fields), lost) or calls_in_row(fields, content, lost)
        lost += [] if calls else [Loss("call", "a call that could not be read")]
        return LoggedMessage("tool", "", fields, tuple(calls), (), tuple(lost))
    blocks = result_blocks(content := fields.get("content"))
    is_text = isinstance(content, str) or all(one.get("type") == "text" for one in objects(content, {}))
    if blocks is None and isinstance(fields.get("parts"), list) and not is_text:
        return LoggedMessage("tool", "", fields, lost=(UNREAD_RESULT,))
    results = tuple([read_result(holder, lost) for holder in ([fields] if blocks is None else blocks)])
    return LoggedMessage("tool", "", fields, (), results, tuple(lost))


def _unknown_item(fields: dict[str, Any]) -> LoggedMessage:
    """An item with a type and no role is marked if it may be a call, and passed over if it says nothing."""
    kind = fields.get("type")
    if isinstance(kind, str) and not is_role(kind):
        if (loss := unread_block(fields, kind)) and loss.part != "reply":
            return LoggedMessage("lost", "", fields, lost=(loss,))
        if not any(_may_be_text(key.rpartition(".")[2], value) for key, value in leaves(fields)):
            return LoggedMessage("lost", "", fields)
    raise UnknownKeysError("the message has no role")


def _may_be_text(key: str, value: object) -> bool:
    is_prose = isinstance(value, str | list) and any(map(str.isspace, as_text(value).replace('", "', "")))
    return bool(value) and (is_prose or key in (*_TEXT_KEYS, "message", "body", "parts", "output"))


def system_text(record: dict[str, Any], where: str) -> str:
    """The instructions that a request gives beside its messages."""
    given = next(filter(None, map(lower_keys(record).get, SYSTEM_KEYS)), None)
    return Content().add(given, where).text if given else ""


_HOLDERS: tuple[str, ...] = (
    "messages",
    "contents",
    "choices",
    "candidates",
    "message",
    "content",
    "new_message",
)
_HOLDERS += ("inputBodyJson", "outputBodyJson")  # Of Bedrock's invocation logs.
_TEXTS = {
    "user": ("input", "question", "query", "prompt", "user_input", "text"),
    "assistant": ("output", "answer", "response", "reply", "completion", "result", "text"),
}
_UNREAD = {
    "user": Loss("user", "a user's message that could not be read"),
    "assistant": Loss("reply", "a reply that could not be read"),
}


def read_payload(value: object, role: str, where: str) -> list[LoggedMessage]:
    """Plain text is one message of this role. What is empty gives none, and unknown structure a loss."""
    # Exports write JSON inside strings, some of them twice over.
    inner = parsed(parsed(value, '"'))
    if isinstance(inner, list):
        return _payload_list(inner, role, where)
    if isinstance(inner, dict):
        return _payload_object(inner, role, where)
    if not isinstance(inner, str | int | float) or not (text := str(inner).strip()):
        return []
    if role != "system" and is_cut_json(text):
        return [lost_message("any", "JSON that was cut")]
    if role != "system" and is_placeholder(text):  # It stands for the calls and results as well.
        return [LoggedMessage(role, "", {}, lost=(Loss("any", PLACEHOLDER),))]
    return [LoggedMessage(role, text, {})]


def _payload_list(items: list[Any], role: str, where: str) -> list[LoggedMessage]:
    if items and all(map(is_call, items)):
        return read_messages({"role": "assistant", "tool_calls": items}, where)
    if any(one.get("type") in ("text", "tool_use") and "role" not in one for one in objects(items)):
        return read_messages({"role": role, "content": items}, where)
    if len(items) == 2 and is_role(items[0]) and isinstance(items[1], str):  # LangChain's ("user", "Hi").
        return read_messages({"role": items[0], "content": items[1]}, where)
    if role == "assistant" and len(items) > 1 and not any(isinstance(parsed(i), list | dict) for i in items):
        return [LoggedMessage(role, as_text(items), {})]
    messages: list[LoggedMessage] = []
    called: set[str] = set()
    for item in items:
        # Langfuse's handler for LangChain.js gives a result the tool's name as its role.
        if isinstance(item, dict) and str(item.get("role")) in called and not is_role(item["role"]):
            item = item | {"role": "tool", "name": item["role"]}
        messages += (found := read_payload(item, role, where))
        called.update(call.tool for message in found for call in message.calls)
    return with_instructions_once(messages)


def _payload_object(inner: dict[str, Any], role: str, where: str) -> list[LoggedMessage]:
    if is_definition(inner):
        return []
    if is_message(inner):
        try:
            return read_messages(_with_calls_in_content(inner), where)
        except UnknownKeysError as error:
            raise InputError(f"{where}: {error}, among the keys {', '.join(inner)}. {SHAPE}") from None
    if role == "assistant" and (is_call(inner) or listed_calls(inner)):
        return read_messages({"role": role} | ({"tool_calls": inner} if is_call(inner) else inner), where)
    keys = [key for key in (*_HOLDERS, *_TEXTS.get(role, ())) if key in inner]
    # A response's `text` may be the settings of its format.
    key = next((key for key in keys if inner[key] and not (key == "text" and objects(inner[key]))), None)
    if key is None:
        return _unread_payload(inner, role, where, is_empty=bool(keys))
    # Further choices are other candidates for the same reply.
    held = objects(inner[key])[:1] if key in ("choices", "candidates") else inner[key]
    system = system_text(inner, where) or system_text(objects(inner.get("config"), {})[0], where)
    messages = read_payload(held, role, where)
    if role == "assistant" and not any(message.calls or message.lost for message in messages):
        beside = {name: value for name, value in inner.items() if name != key}
        messages = [lost_message(loss.part, loss.cause) for loss in unread_call(beside)] + messages
    return [LoggedMessage("system", system, {}), *messages] if system else messages


def _with_calls_in_content(message: dict[str, Any]) -> dict[str, Any]:
    """Some tracers write a model's calls as its content, in JSON, and as a tool's when they are history."""
    if message.get("role") not in ("assistant", "tool") or "tool_call_id" in message or listed_calls(message):
        return message
    content = message.get("content")
    calls = parsed(content) if isinstance(content, str) else None
    if calls and all(map(is_call, calls if isinstance(calls, list) else [calls])):
        return message | {"role": "assistant", "content": None, "tool_calls": calls}
    return message


def _unread_payload(inner: dict[str, Any], role: str, where: str, is_empty: bool) -> list[LoggedMessage]:
    if role not in _UNREAD or not any(inner.values()):
        return []
    if "type" in inner:
        with suppress(UnknownKeysError):
            return read_messages(inner, where)
    calls = unread_call(inner) if role == "assistant" else ()
    lost = calls if is_empty else (_UNREAD[role], *calls)
    return [LoggedMessage(role, "", {}, lost=lost)] if lost else []
