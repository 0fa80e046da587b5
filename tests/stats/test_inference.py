import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats
from statsmodels.stats import multitest, proportion, weightstats

from driftbench_assets.stats import power
from driftbench_assets.stats.estimates import Estimate, bayes_factor_01, difference, holm, mean_estimate, tost
from driftbench_assets.stats.power import hedges_g
from driftbench_assets.stats.proportions import clustered_share, share_difference, wilson

pytestmark = pytest.mark.filterwarnings("error")

R = json.loads((Path(__file__).parents[1] / "reference" / "expected.json").read_text())
X, Y = np.random.default_rng(1).normal([[0.3], [0]], [[1], [2]], (2, 9))


def welch(first, second):
    return difference(mean_estimate(first), mean_estimate(second))


def test_importing_the_package_loads_no_slow_library():
    modules = [path.stem for path in Path(power.__file__).parent.glob("[a-z]*.py")]
    code = f"from driftbench_assets.stats import {', '.join(modules)}; import sys; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "driftbench_assets.stats.power" in loaded
    assert not loaded & {"statsmodels", "pandas", "scipy.stats"}


def test_holm_matches_statsmodels():
    p_values = [0.04, 0.001, 1.0, 0.04, 0.3, 0.011]
    assert holm(p_values) == pytest.approx(multitest.multipletests(p_values, method="holm")[1])


@pytest.mark.parametrize(("effect", "n", "groups"), [(12, 12, 1), (40, 3, 2)])
def test_an_effect_too_large_to_miss_has_full_power(effect, n, groups):
    assert power.t_test_power(effect, n, groups=groups) == pytest.approx(1)


def test_holm_and_power_match_r():
    assert holm(R["holm"]["p"]) == pytest.approx(R["holm"]["adjusted"])
    expected = R["power_one_sided"]
    assert power.t_test_power(0.9, 3) == pytest.approx(expected["n3_g0.9"], rel=1e-4)
    assert power.t_test_power(0.9, 12) == pytest.approx(expected["n12_g0.9"], rel=1e-4)
    assert power.minimum_detectable_effect(3) == pytest.approx(expected["mde_n3_power0.8"], rel=1e-4)


@pytest.mark.parametrize("effect", [0.01, 0.5, 2, 500])
@pytest.mark.parametrize("groups", [1, 2])
def test_the_sessions_needed_are_the_fewest_that_reach_the_power(effect, groups):
    n = power.sessions_for_effect(effect, groups=groups)
    assert power.t_test_power(effect, n, groups=groups) >= 0.8
    assert n == 2 or power.t_test_power(effect, n - 1, groups=groups) < 0.8


def test_the_sessions_for_equivalence_give_that_power():
    n = power.sessions_for_equivalence(0.6)
    studies = np.random.default_rng(2).normal(size=(1500, 2, n))
    assert np.mean([tost(welch(*study), 0.6) < 0.05 for study in studies]) == pytest.approx(0.8, abs=0.035)


@pytest.mark.parametrize("alternative", ["less", "greater", "two-sided"])
def test_t_tests_match_scipy(alternative):
    expected = stats.ttest_ind(X, Y[:6], equal_var=False, alternative=alternative)
    assert welch(X, [*Y[:6], math.nan]).p_value(alternative) == pytest.approx(expected.pvalue)
    assert mean_estimate(X - Y).interval(0.1) == pytest.approx(stats.ttest_rel(X, Y).confidence_interval(0.9))


def test_rounding_noise_is_not_variation():
    assert math.isnan(mean_estimate([0.1 + 0.2, 0.3, 0.3]).p_value())


@pytest.mark.parametrize("bound", [0.2, 3])
def test_tost_matches_statsmodels(bound):
    unpaired = weightstats.ttost_ind(X, Y[:6], -bound, bound, usevar="unequal")[0]
    assert tost(welch(X, Y[:6]), bound) == pytest.approx(unpaired)
    assert tost(mean_estimate(X - Y), bound) == pytest.approx(
        weightstats.ttost_paired(X, Y, -bound, bound)[0]
    )


@pytest.mark.parametrize("df", [1, 2.7, 22, 5000])
@pytest.mark.parametrize("value", [0.0, 0.004, 0.03])
def test_the_bayes_factor_is_the_savage_dickey_ratio(df, value):
    def unnormalized_posterior(effect):
        return stats.t.pdf(value, df, effect, 0.005) * stats.norm.pdf(effect, 0, 0.02)

    grid = np.linspace(-0.2, 0.2, 20001)
    posterior_at_zero = unnormalized_posterior(0) / integrate.simpson(unnormalized_posterior(grid), x=grid)
    expected = posterior_at_zero / stats.norm.pdf(0, 0, 0.02)
    assert bayes_factor_01(Estimate(value, 0.005, df), 0.02) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("paired", [False, True])
def test_the_interval_of_g_covers(paired):
    rng = np.random.default_rng(3)
    shared = rng.normal(0, 0.8, (600, 1 if paired else 2, 12))
    studies = shared + rng.normal([[0.9], [0]], 0.6, (600, 2, 12))
    ends = np.array([hedges_g(*study, 0.05, paired)[1:] for study in studies])
    assert 0.925 < np.mean((ends[:, 0] < 0.9) & (ends[:, 1] > 0.9)) < 0.975


@pytest.mark.parametrize("gap", [-1e6, 100, 1e6])
def test_a_huge_g_still_has_an_interval(gap):
    g, low, high = hedges_g(X + gap, Y, 0.05, paired=False)
    assert low < g < high
    assert 0.5 < abs((high - low) / g) < 0.9


def test_wilson_and_newcombe_match_statsmodels():
    share = wilson(9 / 12, 12, 0.05)
    assert (share.low, share.high) == pytest.approx(proportion.proportion_confint(9, 12, method="wilson"))
    gap = share_difference(share, wilson(2 / 7, 7, 0.05))
    expected = proportion.confint_proportions_2indep(9, 12, 2, 7, method="newcomb")
    assert (gap.low, gap.high) == pytest.approx(expected)


@pytest.mark.parametrize("clusters", [3, 12])
def test_a_clustered_share_covers_when_sessions_differ(clusters):
    rng = np.random.default_rng(4)
    counts = rng.binomial(20, rng.beta(1.6, 0.4, (1000, clusters)))
    shares = [clustered_share(row, np.full(clusters, 20), 0.05) for row in counts]
    assert np.mean([share.low <= 0.8 <= share.high for share in shares]) > 0.93
