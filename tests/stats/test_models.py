import warnings
from itertools import combinations

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import signal, stats

from driftbench_assets.stats.mixed_model import fit_reml
from driftbench_assets.stats.regression import clustered_fisher_z, clustered_least_squares, mediate
from driftbench_assets.stats.series import lag_one_correlation, mann_kendall
from tests.experiments.erosion.margin.simulation import series_of

pytestmark = pytest.mark.filterwarnings("error")


def autoregressive(rho, series, length=20):
    return signal.lfilter([1], [1, -rho], np.random.default_rng(1).normal(size=(series, length + 30)))[:, 30:]


@pytest.mark.parametrize("length", [20, 150])
def test_the_corrected_mann_kendall_matches_its_closed_form(length):
    values, rho = np.round(autoregressive(0.5, 1, length)[0], 1), 0.4
    n = len(values)
    score = sum(np.sign(later - earlier) for earlier, later in combinations(values, 2))
    # SciPy's z has the tie correction and none for continuity, so it gives the plain variance.
    plain_sd = score / stats.norm.ppf(stats.kendalltau(range(n), values, alternative="less").pvalue)
    inflation = 1 + 2 * (rho ** (n + 1) - n * rho**2 + (n - 1) * rho) / (n * (rho - 1) ** 2)
    expected = stats.norm.cdf((score - np.sign(score)) / plain_sd / inflation**0.5)
    assert len(set(values)) < n
    assert mann_kendall(values, rho)[1] == pytest.approx(expected)


def test_the_correction_restores_mann_kendalls_error_rate():
    series = autoregressive(0.5, 1500)
    rho = lag_one_correlation(series_of(series + 0.3 * np.arange(20)), np.arange(1.0, 21))
    assert rho == pytest.approx(0.5, abs=0.05)
    plain, corrected = (np.mean([mann_kendall(s, r)[1] < 0.05 for s in series]) for r in (0, rho))
    assert corrected < 0.065 < 0.1 < plain


def clustered_data():
    rng = np.random.default_rng(2)
    clusters, time = np.repeat(np.arange(10), 8), np.tile(np.arange(8.0), 10)
    outcome = rng.normal(0, 2, 10)[clusters] + rng.normal(0.5, 0.6, 10)[clusters] * time + rng.normal(size=80)
    kept = rng.permutation(80)[:70]
    return np.column_stack([np.ones(80), time, clusters % 2])[kept], outcome[kept], clusters[kept]


@pytest.mark.parametrize("random_terms", [1, 2])
def test_reml_matches_statsmodels(random_terms):
    design, outcome, clusters = clustered_data()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = sm.MixedLM(outcome, design, clusters, design[:, :random_terms]).fit(reml=True)
    fit = fit_reml(design, design[:, :random_terms], outcome, clusters)
    assert [term.value for term in fit] == pytest.approx(expected.fe_params, rel=1e-3)
    # statsmodels inverts the Hessian of all parameters; lme4 holds the variances fixed, as we do.
    assert fit[1].std_error == pytest.approx(expected.bse_fe[1], rel=1e-2)


def test_reml_with_no_cluster_variance_is_least_squares():
    design, outcome, clusters = clustered_data()
    noise = sm.OLS(outcome, np.column_stack([design, np.eye(10)[clusters][:, 2:]])).fit().resid
    expected = sm.OLS(noise + design[:, 1], design).fit()
    fit = fit_reml(design, design[:, :1], noise + design[:, 1], clusters)
    assert [term.std_error for term in fit] == pytest.approx(expected.bse, rel=1e-4)


def test_clustered_errors_match_refitting_without_each_cluster():
    design, outcome, clusters = clustered_data()
    rests = [clusters != cluster for cluster in range(10)]
    fit = clustered_least_squares(design, outcome, clusters)
    slopes = np.array([np.linalg.lstsq(design[rest], outcome[rest])[0][1] for rest in rests])
    assert fit[1].std_error == pytest.approx(np.sqrt(0.9 * ((slopes - fit[1].value) ** 2).sum()))
    z = clustered_fisher_z(design[:, 1], outcome, clusters)
    left_out = np.arctanh([stats.pearsonr(design[rest, 1], outcome[rest])[0] for rest in rests])
    assert np.tanh(z.value) == pytest.approx(stats.pearsonr(design[:, 1], outcome)[0])
    assert z.std_error == pytest.approx(3 * left_out.std())


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_clustered_errors_do_not_depend_on_a_columns_unit(unit):
    design, outcome, clusters = clustered_data()
    expected = clustered_least_squares(design, outcome, clusters)[1]
    found = clustered_least_squares(design * [1, unit, 1], outcome, clusters)[1].scaled(unit)
    assert (found.value, found.std_error) == pytest.approx((expected.value, expected.std_error))


@pytest.mark.parametrize("rows", [0, 70])
def test_a_coefficient_that_rests_on_one_cluster_is_not_estimated(rows):
    design, outcome, clusters = clustered_data()
    design[:, 2] = clusters == 3
    fit = clustered_least_squares(design[:rows], outcome[:rows], clusters[:rows])
    assert np.isnan([term.value for term in fit]).tolist() == [True] * 3


def test_mediation_matches_two_regressions_and_sobels_error():
    rng = np.random.default_rng(3)
    treated = np.repeat([1.0, 0.0], 150)
    mediator = 0.8 * treated + rng.normal(size=300)
    outcome = 0.5 * mediator + 0.2 * treated + rng.normal(size=300)
    first = sm.OLS(mediator, sm.add_constant(treated)).fit()
    second = sm.OLS(outcome, sm.add_constant(np.column_stack([treated, mediator]))).fit()
    a, (_, direct, b) = first.params[1], second.params
    paths = mediate(*np.split(np.column_stack([mediator, outcome]), 2), paired=False, rng=rng)
    assert [path.value for path in paths.values()] == pytest.approx([a, b, a * b, direct, direct + a * b])
    assert paths["indirect"].std_error == pytest.approx(
        np.hypot(a * second.bse[2], b * first.bse[1]), rel=0.1
    )


@pytest.mark.parametrize("paired", [False, True])
def test_mediation_is_calibrated_when_the_mediator_does_nothing(paired):
    rng = np.random.default_rng(4)
    studies = rng.normal(size=(400, 2, 6, 2)) + np.array([5, 0])[:, None, None]
    p_values = [mediate(*study, paired, rng, draws=200)["indirect"].p_value() for study in studies]
    assert np.mean(np.array(p_values) < 0.05) < 0.065
