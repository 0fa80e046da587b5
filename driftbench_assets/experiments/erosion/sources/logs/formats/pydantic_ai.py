"""pydantic-ai's requests and responses, as `all_messages_json` writes them. Each has several parts."""

from typing import Any

from driftbench_assets.experiments.erosion.sources.logs.fields import as_text, bare_keys, objects
from driftbench_assets.experiments.erosion.sources.logs.formats.message_forms import in_steps

# What a request says of the agent's own settings.
_SETTINGS = ("-delta", "-digest", "-baseline", "capability")


def from_pydantic_ai(message: dict[str, Any]) -> list[dict[str, Any]] | None:
    kind, parts = message.get("kind"), [bare_keys(part) for part in objects(message.get("parts"))]
    if kind == "response":
        return in_steps([_block(part) for part in parts])
    if kind != "request":
        return None
    instructions = message.get("instructions")
    given = [{"role": "system", "content": instructions, "is_resent": True}] if instructions else []
    asked = [_asked(part) for part in parts if not str(part.get("partkind")).endswith(_SETTINGS)]
    # The model gets the instructions after the system prompts.
    prompts = [one for one in asked if one["role"] == "system"]
    return prompts + given + [one for one in asked if one["role"] != "system"]


def _asked(part: dict[str, Any]) -> dict[str, Any]:
    kind = part.get("partkind")
    if kind == "tool-return" or (kind == "retry-prompt" and part.get("toolname")):
        return {"role": "tool", "content": [part | {"type": "tool_result"}]}
    if "content" not in part:
        return {"role": "user", "content": [_block(part)]}
    if kind in ("system-prompt", "instruction"):
        return {"role": "system", "content": part["content"]}
    if kind in ("retry-prompt", "retry-feedback"):  # The model gets a validator's complaint as the user's.
        return {"role": "user", "content": as_text(part["content"])}
    if kind == "user-prompt":
        items = part["content"] if isinstance(part["content"], list) else [part["content"]]
        return {"role": "user", "content": [_user_item(item) for item in items]}
    return {"role": "user", "content": [_block(part)]}


def _user_item(item: object) -> object:
    if not isinstance(item, dict):
        return item
    return item.get("content") if item.get("kind") == "text-content" else item | {"type": item.get("kind")}


def _block(part: dict[str, Any]) -> dict[str, Any]:
    kind = str(part.get("partkind"))
    if kind == "text" and "content" in part:
        return {"type": "text", "text": part["content"]}
    if kind == "speech":
        return {"type": "text", "text": part.get("transcript")}
    if kind.endswith("tool-call"):
        # `id` is the provider's name for the item, and null arguments are sent as an empty object.
        arguments = {"args": part["args"] or {}} if "args" in part else {}
        return part | arguments | {"type": "tool_use", "id": part.get("toolcallid")}
    if kind.endswith("tool-return"):
        return part | {"type": "tool_result"}
    return part | {"type": f"{kind} part" if kind == "text" else kind}
