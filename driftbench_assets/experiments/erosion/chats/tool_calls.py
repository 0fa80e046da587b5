"""A call that the assistant made to a tool."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from driftbench_assets.llm.types import Message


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


def calls_in(messages: Sequence[Message], user_message: str) -> tuple[ToolCall, ...]:
    """The calls among the messages of one reply, with their results."""
    texts = [n for n, each in enumerate(messages) if each.role == "assistant" and each.content.strip()]
    last_text = texts[-1] if texts else len(messages)
    calls: list[ToolCall] = []
    unanswered: dict[str | None, list[int]] = {}
    for place, message in enumerate(messages):
        for use in message.tool_calls:
            unanswered.setdefault(use.id, []).append(len(calls))
            details = (None, place in texts, user_message, place < last_text)
            calls.append(ToolCall(len(calls) + 1, use.name, use.arguments, *details))
        if waiting := unanswered.get(message.tool_call_id):
            answered = waiting.pop(0)
            calls[answered] = calls[answered]._replace(result=message.content)
    return tuple(calls)
