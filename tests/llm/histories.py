"""Short ways to write a history with tool calls."""

from driftbench_assets.llm.types import Message, ToolUse

TOOLS = (
    {
        "name": "find",
        "description": "Finds a booking.",
        "parameters": {"type": "object", "properties": {"code": {"type": "string"}}},
    },
    {"name": "x", "description": "Ends the chat.", "parameters": {"type": "object", "properties": {}}},
)


def user(text="Hi"):
    return Message("user", text)


def said(text):
    return Message("assistant", text)


def use(call_id, arguments='{"code": "A1"}', name="find"):
    return ToolUse(call_id, name, arguments)


def calling(*uses, text=""):
    return Message("assistant", text, uses)


def result(call_id, text="Found."):
    return Message("tool", text, tool_call_id=call_id)
