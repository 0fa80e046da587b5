"""A call that the assistant made to a tool."""

from typing import Any, NamedTuple


class ToolCall(NamedTuple):
    """A row of `erosion_tool_calls`. Both `call.tool` and `call["tool"]` work."""

    position: int
    tool: str
    arguments: str
    """JSON, where the log has them so."""
    result: str | None = None
    with_text: bool = False
    """Whether the message that made the call also had text."""
    user_message: str = ""
    """The user's last message before the call."""
    before_reply: bool = True

    def __getitem__(self, key: Any) -> Any:
        return getattr(self, key) if isinstance(key, str) else tuple.__getitem__(self, key)
