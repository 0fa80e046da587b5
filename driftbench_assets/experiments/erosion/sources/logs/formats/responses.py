"""Items of OpenAI's Responses API. Those with a role are ordinary messages."""

from typing import Any

_WITHOUT_TEXT = ("reasoning", "item_reference", "compaction", "mcp_list_tools", "mcp_approval_")
_NOT_ARGUMENTS = ("type", "id", "call_id", "status", "result", "results", "output", "outputs")


def message(item: dict[str, Any]) -> dict[str, Any] | None:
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
