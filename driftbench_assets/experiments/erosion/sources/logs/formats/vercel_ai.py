"""The `UIMessage` of Vercel's AI SDK, which holds all steps of a reply, each call with its result.

Its `ModelMessage` needs no reader: its blocks are Anthropic's under other names.
"""

import re
from typing import Any

from driftbench_assets.experiments.erosion.model import Loss
from driftbench_assets.experiments.erosion.sources.logs.fields import bare_keys, objects, parsed
from driftbench_assets.experiments.erosion.sources.logs.formats.message_forms import in_steps
from driftbench_assets.experiments.erosion.sources.logs.tools import DENIED, UNREAD_RESULT

_KNOWN = re.compile(
    r"type|state|step|title|tool(callid|name)|(raw)?input|args|output|result|errortext|approval|preliminary"
    r"|providerexecuted|.*metadata"
)
_OF_MODEL_MESSAGES = ("tool-call", "tool-result", "tool-approval-request", "tool-approval-response")


def from_vercel(message: dict[str, Any]) -> list[dict[str, Any]] | None:
    """None for a message without calls, whose parts are ordinary blocks."""
    parts = message.get("parts")
    if not any(map(_is_tool_part, objects(parts))):
        # Before 4.2, calls are beside the text, which is what the model wrote once it had their results.
        listed = objects(parsed(message.get("toolinvocations") or message.get("tool_invocations")))
        if not listed:
            return None
        parts = [{"type": "dynamic-tool"} | call for call in listed]
    if not any(part.get("type") == "text" for part in objects(parts)) and message.get("content"):
        parts = [*objects(parts), {"type": "text", "text": message["content"]}]
    blocks = [
        block
        for part in (parts if isinstance(parts, list) else [parts])
        for block in (_tool_blocks(part) if isinstance(part, dict) and _is_tool_part(part) else [part])
    ]
    return in_steps(blocks)


def _is_tool_part(part: dict[str, Any]) -> bool:
    kind = str(part.get("type"))
    return kind == "dynamic-tool" or (kind.startswith("tool-") and kind not in _OF_MODEL_MESSAGES)


def _tool_blocks(part: dict[str, Any]) -> list[object]:
    kind, call = part["type"], bare_keys(part)
    if kind == "tool-invocation":
        call = bare_keys(call.get("toolinvocation"))
    name = call.get("toolname") if kind in ("dynamic-tool", "tool-invocation") else kind.removeprefix("tool-")
    state, call_id = call.get("state"), call.get("toolcallid")
    arguments = next(({"input": call[key]} for key in ("input", "args", "rawinput") if key in call), {})
    blocks: list[object] = [{"type": "tool_use", "id": call_id, "name": name, **arguments}]
    if state in ("input-streaming", "partial-call"):
        return [*blocks, Loss("call", "a call whose arguments were still being written")]
    results = [call[key] for key in ("errortext", "output", "result") if call.get(key) is not None]
    if state == "output-denied":
        results = [bare_keys(call.get("approval")).get("reason") or DENIED]
    if results or state in ("result", "output-available", "output-error"):
        # A tool that returns nothing leaves no `output`.
        if not results and any(not _KNOWN.fullmatch(key) for key in call):
            return [*blocks, UNREAD_RESULT]
        blocks.append({"type": "tool_result", "tool_use_id": call_id, "content": next(iter(results), None)})
    return blocks
