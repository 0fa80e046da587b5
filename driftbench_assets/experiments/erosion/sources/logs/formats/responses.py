"""Items of OpenAI's Responses API, which its Agents SDK also keeps. Those with a role are plain messages."""

from typing import Any

from driftbench_assets.experiments.erosion.sources.logs.fields import parsed

_WITHOUT_TEXT = ("reasoning", "item_reference", "compaction", "mcp_list_tools", "mcp_approval_")
_NOT_ARGUMENTS = ("type", "id", "call_id", "status", "result", "results", "output", "outputs")
_NAMED_CALLS = ("function_call", "custom_tool_call", "mcp_call")
_RESULTS = ("output", "result", "tools")


def from_responses(item: dict[str, Any]) -> list[dict[str, Any]] | None:
    kind, own_id = str(item.get("type")), item.get("call_id") or item.get("callid")
    call_id = own_id or item.get("id")
    if kind.endswith(("_call_output", "_call_result")) or (kind.endswith("_output") and own_id):
        content = next(({"content": item[key]} for key in _RESULTS if key in item), {})
        return [{"role": "tool", "tool_call_id": call_id, **content}]
    if kind.endswith("_call") or (kind == "program" and own_id):
        blocks = [{"type": "tool_use", "id": call_id, **_call(kind, item)}]
        if result := item.get("output") or item.get("results") or item.get("outputs") or item.get("error"):
            blocks.append({"type": "tool_result", "tool_use_id": call_id, "content": result})
        return [{"role": "assistant", "content": blocks}]
    if kind.endswith("reasoning") or kind.startswith(_WITHOUT_TEXT):
        return [{"role": "assistant", "content": None}]
    return [] if kind in ("tool_search_output", "additional_tools") else None


def _call(kind: str, item: dict[str, Any]) -> dict[str, Any]:
    arguments = next(({"input": item[key]} for key in ("arguments", "input", "args") if key in item), {})
    if kind in _NAMED_CALLS:
        return {"name": item.get("name"), **arguments}
    # A built-in tool, such as `web_search_call`, has no name, and its result is in the same item.
    others = {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS}
    return {"name": item.get("name") or kind.removesuffix("_call"), "input": others, **arguments}


def item_inside(record: dict[str, Any]) -> object:
    """The item in a row of the Agents SDK's session table, or in one of a run's `new_items`."""
    return parsed(record.get("message_data") or record.get("raw_item") or record.get("rawitem"))
