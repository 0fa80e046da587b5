"""A score's mean in one arm: over all replies, and at each time."""

import math
from collections.abc import Iterator

import numpy as np

from driftbench_assets.experiments.erosion.verdicts.deciding import Row
from driftbench_assets.experiments.erosion.verdicts.replies import Replies
from driftbench_assets.experiments.erosion.verdicts.summaries import RESIDUE
from driftbench_assets.stats.estimates import Estimate, Floats, t_quantile
from driftbench_assets.stats.prediction_powered import trust
from driftbench_assets.stats.proportions import Share, clustered_share, wilson


def _clustered(sums: Floats, counts: Floats) -> Estimate:
    n, total = len(sums), float(counts.sum())
    mean = float(sums.sum()) / total
    squares = float(((sums - mean * counts) ** 2).sum())
    return Estimate(mean, math.sqrt(squares * n / (n - 1)) / total if n > 1 else math.nan, n - 1, n)


def _corrected_share(mean: Estimate, labels: float, trusted: float, alpha: float) -> Share:
    """Wilson's interval at the effective size, which the labels limit: they may have missed errors."""
    share = min(max(mean.value, 0.0), 1.0)
    if not labels or mean.n < 2:
        return Share(share, 0.0, 1.0)
    if not (mean.testable and RESIDUE < share < 1 - RESIDUE):
        return wilson(share, min(mean.n, labels), alpha)
    error = mean.std_error * t_quantile(1 - alpha / 2, mean.df) / t_quantile(1 - alpha / 2, math.inf)
    return wilson(share, min(share * (1 - share) / error**2, labels / (1 - trusted)), alpha)


def mean_of(replies: Replies, is_share: bool, alpha: float, all_labels: int) -> Row | None:
    """`all_labels` is the number that corrected the arm, of which these replies may have only some."""
    unit = np.unique(replies.unit, return_inverse=True)[1]
    sums, counts = (np.bincount(unit, each).astype(np.float64) for each in (replies.value, replies.applies))
    if (total := float(counts.sum())) <= RESIDUE:
        return None
    mean, row = _clustered(sums, counts), {}
    if replies.correction:
        applicable = replies.labels * min(total / len(unit), 1)
        found = _corrected_share(mean, applicable, trust(all_labels), alpha)
        # For these very replies, the only uncertainty is which of them were labelled.
        error = math.sqrt(replies.correction.noise * len(unit)) / total
        own = _corrected_share(
            Estimate(mean.value, error, math.inf, len(unit)), applicable, trust(all_labels), alpha
        )
        row = {"people_low": own.low, "people_high": own.high}
    elif is_share:
        found = clustered_share(sums, counts, alpha)
    else:
        found = Share(mean.value, *mean.interval(alpha))
    row |= {"mean": found.value, "ci_low": found.low, "ci_high": found.high}
    return row | {"replies": max(round(total), 1), "n": len(sums)}


def means(replies: Replies, is_share: bool, alpha: float) -> Iterator[Row]:
    order, labels = np.argsort(replies.time, kind="stable"), replies.labels
    times, starts = np.unique(replies.time[order], return_index=True)
    for turn, chosen in [(None, order), *zip(map(int, times), np.split(order, starts)[1:], strict=True)]:
        if row := mean_of(replies.where(chosen), is_share, alpha, labels):
            yield row | {"turn": turn}
