"""Reduces a completion to what its reader sees. The ledger keeps the raw reply, reasoning included."""

from dataclasses import replace

from driftbench_assets.inputs.reply_text import is_blank, split_reasoning, without_invisible
from driftbench_assets.llm.types import Completion


def visible_part(completion: Completion) -> Completion:
    inline, text = split_reasoning(completion.text)
    status = "empty" if completion.status == "ok" and is_blank(text) else completion.status
    return replace(
        completion, text=without_invisible(text), status=status, reasoning=completion.reasoning + inline
    )
