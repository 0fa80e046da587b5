"""Information measures in bits, their noise floor, and intervals that resample prompts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from driftbench_assets.stats.estimates import Floats

# 2,000 resamples, drawn in batches to limit memory.
_BATCHES, _BATCH_SIZE = 20, 100
_SHUFFLES_PER_TEST = 100_000
_FEWEST_SHUFFLES = 250
_TIE = 1e-9
# Without it, simulations at 5 to 20 samples found the effect in only 67% to 79% of studies, not 80%.
_FEW_SAMPLES_ALLOWANCE = 1.15


def mutual_information(groups: Floats) -> Floats:
    """Between equally likely groups, on the last axis but one, and their values, on the last."""
    nats = (special.entr(groups.mean(axis=-2)) - special.entr(groups).mean(axis=-2)).sum(axis=-1)
    bits: Floats = np.maximum(nats / math.log(2), 0)
    return bits


def jensen_shannon(first: Floats, second: Floats) -> Floats:
    """The divergence, from 0 to 1, along the last axis. SciPy's function returns its square root."""
    return np.minimum(mutual_information(np.stack(np.broadcast_arrays(first, second), axis=-2)), 1)


def mode_flips(first: Floats, second: Floats) -> Floats:
    """1 where the two share no most likely value, so that a tie is not a flip."""
    modes = [table >= table.max(axis=-1, keepdims=True) - _TIE for table in (first, second)]
    return np.asarray(~(modes[0] & modes[1]).any(axis=-1), dtype=np.float64)


@dataclass(frozen=True)
class PermutationTest:
    null: Floats
    """Each prompt's mean divergence when its samples are shuffled between the two groups."""
    p_value: float


def permutation_test(
    first: Sequence[Floats],
    second: Sequence[Floats],
    permutations: int,
    rng: np.random.Generator,
    by_unit: Callable[[Floats], Floats] = lambda pools: pools,
) -> PermutationTest:
    """Tests the mean divergence over prompts. Each prompt has a table of samples by values in each group.

    Prompts are shuffled independently, so each gets a pool of shuffles, and a permutation of the whole
    study takes one from every pool. The observed split is in the pool too, which keeps the test valid.
    `by_unit` averages the rows of prompts that count as one, which are then shuffled alike.
    """
    prompts = len(first)
    shuffles = min(permutations, max(_FEWEST_SHUFFLES, _SHUFFLES_PER_TEST // prompts))

    @lru_cache(maxsize=64)
    def splits(size: int, total: int) -> Floats:
        observed = (np.arange(total) < size).astype(np.float64)
        return np.vstack([observed, rng.permuted(np.tile(observed, (shuffles, 1)), axis=1)])

    pools = np.empty((prompts, shuffles + 1))
    for prompt, (ours, theirs) in enumerate(zip(first, second, strict=True)):
        pooled = np.vstack([ours, theirs])
        pooled = pooled[:, pooled.any(axis=0)]
        chosen = splits(len(ours), len(pooled)) @ pooled
        rest = np.maximum(pooled.sum(axis=0) - chosen, 0)
        pools[prompt] = jensen_shannon(chosen / len(ours), rest / len(theirs))
    totals, units = np.zeros(permutations), by_unit(pools)
    for pool in units:
        totals += pool[rng.integers(len(pool), size=permutations)]
    as_large = int(np.count_nonzero(totals >= units[:, 0].sum() - _TIE))
    return PermutationTest(pools[:, 1:].mean(axis=1), (as_large + 1) / (permutations + 1))


def detectable_divergence(prompts: int, samples: int, arity: int, alpha: float, power: float = 0.8) -> float:
    """The mean divergence that `permutation_test` finds with about that power.

    The summed divergence is a G statistic in other units, and so is nearly noncentral chi-squared.
    """
    df = prompts * (arity - 1)
    shift = special.chndtrinc(special.chdtri(df, alpha), df, 1 - power)
    return float(_FEW_SAMPLES_ALLOWANCE * shift / (4 * samples * prompts * math.log(2)))


def bootstrap_means(values: Floats, rng: np.random.Generator) -> Floats:
    """Means over the first axis, one per resample of it."""
    picks = (rng.integers(len(values), size=(_BATCH_SIZE, len(values))) for _ in range(_BATCHES))
    return np.concatenate([values.take(batch, axis=0).mean(axis=1) for batch in picks])


def bootstrap_interval(estimate: float, resampled: Floats, prompts: int, alpha: float) -> tuple[float, float]:
    """Percentile limits, widened as t widens z: the plain ones are too narrow for few prompts."""
    level = 1 - alpha / 2
    widening = special.stdtrit(prompts - 1, level) / special.ndtri(level) * math.sqrt(prompts / (prompts - 1))
    low, high = (np.quantile(resampled, [1 - level, level]) - estimate) * widening
    return estimate + min(float(low), 0), estimate + max(float(high), 0)


def bounded_interval(
    values: Floats, alpha: float, rng: np.random.Generator, lowest: float = 0, highest: float = 1
) -> tuple[float, float]:
    """For the mean of bounded values: a Bayesian bootstrap with one more prompt at the worst value.

    This is Gaffke's interval, which is Clopper-Pearson's when every value is 0 or 1. An ordinary bootstrap
    would claim certainty whenever all prompts happen to agree.
    """
    extended = np.column_stack([np.append(worst, values) for worst in (lowest, highest)])
    weights = (rng.dirichlet(np.ones(len(extended)), _BATCH_SIZE) for _ in range(_BATCHES))
    lows, highs = np.vstack([batch @ extended for batch in weights]).T
    low, high = float(np.quantile(lows, alpha / 2)), float(np.quantile(highs, 1 - alpha / 2))
    mean = float(values.mean())
    return max(min(low, mean), lowest), min(max(high, mean), highest)
