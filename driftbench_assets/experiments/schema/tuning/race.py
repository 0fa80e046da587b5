"""Successive halving: many wordings on a few prompts, then a few on many."""

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

_CUT = 3
_FEWEST_PROMPTS = 12


class Trial(NamedTuple):
    round: int
    wording: str
    accuracy: float
    n: int
    kept: bool


def round_sizes(wordings: int, prompts: int) -> list[int]:
    """The last round has every prompt and, where there are enough of them, up to four wordings."""
    rounds = 1
    while wordings > _CUT + 1:
        wordings, rounds = math.ceil(wordings / _CUT), rounds + 1
    sizes = (max(math.ceil(prompts / _CUT**left), _FEWEST_PROMPTS) for left in range(rounds))
    return sorted({min(size, prompts) for size in sizes})


async def race(
    names: Sequence[str], prompts: int, accuracies: Callable[[list[str], int], Awaitable[list[float]]]
) -> tuple[str | None, list[Trial]]:
    """The winner, if one beats the baseline. A tie goes to the earlier name.

    `accuracies(names, n)` scores those wordings on the first n prompts.
    """
    left, trials = list(names), []
    for number, size in enumerate(round_sizes(len(names), prompts), 1):
        entered = ["baseline", *left]
        scores = dict(zip(entered, await accuracies(entered, size), strict=True))
        ranked = sorted(left, key=lambda name: (-scores[name], names.index(name)))
        if size < prompts:
            left = ranked[: math.ceil(len(left) / _CUT)]
        else:
            left = [name for name in ranked[:1] if scores[name] > scores["baseline"]]
        trials += [Trial(number, name, scores[name], size, name in ("baseline", *left)) for name in entered]
    return next(iter(left), None), trials
