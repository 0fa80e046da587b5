"""Tool calls, their results and the tools' definitions, as OpenAI, Anthropic and others write them."""

import json
import sys
from typing import Any

from pydantic.alias_generators import to_camel

from driftbench_assets.experiments.erosion.model import Loss
from driftbench_assets.experiments.erosion.sources.logs.fields import as_text, bare_keys, objects, parsed
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedCall, LoggedResult
from driftbench_assets.experiments.erosion.sources.logs.losses import is_placeholder
from driftbench_assets.masking import head

UNREAD_RESULT = Loss("result", "a result that could not be read")
DENIED = "Denied."
CALL_KEYS = ("tool_calls", "function_call", "toolcalls", "functioncall", "toolCalls", "functionCall")
_ARGUMENTS = ("arguments", "input", "args", "parameters", "toolinput", "toolargs")
_RESULTS = ("content", "value", "text", "output", "result", "response")


def listed_calls(fields: dict[str, Any]) -> object:
    """The calls beside a message's content, unread. LangChain keeps the provider's own one level down."""
    for key in CALL_KEYS:
        if listed := fields.get(key):
            return listed
    extra = fields.get("additional_kwargs") or fields.get("additionalkwargs")
    return listed_calls(extra) if isinstance(extra, dict) else None


def read_calls(value: object, lost: list[Loss]) -> list[LoggedCall]:
    """One call or a list of them, each with its name and arguments at the top or under `function`."""
    value = parsed(value)
    if isinstance(value, list):
        return [call for item in value for call in read_calls(item, lost)]
    if not value or not isinstance(value, dict):
        return [LoggedCall(None, "", as_text(value))] if value else []
    function = value.get("function")
    if isinstance(function, dict) and "id" in value and "name" in function and "arguments" in function:
        call_id, name, arguments = value["id"], function["name"], function["arguments"]
    else:
        call_id, name, arguments = _call_in_any_spelling(bare_keys(value), lost)
    if is_placeholder(arguments := as_text(arguments)):
        lost.append(Loss("call", "a placeholder for a call's arguments"))
    return [LoggedCall(_id(call_id), as_text(name), arguments)]


def further_calls(value: object, known: list[LoggedCall], lost: list[Loss]) -> list[LoggedCall]:
    """Those that are not `known`. A message may give each call twice, as in its list and as a block."""
    losses: list[Loss] = []
    calls = [call for call in read_calls(value, losses) if not any(_is_same(call, one) for one in known)]
    lost += losses if calls else []
    return calls


def _is_same(call: LoggedCall, known: LoggedCall) -> bool:
    if call.id and known.id:
        is_equal = call.tool == known.tool and parsed(call.arguments) == parsed(known.arguments)
        return call.id == known.id or is_equal
    return call.tool in ("", known.tool)


def _call_in_any_spelling(call: dict[str, Any], lost: list[Loss]) -> tuple[object, object, object]:
    inner = next((bare_keys(call[k]) for k in ("function", "custom") if isinstance(call.get(k), dict)), call)
    call_id = call.get("callid") or call.get("id") or call.get("toolcallid") or call.get("tooluseid")
    name = inner.get("name") or inner.get("function") or inner.get("tool") or inner.get("toolname")
    key = next((key for key in _ARGUMENTS if key in inner), None)
    # A log may record only which tools were called. A provider's own record always has the arguments.
    is_providers = call_id and "type" in call
    if key is None and (is_providers or any(isinstance(parsed(item), dict) for item in inner.values())):
        lost.append(Loss("call", "a call whose arguments could not be read"))
    return call_id, name, inner[key] if key else None


def _id(value: object) -> str | None:
    return as_text(value) or None


def is_call(value: object) -> bool:
    """Whether it is, beyond doubt, a call as OpenAI or Vercel's AI SDK writes one."""
    call = bare_keys(value)
    has_function = bare_keys(call.get("function")).keys() >= {"name", "arguments"}
    return has_function or (call.keys() >= {"toolcallid", "toolname"} and bool(call.keys() & _ARGUMENTS))


def calls_in_row(fields: dict[str, Any], content: object, lost: list[Loss]) -> list[LoggedCall]:
    """A message whose role says that it is a call names the tool beside its content, or inside it."""
    if name := fields.get("tool") or fields.get("tool_name") or fields.get("name"):
        arguments = as_text(fields.get("arguments") or content)
        return [LoggedCall(_id(fields.get("tool_call_id")), as_text(name), arguments)]
    return read_calls(content, lost)


def read_result(holder: dict[str, Any], lost: list[Loss]) -> LoggedResult:
    """A tool's message, or a result's block."""
    known = holder if "tool_call_id" in holder and "content" in holder else bare_keys(holder)
    call_id = known.get("tool_call_id") or known.get("tooluseid") or known.get("toolcallid")
    key = next((key for key in _RESULTS if key in known), None)
    text = _result_text(known[key]) if key else ""
    if key is None and known.keys() - {"role", "type", "name", "tooluseid", "toolcallid", "iserror"}:
        lost.append(UNREAD_RESULT)
    elif is_placeholder(text):
        lost.append(Loss("result", "a placeholder for a tool's result"))
    return LoggedResult(_id(call_id), as_text(known.get("name") or known.get("toolname")), text)


def _result_text(content: object) -> str:
    if isinstance(content, list) and content and all(map(_is_text_block, content)):
        return "\n\n".join(block["text"] for block in content)
    # Vercel's AI SDK wraps a result with its type.
    if isinstance(content, dict):
        keys = content.keys() - {"providerOptions"}
        if keys == {"type", "value"} and content["type"] in _WRAPPED:
            return _result_text(content["value"])
        if content.get("type") == "execution-denied":
            return as_text(content.get("reason")) or DENIED
    return as_text(content)


_WRAPPED = ("text", "json", "error-text", "error-json", "content")


def _is_text_block(block: object) -> bool:
    return isinstance(block, dict) and "type" in block and isinstance(block.get("text"), str)


_HOLDERS = ("tools", "functions", "functionDeclarations", "function_declarations")
_IN_SPANS = "gen_ai.tool.definitions"
_SETTINGS = ("toolConfig", "toolconfig", "tool_config", "config")
_SCHEMAS = ("parameters", "inputschema", "parametersjsonschema")


def definitions_in(*requests: object) -> object:
    """The definitions of the first of these that has any, unread, since only a replay needs them."""
    likely = (one for one in requests if not isinstance(one, str) or '"tools"' in one or '"function' in one)
    for request in map(parsed, likely):
        if isinstance(request, list):
            if among := [message["content"] for message in objects(request) if is_definition(message)]:
                return among
        elif isinstance(request, dict):
            # Bedrock and Gemini's SDK keep them among the request's settings.
            for holder in (request, *objects([request.get(key) for key in _SETTINGS])):
                if found := next(filter(None, map(holder.get, (*_HOLDERS, _IN_SPANS))), None):
                    return found
    return None


def is_definition(message: dict[str, Any]) -> bool:
    """Langfuse's handler for LangChain appends each tool's definition to the messages, as a tool's."""
    content = message.get("content")
    if message.get("role") != "tool" or "tool_call_id" in message or not isinstance(content, dict):
        return False
    return "name" in (inner := bare_keys(content.get("function", content))) and bool(inner.keys() & _SCHEMAS)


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
    if value.keys() == {"cachePoint"}:
        return []
    inner = bare_keys(value)
    inner = bare_keys(inner.get("function")) or bare_keys(inner.get("toolspec")) or inner
    if value.get("type") not in (None, "function", "custom"):
        raise ValueError(f"a tool of the type {head(str(value['type']), 40)!r} is run by its provider")
    if not (isinstance(name := inner.get("name"), str) and name):
        raise ValueError("a tool has no `name`")
    schema = parsed(next(filter(None, map(inner.get, _SCHEMAS)), {"type": "object", "properties": {}}))
    if not isinstance(schema, dict):
        raise ValueError(f"the parameters of {head(name, 60)!r} are not a JSON Schema")
    # Bedrock wraps it.
    schema = _json_schema(parsed(schema["json"]) if schema.keys() == {"json"} else schema)
    return [{"name": name, "description": str(inner.get("description") or ""), "parameters": schema}]


def _json_schema(schema: Any) -> Any:
    """Gemini writes type names in capitals, and its Python SDK writes snake case and every unset key."""
    if isinstance(schema, list):
        return [_json_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if str(schema.get("type")).isupper() or "any_of" in schema:
        schema = {to_camel(key): value for key, value in schema.items() if value is not None}
        schema |= {"type": schema["type"].lower()} if isinstance(schema.get("type"), str) else {}
    inner = {key: _json_schema(schema[key]) for key in ("items", "anyOf") if key in schema}
    if isinstance(properties := schema.get("properties"), dict):
        inner["properties"] = {name: _json_schema(value) for name, value in properties.items()}
    return schema | inner
