"""Shares of yes-or-no outcomes that come in clusters."""

import math
from dataclasses import dataclass

from driftbench_assets.stats.estimates import Floats, t_quantile


@dataclass(frozen=True)
class Share:
    value: float
    low: float
    high: float


def wilson(share: float, n: float, alpha: float) -> Share:
    from statsmodels.stats.proportion import proportion_confint

    low, high = proportion_confint(share * n, n, alpha, method="wilson")
    return Share(share, min(share, float(low)), max(share, float(high)))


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
