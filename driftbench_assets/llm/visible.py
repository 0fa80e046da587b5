"""Reduces a completion to what its reader sees. The ledger keeps the raw reply, reasoning included."""

from dataclasses import replace

from driftbench_assets.inputs.reply_text import is_blank, split_reasoning, without_invisible
from driftbench_assets.llm.types import Completion, Message


def visible_part(completion: Completion) -> Completion:
    inline, text = split_reasoning(completion.text)
    is_empty = is_blank(text) and not any(message.tool_calls for message in completion.messages)
    return replace(
        completion,
        text=without_invisible(text),
        status="empty" if completion.status == "ok" and is_empty else completion.status,
        reasoning=completion.reasoning + inline,
        messages=tuple(map(_visible_message, completion.messages)),
    )


def _visible_message(message: Message) -> Message:
    if message.role != "assistant":
        return message
    return replace(message, content=without_invisible(split_reasoning(message.content)[1]))
