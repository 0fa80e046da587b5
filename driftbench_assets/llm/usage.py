"""Token counts, from the `usage` of each protocol, as fields of `Completion`."""

from driftbench_assets.llm.types import Json


def openai_usage(usage: Json) -> Json:
    prompt, output = usage.get("prompt_tokens"), usage.get("completion_tokens")
    details = usage.get("prompt_tokens_details") or {}
    read = details.get("cached_tokens") or 0
    reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    if not prompt and not output:  # zeros are how some servers say that they did not count
        prompt = output = reasoning = None
    elif prompt is not None:
        rest = max((usage.get("total_tokens") or 0) - prompt - (output or 0), 0)
        if read > prompt or (read and read == rest != reasoning):  # the prompt's count leaves out the cache
            prompt, rest = prompt + read, max(rest - read, 0)
        if output is None:
            output = rest or None
        elif rest:  # Gemini and xAI count reasoning in the total alone
            output, reasoning = output + rest, reasoning or rest
        elif reasoning and reasoning > output:
            output += reasoning
    return {
        "input_tokens": prompt,
        "output_tokens": output,
        "cache_read_tokens": read,
        "cache_write_tokens": details.get("cache_write_tokens") or 0,
        "reasoning_tokens": reasoning,
    }


def anthropic_usage(usage: Json) -> Json:
    read = usage.get("cache_read_input_tokens") or 0
    written = usage.get("cache_creation_input_tokens") or 0
    fresh, output = usage.get("input_tokens"), usage.get("output_tokens")
    if not (fresh or output or read or written):
        fresh = output = None
    return {
        "input_tokens": None if fresh is None else fresh + read + written,
        "output_tokens": output,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "reasoning_tokens": (usage.get("output_tokens_details") or {}).get("thinking_tokens"),
    }


def recounted(raw: Json) -> Json:
    """The counts in a raw reply of either protocol. Empty for any other reply, and for garbled counts."""
    try:
        counts = (openai_usage if "choices" in raw else anthropic_usage)(raw["usage"])
        return {name: None if count is None else int(count) for name, count in counts.items()}
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        return {}


def reasons_beyond_limit(raw: Json) -> bool:
    """Whether the reply has output that the server's own count, and so its `max_tokens`, leaves out."""
    output = recounted(raw).get("output_tokens")
    return bool(output and output > int(raw["usage"].get("completion_tokens") or output))
