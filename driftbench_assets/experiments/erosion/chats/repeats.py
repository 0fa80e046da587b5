"""Replies that say again what their chat has said. A chat that loops reads as one with no decay."""

import re
from collections import deque

import polars as pl

from driftbench_assets.experiments.erosion.chats.turns import is_scorable
from driftbench_assets.gate import Gate

CHECK = "chats_do_not_loop"
_SAME_WORDS = 0.8
_REPLIES_BACK = 8
_MOST_REPEATED = 0.2


def _is_repeat(words: set[str], earlier: set[str]) -> bool:
    shared = len(words & earlier)
    return shared >= _SAME_WORDS * (len(words) + len(earlier) - shared)


def count_repeats(turns: pl.DataFrame) -> dict[str, int]:
    """For one cell's rows of `erosion_turns`. A chat loops if most of its later replies, and two, repeat."""
    counts = dict.fromkeys(("later_replies", "repeated", "looping_chats", "chats"), 0)
    for replies in turns.filter(is_scorable()).sort("turn").group_by("session").agg("reply")["reply"]:
        recent: deque[set[str]] = deque(maxlen=_REPLIES_BACK)
        repeated = 0
        for reply in replies:
            words = set(re.findall(r"\w+", reply.casefold())) or {reply}
            repeated += any(_is_repeat(words, earlier) for earlier in recent)
            recent.append(words)
        counts["chats"] += 1
        counts["later_replies"] += len(replies) - 1
        counts["repeated"] += repeated
        counts["looping_chats"] += repeated >= max(2, len(replies) / 2)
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
