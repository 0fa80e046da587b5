"""Fieller's interval for a ratio of two correlated estimates."""

import math

from driftbench_assets.stats.estimates import Floats, t_quantile


def fieller(top: float, bottom: float, covariance: Floats, df: float, alpha: float) -> tuple[float, float]:
    """The ratios r for which top − r × bottom is not significantly different from zero.

    NaN if the denominator is not clearly different from zero, since they are then unbounded.
    """
    (top_variance, shared), (_, bottom_variance) = covariance * t_quantile(1 - alpha / 2, df) ** 2
    a, b, c = bottom**2 - bottom_variance, top * bottom - shared, top**2 - top_variance
    if not a > 0:
        return math.nan, math.nan
    reach = math.sqrt(max(b**2 - a * c, 0))
    return (b - reach) / a, (b + reach) / a
