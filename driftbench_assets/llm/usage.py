"""Token counts, from the `usage` of each protocol, as fields of `Completion`."""

from driftbench_assets.llm.types import Json


def openai_usage(usage: Json) -> Json:
    details = usage.get("prompt_tokens_details") or {}
    return {
        "input_tokens": usage.get("prompt_tokens"),
        "output_tokens": usage.get("completion_tokens"),
        "cache_read_tokens": details.get("cached_tokens") or 0,
        "cache_write_tokens": details.get("cache_write_tokens") or 0,
    }


def anthropic_usage(usage: Json) -> Json:
    read = usage.get("cache_read_input_tokens") or 0
    written = usage.get("cache_creation_input_tokens") or 0
    fresh = usage.get("input_tokens")
    return {
        "input_tokens": None if fresh is None else fresh + read + written,
        "output_tokens": usage.get("output_tokens"),
        "cache_read_tokens": read,
        "cache_write_tokens": written,
    }
