"""Reads the `<tool_call>` blocks in which a local model calls tools."""

import json
import re

from driftbench_assets.llm.providers.tool_replies import tool_use
from driftbench_assets.llm.types import ToolUse

_OPENING, _CLOSING = "<tool_call>", "</tool_call>"
_END = re.compile(rf"\s*(?:{_CLOSING}|(?={_OPENING})|\Z)")
_BROKEN = re.compile(
    rf'\{{\s*"name"\s*:\s*"([^"]+)"\s*,?\s*(?:"arguments"\s*:\s*)?(.*?)(?:\}}?\s*{_CLOSING}|(?={_OPENING})|\Z)',
    re.DOTALL,
)


def split_calls(text: str) -> tuple[str, list[ToolUse]]:
    """The text outside the calls, and the calls. A block that names no tool stays text."""
    outside: list[str] = []
    calls: list[ToolUse] = []
    done = 0
    for opening in re.finditer(rf"{_OPENING}\s*", text):
        if opening.start() >= done and (found := _call_at(text, opening.end())):
            name, arguments, end = found
            outside.append(text[done : opening.start()])
            calls.append(tool_use(len(calls), None, name, arguments))
            done = end
    if not calls:
        return text, []
    return "\n".join(filter(None, map(str.strip, [*outside, text[done:]]))), calls


def _call_at(text: str, start: int) -> tuple[str, object, int] | None:
    """Arguments that are broken or cut off are kept as they came, as a hosted API would give them."""
    try:
        value, end = json.JSONDecoder().raw_decode(text, start)
        if isinstance(value["name"], str) and (closed := _END.match(text, end)):
            return value["name"], value.get("arguments", value.get("parameters")), closed.end()
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    broken = _BROKEN.match(text, start)
    return (broken[1], broken[2], broken.end()) if broken else None
