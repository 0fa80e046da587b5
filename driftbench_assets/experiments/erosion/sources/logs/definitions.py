"""The definitions of tools, in the forms of OpenAI, Anthropic, Gemini and MCP."""

import json
import sys
from typing import Any

from driftbench_assets.experiments.erosion.sources.logs.tools import parsed
from driftbench_assets.masking import head

_HOLDERS = ("tools", "functions", "functionDeclarations", "function_declarations")
_IN_SPANS = "gen_ai.tool.definitions"
_SCHEMAS = ("parameters", "input_schema", "inputSchema")


def listed_in(*requests: object) -> object:
    """The definitions of the first of these that has any, unread, since only a replay needs them."""
    likely = (one for one in requests if not isinstance(one, str) or '"tools"' in one or '"functions"' in one)
    objects = (request for request in map(parsed, likely) if isinstance(request, dict))
    return next((one[key] for one in objects for key in (*_HOLDERS, _IN_SPANS) if one.get(key)), None)


def as_json(listed: object) -> str | None:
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
