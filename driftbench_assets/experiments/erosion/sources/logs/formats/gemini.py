"""Gemini's `Content`, in the spelling of the REST API or of the Python SDK."""

from typing import Any


def message(content: dict[str, Any]) -> dict[str, Any] | None:
    parts = content.get("parts")
    if not isinstance(parts, list) or any(isinstance(part, dict) and "type" in part for part in parts):
        return None
    blocks: list[dict[str, Any]] = []
    for part in parts:
        block = _block(part if isinstance(part, dict) else {"text": part})
        # A streamed reply is cut into parts anywhere, even inside a word.
        if blocks and block["type"] == blocks[-1]["type"] == "text" and content.get("role") == "model":
            blocks[-1]["text"] += block["text"]
        else:
            blocks.append(block)
    return {"role": content.get("role") or "user", "content": blocks}


def _block(part: dict[str, Any]) -> dict[str, Any]:
    part = {key.replace("_", "").lower(): value for key, value in part.items()}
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
