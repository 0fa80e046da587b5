"""A chat's messages in order, for a replay, which needs more than its turns."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from driftbench_assets.experiments.erosion.logs.tools import MadeCall


class Used(NamedTuple):
    tool: str
    arguments: str
    result: str | None


class Said(NamedTuple):
    """A user's message, or an assistant's with its calls and their results."""

    role: str
    text: str
    calls: tuple[Used, ...] = ()


def by_turn(
    users: Mapping[int, str], replies: Mapping[int, str], made: Sequence[MadeCall], results: Sequence[int]
) -> list[tuple[Said, ...]]:
    """Each turn's messages. Texts are given by their place in the log, and `results` are such places.

    Some formats write one reply as several messages, such as one for each parallel call. They are joined.
    """
    calls: dict[int, list[Used]] = {}
    for one in made:
        calls.setdefault(one.message, []).append(Used(one.call.tool, one.call.arguments, one.result))
    places, last = list(replies), -1
    turns: list[list[Said]] = [[] for _ in replies]
    open_turn: list[Said] | None = None
    for place in sorted({*users, *replies, *calls}) if replies else ():
        turn = turns[min(bisect_left(places, place), len(places) - 1)]
        if place in users:
            turn.append(Said("user", users[place]))
            open_turn = None
        if place in replies or place in calls:
            text, own = replies.get(place, ""), tuple(calls.get(place, ()))
            no_result_between = bisect_left(results, last) == bisect_left(results, place)
            if open_turn and no_result_between and all(c.result is not None for c in open_turn[-1].calls):
                _, before, earlier = open_turn[-1]
                open_turn[-1] = Said("assistant", "\n\n".join(filter(None, [before, text])), earlier + own)
            else:
                (open_turn := turn).append(Said("assistant", text, own))
            last = place
    while turns and turns[-1] and turns[-1][-1].role == "user":  # Nothing answers it.
        turns[-1].pop()
    return list(map(tuple, turns))
