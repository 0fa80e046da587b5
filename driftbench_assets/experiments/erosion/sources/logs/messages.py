"""A log's entries, in any format."""

import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.logs import tools
from driftbench_assets.experiments.erosion.sources.logs.formats import (
    gemini,
    langchain,
    otel_messages,
    responses,
)
from driftbench_assets.experiments.erosion.sources.logs.keys import MESSAGE_LISTS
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


@dataclass(frozen=True, slots=True)
class Entry:
    """A message as a log has it, which may hold text, calls and results at once."""

    role: str
    text: str
    fields: dict[str, Any]
    calls: tuple[tools.Call, ...] = ()
    results: tuple[tools.Result, ...] = ()


@dataclass(frozen=True)
class Record:
    name: str
    # The value of a key such as `conversation_id`. A plain `id` may name a request rather than a chat.
    chat_key: str | None
    messages: list[Entry]
    fields: dict[str, Any]
    tools: object = None
    time: float | None = None
    """Of its first request, in a log of traces or spans."""


class UnknownKeysError(InputError):
    """A message under keys that the study's `fields` could name."""


def lower_keys(value: object) -> dict[str, Any]:
    """An object's members by lower-case key; any other value has none."""
    return {key.strip().lower(): item for key, item in value.items()} if isinstance(value, dict) else {}


def is_role(value: object) -> bool:
    return isinstance(value, str) and _speaker(value) in _ROLES


def is_message(value: object) -> bool:
    fields = _usual_form(lower_keys(value))
    has_list = any(isinstance(fields.get(key), list) for key in MESSAGE_LISTS)
    return bool(fields.keys() & SPEAKER_KEYS) and not has_list


def _usual_form(fields: dict[str, Any]) -> dict[str, Any]:
    if "parts" in fields and not fields.keys() & {"content", "value", "text"}:
        return fields | (gemini.message(fields) or otel_messages.message(fields) or {})
    if "type" in fields and not any(fields.get(key) for key in SPEAKER_KEYS):
        return fields | (langchain.message(fields) or responses.message(fields) or {})
    return fields


@lru_cache(maxsize=256)
def _speaker(text: str) -> str:
    return label(text)


def read_message(value: object, where: str) -> Entry:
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
            return Entry(role, "", fields, tools.calls_of(fields) or tools.calls_in_row(fields, content))
        result = tools.read_result(fields.get("tool_call_id"), fields.get("name"), content)
        return Entry(role, "", fields, (), tools.results_of(fields) or (result,))
    if not fields.keys() & CONTENT_KEYS and fields.keys() - {*SPEAKER_KEYS, "name", "id", "finish_reason"}:
        raise UnknownKeysError('the message has no "content"')
    text = ""
    for key in ("content", "value", "text", "refusal"):
        if key in fields and (text := visible_text(fields[key], where)):
            break
    # Thousands of chats may have one long system text, which is then held once.
    text = sys.intern(text) if role == "system" else text
    return Entry(role, text, fields, tools.calls_of(fields), tools.results_of(fields))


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
