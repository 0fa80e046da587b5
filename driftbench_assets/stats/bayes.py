"""The Savage-Dickey Bayes factor for an estimate with a t likelihood."""

import math

import numpy as np
from scipy import special

from driftbench_assets.stats.estimates import Estimate


def bayes_factor_01(estimate: Estimate, prior_sd: float) -> float:
    """Posterior over prior density at zero, under a Normal(0, prior_sd) prior. Above 1 favours no effect."""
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
