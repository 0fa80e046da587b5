"""LangChain's messages, as `messages_to_dict`, `model_dump` and `dumpd` write them."""

from typing import Any

_TYPES = ("human", "ai", "system", "tool", "function", "chat")


def message(item: dict[str, Any]) -> dict[str, Any] | None:
    kind, data = item.get("type"), item.get("data", item)
    if kind == "constructor" and isinstance(item.get("id"), list) and item["id"]:
        kind, data = item["id"][-1], item.get("kwargs")
    kind = str(kind).lower().removesuffix("chunk").removesuffix("message")
    if kind not in _TYPES or not isinstance(data, dict) or "content" not in data:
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
