"""The OpenAI-style messages that an application may return."""

import json
from collections.abc import Iterator, Mapping

from driftbench_assets.failures import redact
from driftbench_assets.llm.types import Message, ToolUse


class ShapeError(Exception):
    """Its text completes the words "The function returned"."""


def read_returned(value: object) -> list[Message]:
    """Strict, since a tool call that is not recognised would pass every rule."""
    if isinstance(value, str):
        return [Message("assistant", _valid(value))]
    if not isinstance(value, list | tuple) or not value:
        raise ShapeError(_shown(value))
    messages, unanswered = [], list[str]()
    for number, item in enumerate(value, 1):
        try:
            messages.append(message := _message(item, unanswered))
        except ShapeError as error:
            raise ShapeError(f"a list whose message {number} {error}") from None
        unanswered += (call.id for call in message.tool_calls)
    return messages


def _shown(value: object) -> str:
    return redact(repr(value))[:120]


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()


def _message(item: object, unanswered: list[str]) -> Message:
    fields = item.model_dump() if hasattr(item, "model_dump") else item  # as the OpenAI SDK's messages have
    if not isinstance(fields, Mapping):
        raise ShapeError(f"is {_shown(item)}, not a dict")
    if (role := fields.get("role")) == "tool":
        if (call_id := fields.get("tool_call_id")) not in unanswered:
            raise ShapeError(f"has the `tool_call_id` {_shown(call_id)}, which no open call before it has")
        unanswered.remove(call_id)
        return Message("tool", _json_text(fields.get("content"), "content"), tool_call_id=call_id)
    if role != "assistant":
        raise ShapeError(f"has the role {_shown(role)}")
    if fields.get("function_call"):
        raise ShapeError("has `function_call` in place of `tool_calls`")
    if not fields.keys() & {"content", "tool_calls", "refusal"}:
        raise ShapeError("has neither `content` nor `tool_calls`")
    text = "\n\n".join(_texts(fields.get("content") or fields.get("refusal")))
    return Message("assistant", _valid(text), tuple(_tool_calls(fields.get("tool_calls") or [])))


def _texts(content: object) -> Iterator[str]:
    for part in content if isinstance(content, list) else [content] if content is not None else []:
        text = part.get("text") if isinstance(part, Mapping) and part.get("type") == "text" else part
        if not isinstance(text, str):
            raise ShapeError(f"has the content {_shown(part)}, which is not text")
        yield text


def _tool_calls(calls: object) -> Iterator[ToolUse]:
    if not isinstance(calls, list | tuple):
        raise ShapeError("has `tool_calls` that are not a list")
    for call in calls:
        match call.model_dump() if hasattr(call, "model_dump") else call:
            case {"id": str(call_id), "function": {"name": str(name)} as function} if name:
                yield ToolUse(call_id, _valid(name), _json_text(function.get("arguments", {}), "arguments"))
            case _:
                shape = '{"id": ..., "function": {"name": ..., "arguments": ...}}'
                raise ShapeError(f"has the tool call {_shown(call)}, not {shape}")


def _json_text(value: object, key: str) -> str:
    if value is None or isinstance(value, str):
        return _valid(value or "")
    try:
        return _valid(json.dumps(value, ensure_ascii=False))
    except (TypeError, ValueError, RecursionError):
        raise ShapeError(f"has the `{key}` {_shown(value)}, which is neither text nor JSON") from None
