"""Linear mixed models by REML, with lme4's profiled criterion on each cluster's sums of products.

statsmodels' MixedLM is several times slower, and can fail when a variance is zero: see
docs/reference/performance.md.
"""

import math

import numpy as np
from scipy import optimize

from driftbench_assets.stats.estimates import ROUNDING_NOISE, Estimate, Floats
from driftbench_assets.stats.regression import GroupNumbers, cross_products, full_rank

_LARGEST_SD_RATIO = 1e4


class NotIdentifiedError(ValueError):
    """The data cannot determine the model."""


class FitError(ArithmeticError):
    """The optimizer found no proper optimum."""


def fit_reml(fixed: Floats, random: Floats, outcome: Floats, clusters: GroupNumbers) -> list[Estimate]:
    """Fixed effects with Wald z inference. `random` holds the columns whose effects vary by cluster."""
    (n, p), q = fixed.shape, random.shape[1]
    count = len(np.unique(clusters))
    if count < 3 or n <= max(p, count * q) or not full_rank(fixed.T @ fixed):
        raise NotIdentifiedError("too few sessions or turns, or a predictor that does not vary")
    # Fitting the least-squares residuals, at unit scale, keeps the sums well conditioned.
    start = np.linalg.lstsq(fixed, outcome)[0]
    residuals = outcome - fixed @ start
    scale = float(residuals.std())
    if scale <= ROUNDING_NOISE:
        raise NotIdentifiedError("the values have no residual variation")
    unit_random = random / np.sqrt((random**2).mean(axis=0))
    products = cross_products(np.column_stack([unit_random, fixed, residuals / scale]), clusters)
    zz, zx, xx = products[:, :q, :q], products[:, :q, q:], products[:, q:, q:].sum(axis=0)
    lower = np.tril_indices(q)

    def weighted(theta: Floats) -> tuple[Floats, float]:
        """[X y]' V^-1 [X y] and log |V|, for the relative covariance factor `theta`."""
        factor = np.zeros((q, q))
        factor[lower] = theta
        inner = np.eye(q) + factor.T @ zz @ factor
        projected = factor.T @ zx
        explained = np.tensordot(projected, np.linalg.solve(inner, projected), axes=([0, 1], [0, 1]))
        return xx - explained, float(np.linalg.slogdet(inner)[1].sum())

    def criterion(theta: Floats) -> float:
        sums, log_determinant = weighted(theta)
        logs = 2 * np.log(np.diagonal(np.linalg.cholesky(sums)))
        return float(log_determinant + logs[:p].sum() + (n - p) * logs[p])

    try:
        # No bounds: the criterion is even in each column's sign, so a zero variance is an interior point.
        best = optimize.minimize(
            criterion, np.eye(q)[lower], method="Nelder-Mead", options={"xatol": 1e-5, "maxfev": 3000}
        )
    except np.linalg.LinAlgError as error:
        raise FitError("the residual variance went to zero") from error
    if np.abs(best.x).max() > _LARGEST_SD_RATIO:
        raise FitError("the residual variance went to zero")
    if not best.success:
        raise FitError("the optimizer did not converge")
    sums = weighted(best.x)[0]
    inverse = np.linalg.inv(sums[:p, :p])
    shift = inverse @ sums[:p, p]
    variance = (sums[p, p] - shift @ sums[:p, p]) / (n - p) * scale**2
    values, errors = start + shift * scale, np.sqrt(variance * np.diag(inverse))
    return [Estimate(float(values[i]), float(errors[i]), math.inf, count) for i in range(p)]
