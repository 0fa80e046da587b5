"""Tool calls and their results, as the OpenAI, Anthropic and ShareGPT formats write them."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from driftbench_assets.inputs.text import clean_value


class Call(NamedTuple):
    id: str | None
    tool: str
    arguments: str


class Result(NamedTuple):
    id: str | None
    tool: str
    text: str


def as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def parsed(value: object, starts: str | tuple[str, ...] = ("{", "[")) -> Any:
    """The object or list that a string holds as JSON. Any other value is unchanged."""
    if isinstance(value, str) and value.lstrip().startswith(starts):
        with suppress(ValueError, RecursionError):
            return clean_value(json.loads(value, strict=False))
    return value


def read_calls(value: object) -> list[Call]:
    """One call or a list of them, each with its name and arguments at the top or under `function`."""
    value = parsed(value)
    if isinstance(value, list):
        return [call for item in value for call in read_calls(item)]
    if not isinstance(value, dict):
        return [Call(None, "", as_text(value))] if value else []
    inner = next((value[key] for key in ("function", "custom") if isinstance(value.get(key), dict)), value)
    name = inner.get("name") or inner.get("function") or inner.get("tool") or inner.get("toolName")
    arguments = next((inner[k] for k in ("arguments", "input", "args", "parameters") if k in inner), None)
    return (
        [Call(_id(value.get("id") or value.get("toolCallId")), as_text(name), as_text(arguments))]
        if value
        else []
    )


def _id(value: object) -> str | None:
    return as_text(value) or None


def calls_in_row(fields: dict[str, Any], content: object) -> tuple[Call, ...]:
    """A message whose role says that it is a call names the tool beside its content, or inside it."""
    if name := fields.get("tool") or fields.get("tool_name") or fields.get("name"):
        arguments = as_text(fields.get("arguments") or content)
        return (Call(_id(fields.get("tool_call_id")), as_text(name), arguments),)
    return tuple(read_calls(content))


def calls_of(fields: dict[str, Any]) -> tuple[Call, ...]:
    listed = fields.get("tool_calls") or fields.get("function_call")
    if not listed and not isinstance(fields.get("content"), list):
        return ()
    calls = read_calls(listed) if listed else []
    # A message may give each call twice, in its list and as a block.
    return tuple(calls or read_calls(_blocks(fields, ("tool_use", "tool_call", "tool-call"))))


def results_of(fields: dict[str, Any]) -> tuple[Result, ...]:
    return tuple(
        read_result(
            block.get("tool_use_id") or block.get("toolCallId"),
            block.get("name"),
            block.get("content", block.get("output")),
        )
        for block in _blocks(fields, ("tool_result", "tool-result"))
    )


def read_result(call_id: object, tool: object, content: object) -> Result:
    return Result(_id(call_id), as_text(tool), _result_text(content))


def _blocks(fields: dict[str, Any], ending: tuple[str, ...]) -> list[dict[str, Any]]:
    """By the ending of their type, which takes in `server_tool_use` and `mcp_tool_result`."""
    content = fields.get("content")
    if not isinstance(content, list):
        return []
    return [block for block in content if isinstance(block, dict) and str(block.get("type")).endswith(ending)]


def _result_text(content: object) -> str:
    if isinstance(content, list) and content and all(map(_is_text_block, content)):
        return "\n\n".join(block["text"] for block in content)
    return as_text(content)


def _is_text_block(block: object) -> bool:
    return isinstance(block, dict) and "type" in block and isinstance(block.get("text"), str)
