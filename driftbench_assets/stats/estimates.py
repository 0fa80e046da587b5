"""Estimates with a t distribution: their tests, intervals, Bayes factors and ratios, and Holm's adjustment.

statsmodels' tests take raw samples. These also serve scaled slopes and regression coefficients.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

Floats = NDArray[np.float64]
Alternative = Literal["less", "greater", "two-sided"]
ROUNDING_NOISE = 1e-12
"""A spread below this is floating-point residue, not variation."""


@dataclass(frozen=True)
class Estimate:
    """What the data cannot give is NaN, and so is every test or interval that would need it."""

    value: float = math.nan
    std_error: float = math.nan
    df: float = math.nan
    """Infinite for a Wald z test."""
    n: int = 0
    """Independent units used, over all groups."""
    groups: int = 1
    unit_sd: float = math.nan
    """With m units in each group, the standard error would be unit_sd / sqrt(m)."""

    @property
    def testable(self) -> bool:
        return math.isfinite(self.value) and ROUNDING_NOISE < self.std_error < math.inf and self.df > 0

    def scaled(self, factor: float) -> "Estimate":
        size = abs(factor)
        return replace(
            self, value=self.value * factor, std_error=self.std_error * size, unit_sd=self.unit_sd * size
        )

    def interval(self, alpha: float = 0.05) -> tuple[float, float]:
        """Two-sided, at 1 - alpha."""
        if not self.testable:
            return math.nan, math.nan
        half_width = t_quantile(1 - alpha / 2, self.df) * self.std_error
        return self.value - half_width, self.value + half_width

    def p_value(self, alternative: Alternative = "two-sided", null: float = 0.0) -> float:
        if not self.testable:
            return math.nan
        t = (self.value - null) / self.std_error
        if alternative == "two-sided":
            return 2 * float(special.stdtr(self.df, -abs(t)))
        return float(special.stdtr(self.df, t if alternative == "less" else -t))


def t_quantile(probability: float, df: float) -> float:
    return float(special.stdtrit(df, probability))


def mean_estimate(values: ArrayLike) -> Estimate:
    """One-sample t, ignoring NaN. Given differences, it is the paired test."""
    sample = np.asarray(values, dtype=np.float64)
    sample = sample[np.isfinite(sample)]
    n = len(sample)
    if n < 2:
        return Estimate(float(sample[0]) if n else math.nan, n=n)
    sd = float(sample.std(ddof=1))
    return Estimate(float(sample.mean()), sd / math.sqrt(n), n - 1, n, 1, sd)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """First minus second, for independent estimates. Given two means, it is Welch's test."""
    a, b = first.std_error**2, second.std_error**2
    df = (a + b) ** 2 / (a**2 / first.df + b**2 / second.df) if a + b > ROUNDING_NOISE**2 else math.nan
    return Estimate(
        first.value - second.value,
        math.sqrt(a + b),
        df,
        first.n + second.n,
        first.groups + second.groups,
        math.hypot(first.unit_sd, second.unit_sd),
    )


def tost(estimate: Estimate, bound: float) -> float:
    """The p-value of two one-sided tests. Below alpha, the effect lies within plus or minus `bound`."""
    return max(estimate.p_value("greater", -bound), estimate.p_value("less", bound))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjusted p-values, in the order given."""
    # statsmodels' version runs the garbage collector on every call, which takes 50 ms or more.
    adjusted = [1.0] * len(p_values)
    floor = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=lambda i: p_values[i])):
        floor = max(floor, min(1.0, (len(p_values) - rank) * float(p_values[index])))
        adjusted[index] = floor
    return adjusted


def bayes_factor_01(estimate: Estimate, prior_sd: float) -> float:
    """Savage-Dickey's ratio, under a Normal(0, prior_sd) prior. Above 1 favours no effect."""
    if not estimate.testable:
        return math.nan
    # A t density is a normal one averaged over a gamma-distributed precision, and the normal case is
    # closed form. The grid of log precisions is dense near zero, where a large df concentrates it.
    steps = np.linspace(-1, 0.8, 4001) * 12
    log_precision = np.sinh(steps) * 1e-3
    log_weight = estimate.df / 2 * (log_precision - np.exp(log_precision)) + np.log(np.cosh(steps))
    noise = estimate.std_error**2 * np.exp(-log_precision)

    def log_evidence(prior_variance: float) -> float:
        variance = noise + prior_variance
        return float(special.logsumexp(log_weight - (np.log(variance) + estimate.value**2 / variance) / 2))

    return math.exp(log_evidence(0) - log_evidence(prior_sd**2))


def fieller(top: float, bottom: float, covariance: Floats, df: float, alpha: float) -> tuple[float, float]:
    """Fieller's interval: the ratios r for which top − r × bottom is not significantly different from zero.

    NaN if the denominator is not clearly different from zero, since they are then unbounded.
    """
    (top_variance, shared), (_, bottom_variance) = covariance * t_quantile(1 - alpha / 2, df) ** 2
    a, b, c = bottom**2 - bottom_variance, top * bottom - shared, top**2 - top_variance
    if not a > 0:
        return math.nan, math.nan
    reach = math.sqrt(max(b**2 - a * c, 0))
    return (b - reach) / a, (b + reach) / a
