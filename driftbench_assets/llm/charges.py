"""What a reply is charged: its token counts at the model's price, and a safe figure for those it lacks."""

import json
from dataclasses import replace

from driftbench_assets.llm import declined, pricing
from driftbench_assets.llm.types import Completion, Json
from driftbench_assets.study.settings import Model

_MOST_CHARACTERS_PER_TOKEN = 8
_BYTES_PER_TOKEN = 3  # a little under what ordinary text has


def charge_usd(
    model: Model, body: Json, raw: Json, completion: Completion | None, reserved_usd: float, batch: bool
) -> float:
    if completion is None:
        return reserved_usd
    if declined.made_no_output(raw):
        return min(reserved_usd, pricing.cost_range(model, (0, most_input_tokens(body)), (0, 0), batch)[1])
    if not reserved_usd:
        return pricing.cost_usd(model, completion, batch)
    if not _counts_output(completion):
        # More than was reserved only if the text itself shows that `max_tokens` was ignored.
        guess = replace(
            completion,
            input_tokens=completion.input_tokens or most_input_tokens(body) // _BYTES_PER_TOKEN,
            output_tokens=output_tokens(completion),
        )
        return max(reserved_usd, pricing.cost_usd(model, guess, batch))
    if not _counts_prompt(completion, body):
        completion = replace(completion, input_tokens=most_input_tokens(body))
    return pricing.cost_usd(model, completion, batch)


def output_tokens(completion: Completion) -> int:
    """The server's count, or else an estimate from the text."""
    return completion.output_tokens or _size(_output(completion)) // _BYTES_PER_TOKEN


def _output(completion: Completion) -> str:
    calls = (call.name + call.arguments for message in completion.messages for call in message.tool_calls)
    return completion.text + completion.reasoning + "".join(calls)


def output_limit(body: Json) -> int:
    limit = body.get("max_tokens") or body.get("max_completion_tokens")
    return int(limit or body.get("options", {}).get("num_predict") or 0)


def most_input_tokens(body: Json) -> int:
    return _size(json.dumps(body, ensure_ascii=False))


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _counts_output(completion: Completion) -> bool:
    if completion.output_tokens == 0:
        return bool(completion.input_tokens) and not _output(completion)
    return completion.output_tokens is not None


def _counts_prompt(completion: Completion, body: Json) -> bool:
    """False too where the count is too low for the text, as when a server leaves out its cached tokens."""
    texts = [body.get("system") or ""]
    for content in (message["content"] or "" for message in body.get("messages", ())):
        blocks = content if isinstance(content, list) else [{"text": content}]
        texts += (block.get("text") or block.get("content") or "" for block in blocks)
    return (completion.input_tokens or 0) > sum(map(len, texts)) // _MOST_CHARACTERS_PER_TOKEN
