"""Gemini's, LangChain's and OpenTelemetry's messages.

Each form's function gives messages in OpenAI's or Anthropic's form, or None for a message of another form.
A block that it does not know is handed on, so that it is marked as unread.
"""

from typing import Any

from driftbench_assets.experiments.erosion.model import Loss
from driftbench_assets.experiments.erosion.sources.logs.fields import bare_keys
from driftbench_assets.experiments.erosion.sources.logs.tools import listed_calls


def in_steps(blocks: list[Any]) -> list[dict[str, Any]]:
    """A message for each of the model's responses in a reply. What follows a result was written after it."""
    steps: list[list[Any]] = [[]]
    has_result = False
    for block in blocks:
        kind = block.get("type") if isinstance(block, dict) else None
        if steps[-1] and (kind == "step-start" or (kind == "text" and has_result)):
            steps.append([])
            has_result = False
        has_result |= kind == "tool_result"
        steps[-1] += [] if kind == "step-start" else [block]
    return [{"role": "assistant", "content": step} for step in steps if step or len(steps) == 1]


def from_gemini(content: dict[str, Any]) -> list[dict[str, Any]] | None:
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
    return [{"role": content.get("role") or "user", "content": blocks}]


_GEMINI_UNSEEN = {"inlinedata", "filedata", "thought", "thoughtsignature", "videometadata", "partmetadata"}


def _gemini_block(part: dict[str, Any]) -> dict[str, Any]:
    part = {key: value for key, value in bare_keys(part).items() if value is not None}
    if isinstance(call := part.get("functioncall"), dict):
        has_no_arguments = not call.get("args") and not any(call[key] for key in call.keys() - {"id", "name"})
        return call | {"type": "tool_use"} | ({"args": {}} if has_no_arguments else {})
    if isinstance(result := part.get("functionresponse"), dict):
        return result | {"type": "tool_result", "tool_use_id": result.get("id")}
    if code := part.get("executablecode"):
        return {"type": "tool_use", "name": "code_execution", "input": code}
    if outcome := part.get("codeexecutionresult"):
        return {"type": "tool_result", "name": "code_execution", "content": outcome}
    if "text" in part and not part.get("thought"):
        return {"type": "text", "text": str(part["text"])}
    unknown = sorted(part.keys() - _GEMINI_UNSEEN - {"text", "mediaresolution"})
    return part | {"type": f"part with {unknown[0]}"} if unknown else {"type": "reasoning"}


_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "function", "chat")


def from_langchain(item: dict[str, Any]) -> list[dict[str, Any]] | None:
    """LangChain's messages, as `messages_to_dict`, `model_dump` and `dumpd` write them."""
    kind, data = item.get("type"), item.get("data", item)
    if kind == "constructor" and isinstance(item.get("id"), list) and item["id"]:
        kind, data = item["id"][-1], item.get("kwargs")
    kind = str(kind).lower().removesuffix("chunk").removesuffix("message")
    if kind not in _LANGCHAIN_TYPES or not isinstance(data, dict) or "content" not in data:
        return None
    known = bare_keys(data)
    calls = [known.get("toolcalls"), known.get("invalidtoolcalls")]
    message = {
        "role": data.get("role") if kind == "chat" else kind,
        "content": data["content"],
        "tool_calls": calls if any(calls) else listed_calls(data),
        "refusal": bare_keys(known.get("additionalkwargs")).get("refusal"),
        "tool_call_id": known.get("toolcallid"),
        "name": data.get("name"),
    }
    return [message]


def from_otel(item: dict[str, Any]) -> list[dict[str, Any]] | None:
    """OpenTelemetry's conventions for generative AI: a role and typed parts."""
    if not isinstance(item.get("parts"), list):
        return None
    return [{"content": [otel_block(part) for part in item["parts"]]}]


def otel_block(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    kind = str(part.get("type"))
    if kind == "text":
        text = part.get("content", part.get("text"))
        return Loss("reply", "a text part without its text") if text is None else {"type": kind, "text": text}
    if kind.endswith("tool_call_response"):
        result = {"content": part[kind]} if kind in part else {}
        return part | result | {"type": "tool_result", "tool_use_id": part.get("id")}
    # The conventions let a call leave out its arguments.
    if kind.endswith("tool_call") and (kind in part or part.keys() <= {"type", "id", "name"}):
        return {"arguments": part.get(kind)} | part
    return part
