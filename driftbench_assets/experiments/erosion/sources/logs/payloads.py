"""The messages in a request or a response that a trace recorded, whichever API it went to."""

from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.logs.messages import (
    SHAPE,
    Entry,
    UnknownKeysError,
    is_message,
    read_message,
    system_text,
)
from driftbench_assets.experiments.erosion.sources.logs.tools import parsed

_HOLDERS = ("messages", "contents", "choices", "candidates", "message", "content", "new_message")
_TEXTS = {
    "user": ("input", "question", "query", "prompt", "user_input", "text"),
    "assistant": ("output", "answer", "response", "reply", "completion", "result", "text"),
}


def objects(value: object, default: dict[str, Any] | None = None) -> list[dict[str, Any]]:
    """The objects in a list, or the one that the value is."""
    found = [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]
    return found or ([] if default is None else [default])


def read_payload(value: object, role: str, where: str) -> list[Entry]:
    """Plain text is one message of this role. What holds no message gives none."""
    # Exports write JSON inside strings, some of them twice over.
    inner = parsed(parsed(value, '"'))
    if isinstance(inner, str | int | float):
        return [Entry(role, str(inner).strip(), {})] if str(inner).strip() else []
    if isinstance(inner, list):
        if any(item.get("type") == "text" and "role" not in item for item in objects(inner)):
            return [read_message({"role": role, "content": inner}, where)]
        return [message for item in inner for message in read_payload(item, role, where)]
    if not isinstance(inner, dict):
        return []
    if is_message(inner):
        try:
            return [read_message(inner, where)]
        except UnknownKeysError as error:
            raise InputError(f"{where}: {error}, among the keys {', '.join(inner)}. {SHAPE}") from None
    key = next((key for key in (*_HOLDERS, *_TEXTS.get(role, ())) if inner.get(key)), None)
    if key is None:
        return []
    # Further choices are other candidates for the same reply.
    held = objects(inner[key])[:1] if key in ("choices", "candidates") else inner[key]
    system = system_text(inner, where) or system_text(objects(inner.get("config"), {})[0], where)
    return [Entry("system", system, {})] * bool(system) + read_payload(held, role, where)
