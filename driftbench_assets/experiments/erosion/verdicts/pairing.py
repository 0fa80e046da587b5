"""The independent units that `compare` counts in two cells, and whether they pair."""

import re
from dataclasses import dataclass

import polars as pl

from driftbench_assets.engine.measurements import Scores

_POSITIONAL = r"^chat-\d+$"
"""The log readers' name for a chat that has no id."""
_COPY_NUMBER = r" \(\d+\)$"
"""What they add to an id that a log uses again."""


def own_id(chat_id: str) -> str | None:
    """The part of a chat's id that does not depend on its place in the log."""
    return None if re.search(_POSITIONAL, name := re.sub(_COPY_NUMBER, "", chat_id)) else name


@dataclass(frozen=True)
class Units:
    """For each side, the `unit` of each `session`. Where they pair, partners have the same unit."""

    base: pl.DataFrame
    new: pl.DataFrame
    paired: bool
    note: str | None = None
    size: int = 1
    """Sessions in a unit."""


def by_number(base: pl.DataFrame, new: pl.DataFrame, paired: bool, note: str | None = None) -> Units:
    """From each side's rows of `erosion_turns`."""
    before, after = (turns.select("session", unit="session").unique() for turns in (base, new))
    return Units(before, after, paired, note)


def by_mirrored_pair(base: pl.DataFrame, new: pl.DataFrame) -> Units:
    """Sessions 2k - 1 and 2k are unit k."""
    pair = (pl.col("session") + 1) // 2
    before, after = (turns.select("session", unit=pair).unique() for turns in (base, new))
    return Units(before, after, True, size=2)


def by_chat_id(base: pl.DataFrame, new: pl.DataFrame) -> Units:
    """Logs pair only as a whole: the chats that one of them lacks may be just those that went wrong."""
    unit = pl.col("chat_id").str.replace(_COPY_NUMBER, "")
    before, after = (turns.unique("session").select("session", unit=unit) for turns in (base, new))
    if why := _why_unpaired({base["model"][0]: before["unit"], new["model"][0]: after["unit"]}):
        return by_number(base, new, False, f"The chats are not paired, since {why}.")
    return Units(before, after, True, f"The {before.height:,} chats of each log are paired by id.")


def _why_unpaired(logs: dict[str, pl.Series]) -> str | None:
    for name, ids in logs.items():
        if unnamed := ids.str.contains(_POSITIONAL).fill_null(True).sum():
            return f"{unnamed:,} of `{name}` have no id but their place in the log, as in `chat-1`"
    distinct = {name: set(ids) for name, ids in logs.items()}
    shared = set.intersection(*distinct.values())
    if 2 * len(shared) <= min(map(len, distinct.values())):
        return "the logs have different ids"
    for name, ids in logs.items():
        if len(again := ids.filter(ids.is_duplicated())):
            return f"`{name}` has several chats with one id, such as {again.min()!r}"
    alone = [
        f"{len(own):,} only in `{name}`, such as {min(own)!r}"
        for name, ids in distinct.items()
        if (own := ids - shared)
    ]
    return f"{len(shared):,} ids are in both logs, but {', and '.join(alone)}" if alone else None


def by_unit(values: pl.DataFrame, units: pl.DataFrame, fewest: int = 1) -> Scores:
    """From the `value` of each `session`, which is NaN or null where it has none. A unit needs `fewest`."""
    known = values.filter(pl.col("value").is_finite()).join(units, "session")
    known = known.filter(pl.len().over("unit") >= fewest)
    return dict(known.group_by("unit").agg(pl.mean("value")).iter_rows())
