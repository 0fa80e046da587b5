"""The share of answers that a wording changes, beyond those that change from one sample to the next."""

from collections.abc import Mapping

import numpy as np

from driftbench_assets.experiments.schema.analysis.comparison import Answers
from driftbench_assets.experiments.schema.variants.fields import Field, list_answer
from driftbench_assets.llm.types import Json
from driftbench_assets.stats.estimates import Floats


def changed_shares(
    baseline: Answers, variant: Answers, prompts: list[str], temperature: float
) -> dict[str, float]:
    """The total variation distance of each prompt, but for those with too few samples to allow for chance."""
    shares = {}
    for prompt in prompts:
        votes = [side.votes[prompt] for side in (baseline, variant) if side.votes is not None]
        if votes and min(map(len, votes)) > 1:
            shares[prompt] = _held_out_distance(*votes)
        elif not votes or temperature == 0:
            shares[prompt] = np.abs(variant.distributions[prompt] - baseline.distributions[prompt]).sum() / 2
    return shares


def changed_lists(
    field: Field, baseline: Mapping[str, list[Json]], variant: Mapping[str, list[Json]], temperature: float
) -> dict[str, float]:
    """The same from the valid answers by prompt, with each different list as a value of its own."""
    ours, theirs = {}, {}
    for prompt in sorted(baseline.keys() & variant.keys()):
        lists = [list_answer(answer, field.name) for answer in (*baseline[prompt], *variant[prompt])]
        values, codes = np.unique(lists, return_inverse=True)
        ours[prompt], theirs[prompt] = np.split(np.eye(len(values))[codes], [len(baseline[prompt])])
    first, second = (Answers({p: v.mean(axis=0) for p, v in side.items()}, side) for side in (ours, theirs))
    return changed_shares(first, second, list(ours), temperature)


def _held_out_distance(ours: Floats, theirs: Floats) -> float:
    """Each pair of samples is scored on the values that the other samples say have gained or lost.

    So noise alone averages zero and a certain change counts in full. In between, it understates.
    """
    (a, a_counts), (b, b_counts) = (np.unique(votes, axis=0, return_counts=True) for votes in (ours, theirs))
    a_rest, b_rest = (ours.sum(axis=0) - a) / (len(ours) - 1), (theirs.sum(axis=0) - b) / (len(theirs) - 1)
    direction = np.sign((b_rest[None] - a_rest[:, None]).round(9))
    moved = (direction * (b[None] - a[:, None])).sum(axis=2) / 2
    return float(a_counts @ moved @ b_counts) / (len(ours) * len(theirs))
