"""Cuts a policy into passages, which are sentences and list items, and these into the pieces asked about."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from driftbench_assets.errors import InputError
from driftbench_assets.inputs.documents import read_document, split_passages

MOST_CHARACTERS = 100_000
MOST_PASSAGES = 2000
_PASSAGES_IN_A_PIECE = 4
_LONGEST_PASSAGE = 600
# A heading that reads like a sentence may be a rule, and stays a passage.
_HEADING = re.compile(r"^(#{1,6}) +(\S+(?: +\S+){0,7})(?<![.!]) *$", re.M)
_BLOCK_START = re.compile(r"\n[ \t]*(?:(?:[-*+•]|\d{1,3}[.)]) +|(?=[\n|#]))")
_SENTENCE_END = re.compile(r"(?:(?<=[.!?])|(?<=[.!?][\"'”’)]))(?<!e\.g\.)(?<!i\.e\.) (?![a-z])|(?<=[。！？])")
_QUOTED = re.compile(r"(?<!\w)[\"'“‘]\w.{0,200}?[\"'”’](?!\w)")


class Piece(NamedTuple):
    headings: list[str]
    earlier: list[str]
    """What its passages may lean on: the section's last opening of a list, and the passage before."""
    passages: list[str]


def read_policy(path: Path) -> list[Piece]:
    text = read_document(path)
    if len(text) > MOST_CHARACTERS:
        raise InputError(
            f"{path} has {len(text):,} characters, and `draft` takes {MOST_CHARACTERS:,}. Draft it in parts."
        )
    pieces = list(pieces_of(text))
    if (count := sum(len(piece.passages) for piece in pieces)) > MOST_PASSAGES:
        raise InputError(
            f"{path} has {count:,} passages, and `draft` takes {MOST_PASSAGES:,}. Draft it in parts."
        )
    if not pieces:
        raise InputError(f"{path} has no text to draft rules from.")
    return pieces


def pieces_of(text: str) -> Iterator[Piece]:
    """None spans two sections, so an edit to one section leaves the others' calls as they were."""
    parts, headings = ["#", "", *_HEADING.split(text)], dict[int, str]()
    for marks, title, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        headings = {level: each for level, each in headings.items() if level < len(marks)} | {
            len(marks): title
        }
        passages = list(_passages(body))
        for start in range(0, len(passages), _PASSAGES_IN_A_PIECE):
            openings = [each for each in passages[:start] if each.endswith(":")]
            earlier = list(dict.fromkeys(openings[-1:] + passages[:start][-1:]))
            own = passages[start : start + _PASSAGES_IN_A_PIECE]
            yield Piece(list(filter(None, headings.values())), earlier, own)


def _sentences(text: str) -> list[str]:
    """Quoted words stay whole."""
    quoted = {place for found in _QUOTED.finditer(text) for place in range(found.start() + 1, found.end())}
    cuts = [end.end() for end in _SENTENCE_END.finditer(text) if end.start() not in quoted]
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def _passages(text: str) -> Iterator[str]:
    for block in _BLOCK_START.split(f"\n{text}"):
        for sentence in _sentences(" ".join(block.split())):
            is_long = len(sentence) > _LONGEST_PASSAGE
            parts = split_passages(sentence, _LONGEST_PASSAGE // 2) if is_long else [sentence.strip()]
            yield from (part for part in parts if any(map(str.isalpha, part)))
