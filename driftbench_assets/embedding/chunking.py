"""Cuts a text into pieces that an embedder reads whole."""

import math
from typing import Any

from driftbench_assets.errors import InputError


def split(tokenizer: Any, text: str, prefix: str, limit: int) -> list[tuple[str, int]]:
    """Chunks of near-equal length, with their token counts. Each fits `limit` with the prefix before it."""
    room = limit - len(tokenizer(prefix, verbose=False)["input_ids"])
    if room < limit // 4:
        raise InputError(f"The embedder's prefix fills most of its {limit} tokens. Shorten `prefix`.")
    spans = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)[
        "offset_mapping"
    ]
    if len(spans) <= room:
        return [(text, max(1, len(spans)))]
    chunks = []
    first = 0
    while first < len(spans):
        left = len(spans) - first
        end = _word_start(text, spans, first, first + math.ceil(left / math.ceil(left / room)))
        # Out of its context a piece can take more tokens than it did within it.
        while (
            end > first + 1 and len(tokenizer(prefix + _piece(text, spans, first, end))["input_ids"]) > limit
        ):
            end -= 1
        chunks.append((_piece(text, spans, first, end), end - first))
        first = end
    return chunks


def _piece(text: str, spans: list[tuple[int, int]], first: int, end: int) -> str:
    return text[spans[first][0] : spans[end - 1][1]]


def _word_start(text: str, spans: list[tuple[int, int]], first: int, end: int) -> int:
    """The last token up to `end` that starts a word, or `end` itself in a text without spaces."""
    if end == len(spans):
        return end
    for index in range(end, (first + end) // 2, -1):
        start = spans[index][0]
        if any(character.isspace() for character in text[start - 1 : start + 1]):
            return index
    return end
