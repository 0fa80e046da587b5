"""A random sample of the judged turns, stratified by rule and cell."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.scoring.labels.draws import Draw, Group, fingerprint
from driftbench_assets.hashing import derive_seed

K = TypeVar("K")
Population = Mapping[tuple[str, str], Sequence[str]]
"""The ids of the judged turns, by rule and cell."""


def spread(count: int, room: Mapping[K, int]) -> dict[K, int]:
    """Equal shares. What one has no room for goes to the others."""
    shares = {}
    for done, key in enumerate(sorted(room, key=room.__getitem__)):
        shares[key] = min(room[key], count // (len(room) - done))
        count -= shares[key]
    return shares


def drawn_from(draws: Sequence[Draw], rule: str, cell: str, ids: Sequence[str]) -> dict[int, list[str]]:
    """By the draw's place: what it took from exactly these turns. No turn occurs twice."""
    wanted = (rule, cell, fingerprint(ids))
    groups = ((place, group) for place, draw in enumerate(draws) for group in draw.groups)
    return {place: group.ids for place, group in groups if (group.rule, group.cell, group.turns) == wanted}


def sample(population: Population, earlier: Sequence[Draw], count: int, seed: int) -> list[Group]:
    """Adds to the earlier draws from the same turns, so that together they are one simple random sample.

    Where the turns have changed, the sample starts again from all of them. The seed fixes the result, so
    drawing again after deleting a draw gives the same turns.
    """
    left, started = {}, set()
    for key, ids in sorted(population.items()):
        taken = {each for found in drawn_from(earlier, *key, ids).values() for each in found}
        left[key] = sorted(set(ids) - taken)
        started |= {key} if taken else set()
    if not any(left.values()):
        raise InputError("Every judged turn has been drawn already, so there is nothing to add.")
    # Each rule and cell needs a turn, or its other turns would have no chance of being drawn.
    least = {key: int(key not in started) for key in left}
    if count < (needed := sum(least.values())):
        raise InputError(
            f"{count:,} is too few: each rule needs labels in each arm and set of chats, which makes "
            f"{needed:,} groups. Use --count {needed} at the very least."
        )
    sizes = Counter(least)
    sizes.update(_by_rule_then_cell(count - needed, {key: len(left[key]) - least[key] for key in left}))
    groups = []
    for (rule, cell), ids in left.items():
        turns = fingerprint(population[rule, cell])
        rng = random.Random(derive_seed(seed, "label", turns, len(ids)))
        if size := sizes[rule, cell]:
            groups.append(Group(rule=rule, cell=cell, turns=turns, ids=sorted(rng.sample(ids, size))))
    return groups


def _by_rule_then_cell(count: int, room: Mapping[tuple[str, str], int]) -> dict[tuple[str, str], int]:
    """Equally, since every rule and cell has a verdict of its own, however many turns it has."""
    by_rule = {rule: {key: n for key, n in room.items() if key[0] == rule} for rule, _ in room}
    shares = spread(count, {rule: sum(cells.values()) for rule, cells in by_rule.items()})
    return {key: n for rule, cells in by_rule.items() for key, n in spread(shares[rule], cells).items()}
