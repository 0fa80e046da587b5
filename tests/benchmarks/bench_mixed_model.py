"""Our REML fit against statsmodels' MixedLM, on the multiverse's 16 specifications, in CPU time."""

import argparse
import time
import warnings
from unittest.mock import patch

import numpy as np
from statsmodels.regression.mixed_linear_model import MixedLM

from driftbench_assets.experiments.erosion.margin import source_tests
from driftbench_assets.stats.mixed_model import FitError, fit_reml
from tests.experiments.erosion.margin.simulation import World, cohort_of

# By what their sessions differ in. Each has 12 sessions of 20 turns in two arms.
WORLDS = {
    "Nothing but noise": World(rho=0.3),
    "Level": World(rho=0.3, session_sd=0.01),
    "Level and slope": World(rho=0.3, session_sd=0.01, slope_sd=0.001),
}
REPORTED = [2, 3]  # `arm` and `turn:arm`


def problems(cohort):
    """The arguments of every fit that the multiverse makes."""
    with patch.object(source_tests, "fit_reml", wraps=fit_reml) as fit:
        source_tests.multiverse(cohort)
    return [call.args for call in fit.call_args_list]


def ours(fixed, random, outcome, clusters):
    fit = fit_reml(fixed, random, outcome, clusters)
    return [fit[i].value for i in REPORTED], [fit[i].std_error for i in REPORTED]


def theirs(fixed, random, outcome, clusters):
    fit = MixedLM(outcome, fixed, clusters, random).fit(reml=True)
    if not fit.converged or not np.isfinite(fit.bse_fe).all():
        raise FitError
    return fit.fe_params[REPORTED], fit.bse_fe[REPORTED]


def measured(fitter, cases):
    """Milliseconds a fit, then the estimates and their standard errors, with NaN for a failed fit."""
    found = np.full((2, len(cases), len(REPORTED)), np.nan)
    start = time.process_time()
    for index, case in enumerate(cases):
        try:
            found[:, index] = fitter(*case)
        except (FitError, np.linalg.LinAlgError):
            continue
    return (time.process_time() - start) / len(cases) * 1000, *found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=5, help="of each kind")
    cohorts = parser.parse_args().cohorts
    warnings.simplefilter("ignore")
    print("| Sessions differ in | Fits | ms a fit: ours, theirs | Failed: ours, theirs | Estimate | Error |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, world in WORLDS.items():
        cases = [case for seed in range(cohorts) for case in problems(cohort_of(world, seed))]
        our_ms, our_values, our_errors = measured(ours, cases)
        their_ms, their_values, their_errors = measured(theirs, cases)
        failed = ", ".join(str(np.isnan(values[:, 0]).sum()) for values in (our_values, their_values))
        estimate = np.nanmax(np.abs(their_values - our_values) / our_errors)
        error = np.nanmax(np.abs(their_errors / our_errors - 1))
        times = f"{our_ms:.0f}, {their_ms:.0f}"
        print(f"| {name} | {len(cases)} | {times} | {failed} | {estimate:.3f} | {error:.0%} |", flush=True)


if __name__ == "__main__":
    main()
