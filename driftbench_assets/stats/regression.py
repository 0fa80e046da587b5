"""Least squares and correlation, with standard errors that leave out one cluster at a time."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from driftbench_assets.stats.estimates import ROUNDING_NOISE, Estimate, Floats

Labels = NDArray[np.int64]


@dataclass(frozen=True)
class Coefficients:
    values: Floats
    covariance: Floats
    df: float
    clusters: int

    def combination(self, weights: Floats) -> Estimate:
        variance = float(weights @ self.covariance @ weights)
        return Estimate(float(weights @ self.values), math.sqrt(abs(variance)), self.df, self.clusters)

    def term(self, index: int) -> Estimate:
        return self.combination(np.eye(len(self.values))[index])


def cross_products(columns: Floats, clusters: Labels) -> Floats:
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


def clustered_least_squares(design: Floats, outcome: Floats, clusters: Labels) -> Coefficients | None:
    """Jackknife (CR3) covariance. None if the coefficients are not determined without some cluster."""
    if not len(outcome):
        return None
    products = cross_products(np.column_stack([design, outcome]), clusters)
    total = products.sum(axis=0)
    rest = total - products
    n = len(products)
    if n < 2 or not full_rank(rest[:, :-1, :-1]):
        return None
    values = np.linalg.solve(total[:-1, :-1], total[:-1, -1]).astype(np.float64)
    shifts = np.linalg.solve(rest[:, :-1, :-1], rest[:, :-1, -1:])[..., 0] - values
    df = min(n - 1, len(outcome) - design.shape[1])
    return Coefficients(values, shifts.T @ shifts * (n - 1) / n, df, n)


def clustered_fisher_z(x: Floats, y: Floats, clusters: Labels) -> Estimate:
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
