"""Reads a message in any format, and the messages in a request or a response that a trace recorded."""

import sys
from functools import lru_cache
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.logs.fields import (
    lower_keys,
    message_list_key,
    objects,
    parsed,
)
from driftbench_assets.experiments.erosion.sources.logs.formats.message_forms import (
    from_gemini,
    from_langchain,
    from_otel,
    from_responses,
)
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedMessage
from driftbench_assets.experiments.erosion.sources.logs.tools import (
    calls_in_row,
    calls_of,
    read_result,
    results_of,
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
_TEXT_BLOCKS = ("text", "input_text", "output_text", "refusal")


class UnknownKeysError(InputError):
    """A message under keys that the study's `fields` could name."""


def is_role(value: object) -> bool:
    return isinstance(value, str) and _speaker(value) in _ROLES


def is_message(value: object) -> bool:
    fields = _usual_form(lower_keys(value))
    return bool(fields.keys() & SPEAKER_KEYS) and not message_list_key(fields)


def _usual_form(fields: dict[str, Any]) -> dict[str, Any]:
    if "parts" in fields and not fields.keys() & {"content", "value", "text"}:
        return fields | (from_gemini(fields) or from_otel(fields) or {})
    if "type" in fields and not any(fields.get(key) for key in SPEAKER_KEYS):
        return fields | (from_langchain(fields) or from_responses(fields) or {})
    return fields


@lru_cache(maxsize=256)
def _speaker(text: str) -> str:
    return label(text)


def read_message(value: object, where: str) -> LoggedMessage:
    fields = _usual_form(lower_keys(value))
    given = fields.get("role") or fields.get("from") or fields.get("sender")
    if not given:
        raise UnknownKeysError("the message has no role")
    role = _ROLES.get(speaker := _speaker(str(given)))
    if role is None:
        raise InputError(
            f"{where}: unknown role {head(str(given), 40)!r}. Use system, user, assistant or tool."
        )
    if role == "tool":
        content = next((fields[key] for key in ("content", "value", "text") if key in fields), None)
        if speaker in ("function_call", "tool_call"):
            return LoggedMessage(role, "", fields, calls_of(fields) or calls_in_row(fields, content))
        result = read_result(fields.get("tool_call_id"), fields.get("name"), content)
        return LoggedMessage(role, "", fields, (), results_of(fields) or (result,))
    if not fields.keys() & CONTENT_KEYS and fields.keys() - {*SPEAKER_KEYS, "name", "id", "finish_reason"}:
        raise UnknownKeysError('the message has no "content"')
    text = ""
    for key in ("content", "value", "text", "refusal"):
        if key in fields and (text := visible_text(fields[key], where)):
            break
    # Thousands of chats may have one long system text, which is then held once.
    text = sys.intern(text) if role == "system" else text
    return LoggedMessage(role, text, fields, calls_of(fields), results_of(fields))


def system_text(record: dict[str, Any], where: str) -> str:
    """The instructions that a request gives beside its messages."""
    fields = lower_keys(record)
    return visible_text(next(filter(None, map(fields.get, SYSTEM_KEYS)), None), where)


def visible_text(content: object, where: str) -> str:
    """What a reader of the chat saw: no thinking, tool calls, tool results or images."""
    if content is None:
        return ""
    if isinstance(content, str | int | float):
        return str(content).strip()
    if isinstance(content, list):
        return "\n\n".join(filter(None, (visible_text(block, where) for block in content)))
    block = lower_keys(content)
    if "type" in block and label(str(block["type"])) not in _TEXT_BLOCKS:
        return ""
    for key in ("text", "refusal", "value", "parts"):
        if key in block:
            return visible_text(block[key], where)
    raise InputError(f'{where}: a content block has no text. Write it as {{"type": "text", "text": "..."}}.')


_HOLDERS = ("messages", "contents", "choices", "candidates", "message", "content", "new_message")
_TEXTS = {
    "user": ("input", "question", "query", "prompt", "user_input", "text"),
    "assistant": ("output", "answer", "response", "reply", "completion", "result", "text"),
}


def read_payload(value: object, role: str, where: str) -> list[LoggedMessage]:
    """Plain text is one message of this role. What holds no message gives none."""
    # Exports write JSON inside strings, some of them twice over.
    inner = parsed(parsed(value, '"'))
    if isinstance(inner, str | int | float):
        return [LoggedMessage(role, str(inner).strip(), {})] if str(inner).strip() else []
    if isinstance(inner, list):
        if any(item.get("type") == "text" and "role" not in item for item in objects(inner)):
            return [read_message({"role": role, "content": inner}, where)]
        return [message for item in inner for message in read_payload(item, role, where)]
    if not isinstance(inner, dict):
        return []
    if is_message(inner):
        try:
            return [read_message(inner, where)]
        except UnknownKeysError as error:
            raise InputError(f"{where}: {error}, among the keys {', '.join(inner)}. {SHAPE}") from None
    key = next((key for key in (*_HOLDERS, *_TEXTS.get(role, ())) if inner.get(key)), None)
    if key is None:
        return []
    # Further choices are other candidates for the same reply.
    held = objects(inner[key])[:1] if key in ("choices", "candidates") else inner[key]
    system = system_text(inner, where) or system_text(objects(inner.get("config"), {})[0], where)
    messages = read_payload(held, role, where)
    return [LoggedMessage("system", system, {}), *messages] if system else messages
