"""Cutting a long document into passages, for corpora with too few documents to test."""

import re

_SHORTEST = 100
_LONGEST = 2000
# Coarsest first: paragraphs and headings, lines, sentences, words, then anywhere (unspaced scripts).
_BOUNDS = (
    r"\n\s*\n|\n(?=#{1,6} |==)",
    r"\n",
    r"[.!?…][\"”’)]?\s+|[。！？]",
    r"\s+",
    rf"(?s).{{{_SHORTEST}}}",
)
_HEADING = re.compile(r"\s*(#{1,6} |==)[^\n]*\s*")


def passage_length(characters: int, wanted: int) -> int:
    """The least length of a passage. One can run to three times that, which still gives `wanted` or so."""
    return max(_SHORTEST, min(_LONGEST, characters // (2 * wanted)))


def split_passages(text: str, length: int) -> list[str]:
    """Passages of at least `length` characters, in order, that together hold all the text."""
    passages, current = [], ""
    for piece in _pieces(text, 2 * length, 0):
        current += piece
        if len(current) >= length and not _HEADING.fullmatch(piece):
            passages.append(current)
            current = ""
    if passages and len(current) < length / 2:
        passages[-1] += current
    else:
        passages.append(current)
    return [passage.strip() for passage in passages if passage.strip()]


def _pieces(text: str, longest: int, level: int) -> list[str]:
    if len(text) <= longest or level == len(_BOUNDS):
        return [text]
    cuts = [bound.end() for bound in re.finditer(_BOUNDS[level], text)]
    parts = (text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True))
    return [piece for part in parts if part for piece in _pieces(part, longest, level + 1)]
