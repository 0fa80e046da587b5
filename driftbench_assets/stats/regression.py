"""Least squares, correlation and mediation, with standard errors that respect clusters."""

import math

import numpy as np
from numpy.typing import NDArray

from driftbench_assets.stats.estimates import ROUNDING_NOISE, Estimate, Floats

GroupNumbers = NDArray[np.int64]


def cross_products(columns: Floats, clusters: GroupNumbers) -> Floats:
    """Each cluster's matrix of sums of products, stacked."""
    order = np.argsort(clusters, kind="stable")
    starts = np.unique(clusters[order], return_index=True)[1]
    ordered = columns[order]
    return np.add.reduceat(ordered[:, :, None] * ordered[:, None, :], starts)


def full_rank(gram: Floats) -> bool:
    """Whether every one of the stacked matrices X'X determines its coefficients."""
    sizes = np.sqrt(np.abs(np.diagonal(gram, axis1=-2, axis2=-1)))
    if (sizes <= ROUNDING_NOISE).any():
        return False
    return bool(np.linalg.eigvalsh(gram / (sizes[..., :, None] * sizes[..., None, :])).min() > 1e-10)


def jackknife(value: float, left_out: Floats) -> Estimate:
    n = len(left_out)
    return Estimate(value, math.sqrt((n - 1) * left_out.var()), n - 1, n)


def clustered_least_squares(design: Floats, outcome: Floats, clusters: GroupNumbers) -> list[Estimate]:
    """Each coefficient, with its jackknife (CR3) error. NaN if they are undetermined without some cluster."""
    # statsmodels' `cluster-crv3` agrees, but its time grows with the square of the clusters.
    products = cross_products(np.column_stack([design, outcome]), clusters)
    sums = np.concatenate([total := products.sum(axis=0, keepdims=True), total - products])
    if (n := len(products)) < 2 or not full_rank(sums[1:, :-1, :-1]):
        return [Estimate()] * design.shape[1]
    fits = np.linalg.solve(sums[:, :-1, :-1], sums[:, :-1, -1:])[..., 0]
    errors, df = np.sqrt((n - 1) * ((fits[1:] - fits[0]) ** 2).mean(axis=0)), len(outcome) - design.shape[1]
    return [
        Estimate(*term, min(n - 1, df), n) for term in zip(fits[0].tolist(), errors.tolist(), strict=True)
    ]


def clustered_fisher_z(x: Floats, y: Floats, clusters: GroupNumbers) -> Estimate:
    """Pearson's correlation on Fisher's scale: apply tanh to the value and to its interval."""
    if len(x) < 3:
        return Estimate(n=len(np.unique(clusters)))
    products = cross_products(np.column_stack([np.ones(len(x)), x - x.mean(), y - y.mean()]), clusters)
    total = products.sum(axis=0, keepdims=True)
    value = float(_fisher_z(total)[0])
    if len(products) < 3:
        return Estimate(value, n=len(products))
    return jackknife(value, _fisher_z(total - products))


def _fisher_z(sums: Floats) -> Floats:
    centred = sums[:, 1:, 1:] - sums[:, 1:, :1] * sums[:, :1, 1:] / sums[:, :1, :1]
    spreads = np.diagonal(centred, axis1=1, axis2=2)
    scale = np.sqrt(np.where(spreads > ROUNDING_NOISE, spreads, np.nan).prod(axis=1))
    z: Floats = np.arctanh(np.clip(centred[:, 0, 1] / scale, -1 + 1e-12, 1 - 1e-12))
    return z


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
