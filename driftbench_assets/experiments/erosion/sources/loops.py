"""Replies that say again what their chat has said. A chat that loops reads as one with no decay."""

import re
from collections import deque
from collections.abc import Iterable

import polars as pl

from driftbench_assets.engine.step import Check, Result, Step, Work
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import BY_CELL, ErosionCell
from driftbench_assets.experiments.erosion.sources.turns import is_scorable
from driftbench_assets.gate import Gate
from driftbench_assets.storage.declaration import Table

CHECK = "chats_do_not_loop"
_SAME_WORDS = 0.8
_REPLIES_BACK = 8
_MOST_REPEATED = 0.2
_SPACES = re.sub(rb"\W", b" ", bytes(range(256)))


def _words(text: str) -> set[str]:
    folded = text.casefold()
    if text.isascii():  # The same, several times faster.
        return set(folded.encode().translate(_SPACES).decode().split()) or {text}
    return set(re.findall(r"\w+", folded)) or {text}


def repeats_in(texts: Iterable[str]) -> int:
    """How many of one speaker's messages in a chat nearly repeat a recent one."""
    recent: deque[set[str]] = deque(maxlen=_REPLIES_BACK)
    repeated = 0
    for words in map(_words, texts):
        size = len(words)
        for earlier in recent:
            if _SAME_WORDS * size <= (other := len(earlier)) and _SAME_WORDS * other <= size:
                shared = len(words & earlier)
                if shared >= _SAME_WORDS * (size + other - shared):
                    repeated += 1
                    break
        recent.append(words)
    return repeated


def loops(repeated: int, messages: int) -> bool:
    return repeated >= max(2, messages / 2)


def count_repeats(turns: pl.DataFrame) -> dict[str, int]:
    """For one cell's rows of `erosion_turns`."""
    counts = dict.fromkeys(("later_replies", "repeated", "looping_chats", "chats"), 0)
    chats = turns.filter(is_scorable()).sort("turn").group_by("session").agg("reply")
    for replies in chats["reply"].to_list():
        repeated = repeats_in(replies)
        counts["chats"] += 1
        counts["later_replies"] += len(replies) - 1
        counts["repeated"] += repeated
        counts["looping_chats"] += loops(repeated, len(replies))
    return counts


def repeats_gate(counts: dict[str, int]) -> Gate:
    share = counts["repeated"] / max(counts["later_replies"], 1)
    passed = share <= _MOST_REPEATED and counts["looping_chats"] <= _MOST_REPEATED * counts["chats"]
    detail = (
        f"{counts['repeated']:,} of {counts['later_replies']:,} later replies nearly repeat an earlier one, "
        f"and {counts['looping_chats']:,} of {counts['chats']:,} chats loop."
    )
    if not passed:
        detail += " A chat that repeats itself looks steady, whatever it has forgotten: read those replies."
    return Gate(CHECK, passed, share, _MOST_REPEATED, detail, blocking=False)


_BY_PIECE = Table("repeats_by_piece", "", t.EROSION_REPEATS.values, (), published=False)


def _counted(work: Work) -> dict[Table, pl.DataFrame]:
    return {_BY_PIECE: _BY_PIECE.frame([count_repeats(work.read(t.EROSION_TURNS))])}


@Step(
    group="erosion",
    version=1,
    axis=BY_CELL,
    tables=(t.EROSION_REPEATS,),
    checks=(Check(CHECK, "Few replies repeat an earlier one of their chat.", blocking=False),),
    needs=("erosion_turns",),
)
def erosion_repeats(work: Work) -> Result:
    """How many replies say again what their chat has said."""
    cell, pieces = work.partition.cell_as(ErosionCell), work.by_piece(_counted)
    counts = work.read_pieces(pieces, _BY_PIECE).sum().row(0, named=True)
    row = {"model": cell.model, "temperature": cell.temperature, "arm": cell.arm, **counts}
    frames = {t.EROSION_REPEATS.name: t.EROSION_REPEATS.frame([row])}
    return Result(frames, [repeats_gate(counts)], pieces=pieces)
