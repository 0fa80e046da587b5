import numpy as np
import pytest
from scipy import optimize, stats
from scipy.spatial.distance import jensenshannon
from sklearn.metrics import mutual_info_score

from driftbench_assets.stats import divergence


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_measures_agree_with_other_libraries(rng):
    first, second = rng.dirichlet(np.ones(5), (2, 8))
    assert divergence.jensen_shannon(first, second) == pytest.approx(
        jensenshannon(first, second, 2, axis=1) ** 2
    )
    counts = np.array([[8, 2, 0], [3, 3, 4], [1, 0, 9]])
    expected = mutual_info_score(None, None, contingency=counts) / np.log(2)
    assert divergence.mutual_information(counts / 10) == pytest.approx(expected)


@pytest.mark.parametrize(("prompts", "samples", "arity"), [(30, 20, 4), (10, 5, 3)])
def test_the_detectable_divergence_is_found_four_times_in_five(rng, prompts, samples, arity):
    def tilted(by):
        weights = np.exp(by * np.linspace(-1, 1, arity))
        return weights / weights.sum()

    def votes(by):
        return np.eye(arity)[rng.choice(arity, (prompts, samples), p=tilted(by))]

    bits = divergence.detectable_divergence(prompts, samples, arity, 0.01)
    tilt = optimize.brentq(lambda by: divergence.jensen_shannon(tilted(0), tilted(by)) - bits, 0, 30)
    p_values = [divergence.permutation_test(votes(0), votes(tilt), 999, rng).p_value for _ in range(150)]
    assert np.mean(np.array(p_values) <= 0.01) == pytest.approx(0.8, abs=0.1)


def test_a_tie_is_not_a_flip():
    flips = divergence.mode_flips(np.array([[0.5, 0.5], [0.6, 0.4]]), np.array([[0.1, 0.9], [0.4, 0.6]]))
    assert flips.tolist() == [0, 1]


def test_permutations_agree_with_counting(rng):
    """Of the 20 ways to split 3 + 3 samples, 2 separate them and 18 give two thirds against one third."""
    ours, theirs = np.eye(2)[[0, 0, 0]], np.eye(2)[[1, 1, 1]]
    test = divergence.permutation_test([ours] * 2, [theirs] * 2, 50_000, rng)
    assert test.p_value == pytest.approx(0.1**2, abs=0.002)
    assert test.null == pytest.approx(0.1 + 0.9 * jensenshannon([2, 1], [1, 2], 2) ** 2, abs=0.005)
    assert divergence.permutation_test([ours], [ours], 99, rng).p_value == 1


@pytest.mark.parametrize("right", [0, 3, 19, 20])
def test_bounded_interval_is_clopper_pearson_for_zeros_and_ones(right, rng):
    expected = stats.binomtest(right, 20).proportion_ci()
    found = divergence.bounded_interval((np.arange(20) < right).astype(float), 0.05, rng)
    assert found == pytest.approx(tuple(expected), abs=0.02)


def test_bootstrap_interval_agrees_with_t(rng):
    values = stats.norm.ppf(np.linspace(0.05, 0.95, 8))
    found = divergence.bootstrap_interval(values.mean(), divergence.bootstrap_means(values, rng), 8, 0.05)
    assert found == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()), rel=0.1)
