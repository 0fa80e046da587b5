"""Linear mediation between two groups, with a bootstrap over units."""

import math

import numpy as np

from driftbench_assets.stats.estimates import ROUNDING_NOISE, Estimate, Floats

PATHS = ("a", "b", "indirect", "direct", "total")


def mediate(
    treated: Floats, control: Floats, paired: bool, rng: np.random.Generator, draws: int = 2000
) -> dict[str, Estimate]:
    """The paths of group -> mediator -> outcome. Each matrix has a row (mediator, outcome) per unit.

    The bootstrap gives the standard error of a t interval: its percentiles cover too little with few units.
    """
    first = rng.integers(len(treated), size=(draws, len(treated)))
    second = first if paired else rng.integers(len(control), size=(draws, len(control)))
    point = _paths(treated[None], control[None])[:, 0]
    resampled = _paths(treated[first], control[second])
    resampled = resampled[:, np.isfinite(resampled).all(axis=0)]
    n, smaller = len(treated) + len(control), min(len(treated), len(control))
    if not resampled.size:
        return dict.fromkeys(PATHS, Estimate(n=n))
    # Resampling n units understates a variance by (n - 1) / n.
    errors = resampled.std(axis=1) * math.sqrt(smaller / (smaller - 1))
    df = smaller - 1 if paired else 2 * smaller - 3
    return {path: Estimate(float(point[i]), float(errors[i]), df, n) for i, path in enumerate(PATHS)}


def _paths(treated: Floats, control: Floats) -> Floats:
    a, total = (treated.mean(axis=1) - control.mean(axis=1)).T
    within = np.concatenate([group - group.mean(axis=1, keepdims=True) for group in (treated, control)], 1)
    squares, products = (within * within[..., :1]).sum(axis=1).T
    b = products / np.where(squares > ROUNDING_NOISE**2, squares, np.nan)
    return np.array([a, b, a * b, total - a * b, total])
