"""Gaffke's test and interval for a mean of differences between -1 and 1, computed without resampling."""

import numpy as np
from scipy.interpolate import BSpline
from scipy.optimize import brentq

from driftbench_assets.stats.estimates import Floats


class PairedGain:
    """Each end allows for one more prompt at the worst value. On right-or-wrong answers it is McNemar's test.

    A t test would call a wording better that helps most prompts a little and ruins a few that were not drawn.
    """

    def __init__(self, differences: Floats) -> None:
        self._gain, self._loss = _weighted_mean_cdf(differences), _weighted_mean_cdf(-differences)

    @property
    def p_value(self) -> float:
        return min(1.0, 2 * float(self._gain(0.0)), 2 * float(self._loss(0.0)))

    def interval(self, alpha: float) -> tuple[float, float]:
        """It leaves out zero exactly when the p-value is under `alpha`."""
        return _quantile(self._gain, alpha / 2), -_quantile(self._loss, alpha / 2)


def _weighted_mean_cdf(values: Floats) -> BSpline:
    """Under flat Dirichlet weights, the mean of the values and -1 has a B-spline density on those knots."""
    size = len(values) + 1
    knots = np.concatenate([np.full(size, -2.0), np.sort(np.append(values, -1)), np.full(size, 2.0)])
    return BSpline(knots, np.repeat([0.0, 1.0], size), size - 1)


def _quantile(cdf: BSpline, share: float) -> float:
    if cdf(-1.0) >= share:
        return -1.0
    return float(brentq(lambda mean: float(cdf(mean)) - share, -1, 1.001, xtol=1e-10))
