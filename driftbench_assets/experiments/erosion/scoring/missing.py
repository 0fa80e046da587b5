"""Whether a score needed something that the log is known to lack, where its code cannot be looked into."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields
from typing import Any

from driftbench_assets.experiments.erosion.model import LostPart, Turn

_EVERY_PART: tuple[LostPart, ...] = ("user", "reply", "call", "result")
_PARTS: dict[str, tuple[LostPart, ...]] = {
    "reply": ("reply",),
    "user": ("user",),
    "prompt": ("user",),
    "last_message": ("user",),
    "tool_calls": ("call", "result", "user"),
    "span": _EVERY_PART,
}


@dataclass(frozen=True)
class WatchedTurn(Turn):
    """Notes what the user's code reads of it, so that a loss of anything else leaves the score known."""

    read: set[str] = field(default_factory=set, repr=False, compare=False)

    def __getattribute__(self, name: str) -> Any:
        object.__getattribute__(self, "read").add(name)
        return object.__getattribute__(self, name)


def watched(turn: Turn) -> Turn:
    if not (turn.lost or turn.lost_earlier):
        return turn
    return WatchedTurn(**{each.name: getattr(turn, each.name) for each in fields(Turn)})


def forget_reads(turn: Turn) -> None:
    if isinstance(turn, WatchedTurn):
        turn.read.clear()


def needed_what_is_lost(turn: Turn, value: float | None, read: Collection[str]) -> bool:
    """`read` are the attributes that gave the value. A break among the calls that can be seen stands."""
    if "previous" in read and turn.lost_earlier:
        return True
    parts = {part for name in read for part in _PARTS.get(name, ())}
    if value != 0:
        return any(map(turn.may_lack, parts))
    if turn.tool_calls:
        return bool(parts & turn.lost - {"call"})
    return bool(parts & turn.lost) or ("call" in parts and turn.may_lack("call"))
