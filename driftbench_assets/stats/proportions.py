"""Shares of yes-or-no outcomes that come in clusters, and their correction by a sample of true values."""

import math
from dataclasses import dataclass

import numpy as np

from driftbench_assets.stats.estimates import ROUNDING_NOISE, Estimate, Floats, t_quantile


@dataclass(frozen=True)
class Share:
    value: float
    low: float
    high: float


def wilson(share: float, n: float, alpha: float) -> Share:
    # statsmodels' gives the same, but loading it would double the time of a small study.
    z_term = t_quantile(1 - alpha / 2, math.inf) ** 2 / n
    centre = (share + z_term / 2) / (1 + z_term)
    half = math.sqrt(z_term * share * (1 - share) + z_term**2 / 4) / (1 + z_term)
    return Share(share, min(share, max(centre - half, 0.0)), max(share, min(centre + half, 1.0)))


def clustered_share(successes: Floats, trials: Floats, alpha: float) -> Share:
    """Wilson's interval at the effective sample size (Korn and Graubard), given each cluster's counts.

    The size lies between the numbers of clusters and of trials. If all outcomes are alike, nothing shows
    how far a cluster's trials are independent, so each cluster counts once.
    """
    clusters, total = len(trials), float(trials.sum())
    share = float(successes.sum()) / total
    if clusters < 2 or share in (0, 1):
        return wilson(share, clusters, alpha)
    variance = float(((successes - share * trials) ** 2).sum()) / total**2 * clusters / (clusters - 1)
    size = min(total, share * (1 - share) / variance) if variance else total
    size *= (t_quantile(1 - alpha / 2, math.inf) / t_quantile(1 - alpha / 2, clusters - 1)) ** 2
    return wilson(share, max(size, clusters), alpha)


def share_difference(first: Share, second: Share) -> Share:
    """Newcombe's interval for first minus second, from their own intervals. statsmodels' takes counts."""
    value = first.value - second.value
    below = math.hypot(first.value - first.low, second.high - second.value)
    above = math.hypot(first.high - first.value, second.value - second.low)
    return Share(value, value - below, value + above)


def bounded_mean(mean: Estimate, floor: float, alpha: float) -> Share:
    """Wilson's score interval, extended from scores of 0 or 1 to scores between `floor` and 1.

    Each end asks what share of units could lie at that extreme without the sample showing it. So a
    sample with no failures has a wide interval, and a stray failure does not make it narrow, as it
    would where the width came from the observed spread alone.
    """
    z_term = t_quantile(1 - alpha / 2, math.inf) ** 2 / mean.n
    spread = (t_quantile(1 - alpha / 2, mean.df) * mean.std_error) ** 2

    def reach(room: float) -> float:
        """The positive root of x^2 = spread (1 - x / room) + z_term x (room - x)."""
        if room <= 0:
            return 0.0
        linear = z_term * room - spread / room
        return min(room, (linear + math.sqrt(linear**2 + 4 * (1 + z_term) * spread)) / (2 * (1 + z_term)))

    return Share(mean.value, mean.value - reach(mean.value - floor), mean.value + reach(1 - mean.value))


HALF_TRUST = 100
"""With this many true values, the predictions get half of their fitted weight."""


def trust(labels: int) -> float:
    """Few true values can miss all of the predictions' errors, so the predictions count for less."""
    return labels / (labels + HALF_TRUST)


def corrected(predicted: Floats, true: Floats, probability: Floats) -> tuple[Floats, Floats]:
    """A value per item whose sums estimate those of the true values, and the drawn items' residuals.

    This is prediction-powered inference (Angelopoulos et al.).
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
