"""Cheap predictions of every item, corrected by true values for a random sample (Angelopoulos et al.)."""

import numpy as np

from driftbench_assets.stats.estimates import ROUNDING_NOISE, Floats

HALF_TRUST = 100
"""With this many true values, the predictions get half of their fitted weight."""


def trust(labels: int) -> float:
    """Few true values can miss all of the predictions' errors, so the predictions count for less."""
    return labels / (labels + HALF_TRUST)


def corrected(predicted: Floats, true: Floats, probability: Floats) -> tuple[Floats, Floats]:
    """A value per item whose sums estimate those of the true values, and the drawn items' residuals.

    `true` is NaN for an item that was not drawn, and `probability` is a drawn item's chance of that.
    """
    drawn = np.isfinite(true)
    weights = 1 / probability[drawn]
    weights /= weights.sum()
    centred = predicted - weights @ predicted[drawn]
    mean, spread = weights @ true[drawn], weights @ centred[drawn] ** 2
    slope = weights @ (centred[drawn] * true[drawn]) / spread if spread > ROUNDING_NOISE else 0.0
    values: Floats = mean + min(max(slope, 0.0), 1.0) * trust(len(weights)) * centred
    residuals = true[drawn] - values[drawn]
    values[drawn] += residuals * weights * len(values)
    return values, residuals
