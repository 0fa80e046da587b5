"""One function for each form of message. It gives the OpenAI or Anthropic form, or None for another."""

from typing import Any

from driftbench_assets.experiments.erosion.sources.logs.fields import bare_key


def from_gemini(content: dict[str, Any]) -> dict[str, Any] | None:
    """Gemini's `Content`, in the spelling of the REST API or of the Python SDK."""
    parts = content.get("parts")
    if not isinstance(parts, list) or any(isinstance(part, dict) and "type" in part for part in parts):
        return None
    blocks: list[dict[str, Any]] = []
    for part in parts:
        block = _gemini_block(part if isinstance(part, dict) else {"text": part})
        # A streamed reply is cut into parts anywhere, even inside a word.
        if blocks and block["type"] == blocks[-1]["type"] == "text" and content.get("role") == "model":
            blocks[-1]["text"] += block["text"]
        else:
            blocks.append(block)
    return {"role": content.get("role") or "user", "content": blocks}


def _gemini_block(part: dict[str, Any]) -> dict[str, Any]:
    part = {bare_key(key): value for key, value in part.items()}
    if isinstance(call := part.get("functioncall"), dict):
        arguments = call.get("args") or {}
        return {"type": "tool_use", "id": call.get("id"), "name": call.get("name"), "input": arguments}
    if isinstance(result := part.get("functionresponse"), dict):
        named = {"tool_use_id": result.get("id"), "name": result.get("name")}
        return {"type": "tool_result", "content": result.get("response"), **named}
    if code := part.get("executablecode"):
        return {"type": "tool_use", "name": "code_execution", "input": code}
    if outcome := part.get("codeexecutionresult"):
        return {"type": "tool_result", "name": "code_execution", "content": outcome}
    if part.get("text") is None or part.get("thought"):
        return {"type": "other"}
    return {"type": "text", "text": str(part["text"])}


_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "function", "chat")


def from_langchain(item: dict[str, Any]) -> dict[str, Any] | None:
    """LangChain's messages, as `messages_to_dict`, `model_dump` and `dumpd` write them."""
    kind, data = item.get("type"), item.get("data", item)
    if kind == "constructor" and isinstance(item.get("id"), list) and item["id"]:
        kind, data = item["id"][-1], item.get("kwargs")
    kind = str(kind).lower().removesuffix("chunk").removesuffix("message")
    if kind not in _LANGCHAIN_TYPES or not isinstance(data, dict) or "content" not in data:
        return None
    extra = data["additional_kwargs"] if isinstance(data.get("additional_kwargs"), dict) else {}
    calls = [data.get("tool_calls"), data.get("invalid_tool_calls")]
    return {
        "role": data.get("role") if kind == "chat" else kind,
        "content": data["content"],
        "tool_calls": calls if any(calls) else extra.get("tool_calls") or extra.get("function_call"),
        "refusal": extra.get("refusal"),
        "tool_call_id": data.get("tool_call_id"),
        "name": data.get("name"),
    }


def from_otel(item: dict[str, Any]) -> dict[str, Any] | None:
    """OpenTelemetry's conventions for generative AI: a role and typed parts."""
    if not isinstance(item.get("parts"), list):
        return None
    return {"content": [otel_block(part) for part in item["parts"]]}


def otel_block(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    kind = str(part.get("type"))
    if kind == "text":
        return {"type": "text", "text": part.get("content", part.get("text"))}
    if kind.endswith("tool_call_response"):
        result = next((part[key] for key in ("response", "result", kind) if key in part), None)
        return {"type": "tool_result", "tool_use_id": part.get("id"), "content": result}
    if "tool" in kind:  # An unknown kind gives a call without a name, which is reported.
        arguments = part.get("arguments", part.get(kind))
        return {"type": "tool_use", "id": part.get("id"), "name": part.get("name"), "input": arguments}
    return {"type": kind}


_WITHOUT_TEXT = ("reasoning", "item_reference", "compaction", "mcp_list_tools", "mcp_approval_")
_NOT_ARGUMENTS = ("type", "id", "call_id", "status", "result", "results", "output", "outputs")


def from_responses(item: dict[str, Any]) -> dict[str, Any] | None:
    """Items of OpenAI's Responses API. Those with a role are ordinary messages."""
    kind, call_id = str(item.get("type")), item.get("call_id") or item.get("id")
    if kind.endswith("_call_output"):
        return {"role": "tool", "tool_call_id": call_id, "content": item.get("output")}
    if kind.endswith("_call"):
        # A built-in tool, such as `web_search_call`, has no name, and its result is in the same item.
        others = {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS}
        name = item.get("name") or kind.removesuffix("_call")
        arguments = item.get("arguments", item.get("input", item.get("args", others)))
        blocks = [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}]
        if result := item.get("output") or item.get("results") or item.get("outputs") or item.get("error"):
            blocks.append({"type": "tool_result", "tool_use_id": call_id, "content": result})
        return {"role": "assistant", "content": blocks}
    if kind.endswith("reasoning") or kind.startswith(_WITHOUT_TEXT):
        return {"role": "assistant", "content": None}
    return None
