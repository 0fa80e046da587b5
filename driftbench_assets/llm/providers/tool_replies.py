"""Reads the tool calls in a reply, but only where its request had tools or tool messages."""

import json
from collections.abc import Iterable
from dataclasses import replace

from driftbench_assets.llm import declined
from driftbench_assets.llm.types import Completion, Json, Message, ToolUse

KEY = "driftbench_tools"
"""Added to the raw reply to such a request. Without it, a `tool_use` block is structured output."""


def are_expected(body: Json) -> bool:
    if "tools" in body:
        return "tool_choice" not in body  # a forced tool carries a schema
    return any(
        "tool_calls" in message or message["role"] == "tool" or isinstance(message["content"], list)
        for message in body["messages"]
    )


def marked(raw: Json, body: Json) -> Json:
    """`body` is as it was rendered."""
    return raw | {KEY: True} if are_expected(body) and declined.KEY not in raw else raw


def tool_use(number: int, call_id: object, name: object, arguments: object) -> ToolUse:
    """Servers differ in whether a call has an id, and in whether its arguments are text."""
    if not isinstance(arguments, str):
        arguments = json.dumps({} if arguments is None else arguments, ensure_ascii=False)
    return ToolUse(str(call_id or f"call_{number}"), str(name or ""), arguments)


def function_calls(raw: Json, message: Json) -> list[ToolUse]:
    """In the form that OpenAI and Ollama share."""
    calls = (message.get("tool_calls") or ()) if KEY in raw else ()
    return [
        tool_use(number, call.get("id"), call["function"].get("name"), call["function"].get("arguments"))
        for number, call in enumerate(calls)
    ]


def with_calls(completion: Completion, calls: Iterable[ToolUse]) -> Completion:
    if not (made := tuple(calls)):
        return completion
    status = "ok" if completion.status == "empty" else completion.status
    return replace(completion, status=status, messages=(Message("assistant", completion.text, made),))
