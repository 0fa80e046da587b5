"""Tool calls, their results and the tools' definitions, as OpenAI, Anthropic and others write them."""

import json
import sys
from typing import Any

from driftbench_assets.experiments.erosion.sources.logs.fields import as_text, parsed
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedCall, LoggedResult
from driftbench_assets.masking import head


def read_calls(value: object) -> list[LoggedCall]:
    """One call or a list of them, each with its name and arguments at the top or under `function`."""
    value = parsed(value)
    if isinstance(value, list):
        return [call for item in value for call in read_calls(item)]
    if not isinstance(value, dict):
        return [LoggedCall(None, "", as_text(value))] if value else []
    inner = next((value[key] for key in ("function", "custom") if isinstance(value.get(key), dict)), value)
    name = inner.get("name") or inner.get("function") or inner.get("tool") or inner.get("toolName")
    arguments = next((inner[k] for k in ("arguments", "input", "args", "parameters") if k in inner), None)
    return (
        [LoggedCall(_id(value.get("id") or value.get("toolCallId")), as_text(name), as_text(arguments))]
        if value
        else []
    )


def _id(value: object) -> str | None:
    return as_text(value) or None


def calls_in_row(fields: dict[str, Any], content: object) -> tuple[LoggedCall, ...]:
    """A message whose role says that it is a call names the tool beside its content, or inside it."""
    if name := fields.get("tool") or fields.get("tool_name") or fields.get("name"):
        arguments = as_text(fields.get("arguments") or content)
        return (LoggedCall(_id(fields.get("tool_call_id")), as_text(name), arguments),)
    return tuple(read_calls(content))


def calls_of(fields: dict[str, Any]) -> tuple[LoggedCall, ...]:
    listed = fields.get("tool_calls") or fields.get("function_call")
    if not listed and not isinstance(fields.get("content"), list):
        return ()
    calls = read_calls(listed) if listed else []
    # A message may give each call twice, in its list and as a block.
    return tuple(calls or read_calls(_blocks(fields, ("tool_use", "tool_call", "tool-call"))))


def results_of(fields: dict[str, Any]) -> tuple[LoggedResult, ...]:
    return tuple(
        read_result(
            block.get("tool_use_id") or block.get("toolCallId"),
            block.get("name"),
            block.get("content", block.get("output")),
        )
        for block in _blocks(fields, ("tool_result", "tool-result"))
    )


def read_result(call_id: object, tool: object, content: object) -> LoggedResult:
    return LoggedResult(_id(call_id), as_text(tool), _result_text(content))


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


_HOLDERS = ("tools", "functions", "functionDeclarations", "function_declarations")
_IN_SPANS = "gen_ai.tool.definitions"
_SCHEMAS = ("parameters", "input_schema", "inputSchema")


def definitions_in(*requests: object) -> object:
    """The definitions of the first of these that has any, unread, since only a replay needs them."""
    likely = (one for one in requests if not isinstance(one, str) or '"tools"' in one or '"functions"' in one)
    objects = (request for request in map(parsed, likely) if isinstance(request, dict))
    return next((one[key] for one in objects for key in (*_HOLDERS, _IN_SPANS) if one.get(key)), None)


def definitions_json(listed: object) -> str | None:
    """None for a mere list of names. Thousands of chats may share one text."""
    found = parsed(listed)
    if isinstance(found, list) and any(isinstance(tool, dict) for tool in found):
        return sys.intern(json.dumps(found, ensure_ascii=False))
    return None


def read_definitions(value: object) -> list[dict[str, Any]]:
    """Each with `name`, `description` and `parameters`. Raises ValueError for anything else."""
    if isinstance(value, list):
        return [definition for item in value for definition in read_definitions(item)]
    if not isinstance(value, dict):
        raise ValueError(f"{head(str(value), 40)!r} is not a tool's definition")
    if holder := next((key for key in _HOLDERS if isinstance(value.get(key), list)), None):
        return read_definitions(value[holder])
    inner = value["function"] if isinstance(value.get("function"), dict) else value
    if value.get("type") not in (None, "function", "custom"):
        raise ValueError(f"a tool of the type {head(str(value['type']), 40)!r} is run by its provider")
    if not (isinstance(name := inner.get("name"), str) and name):
        raise ValueError("a tool has no `name`")
    schema = parsed(next(filter(None, map(inner.get, _SCHEMAS)), {"type": "object", "properties": {}}))
    if not isinstance(schema, dict):
        raise ValueError(f"the parameters of {head(name, 60)!r} are not a JSON Schema")
    return [{"name": name, "description": str(inner.get("description") or ""), "parameters": schema}]
