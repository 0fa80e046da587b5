"""Messages in OpenTelemetry's conventions for generative AI: a role and typed parts."""

from typing import Any


def message(item: dict[str, Any]) -> dict[str, Any] | None:
    if not isinstance(item.get("parts"), list):
        return None
    return {"content": [block(part) for part in item["parts"]]}


def block(part: Any) -> Any:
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
