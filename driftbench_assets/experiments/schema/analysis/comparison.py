"""One field under one variant against the baseline, prompt by prompt."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from driftbench_assets.experiments.schema.units import NO_COPIES, Units
from driftbench_assets.llm.providers.local.exact import SAMPLED_PREFIXES
from driftbench_assets.stats.divergence import jensen_shannon, permutation_test
from driftbench_assets.stats.estimates import Floats, mean_estimate


@dataclass(frozen=True)
class Answers:
    """What one variant said about one field. Prompts without a valid answer are absent."""

    distributions: Mapping[str, Floats]
    votes: Mapping[str, Floats] | None
    """Samples by values; None in an exact run."""
    approximate: bool = False
    """An exact run had to sample what comes before the field."""

    def table(self, prompts: list[str]) -> Floats:
        return np.array([self.distributions[prompt] for prompt in prompts])


@dataclass(frozen=True)
class Comparison:
    prompts: list[str]
    js: Floats
    null: Floats
    p_value: float | None
    untestable: str | None = None
    """Why there is no p-value."""
    samples_wanted: int | None = None
    """Set when samples are so few that `js_excess` would understate a real difference."""
    noise_allowance: float = 0
    """The most that sampled prefixes are expected to add to `js` in an exact run."""
    units: Units = NO_COPIES

    @property
    def excess(self) -> Floats:
        """Of each unit, where `js` and `null` are of each prompt."""
        return self.units.means(self.prompts, self.js - self.null)


def compare(
    baseline: Answers,
    variant: Answers,
    temperature: float,
    equivalence: float,
    permutations: int,
    rng: np.random.Generator,
    units: Units = NO_COPIES,
) -> Comparison:
    prompts = sorted(baseline.distributions.keys() & variant.distributions.keys())
    if not prompts:
        return Comparison([], np.empty(0), np.empty(0), None, "No prompt has an answer under both schemas.")
    ours, theirs = baseline.table(prompts), variant.table(prompts)
    js = jensen_shannon(ours, theirs)
    by_unit, comparison = partial(units.means, prompts), partial(Comparison, prompts, js, units=units)
    if baseline.votes is None or variant.votes is None:
        # Exact distributions differ after any change of words, so the test is against the bound.
        approximate = baseline.approximate or variant.approximate
        allowance = _plug_in_bias(ours.shape[1], SAMPLED_PREFIXES) if approximate else 0
        if units.count(prompts) < 2:
            return comparison(0 * js, None, "An exact run needs at least 2 prompts for a test.")
        mean, bound = mean_estimate(by_unit(js)), equivalence + allowance
        p_value = mean.p_value("greater", bound) if mean.testable else float(mean.value <= bound)
        return comparison(0 * js, p_value, noise_allowance=allowance)
    first, second = [baseline.votes[p] for p in prompts], [variant.votes[p] for p in prompts]
    sizes = np.array([(len(a), len(b)) for a, b in zip(first, second, strict=True)])
    if sizes.max() < 2:
        reason = "One valid sample per prompt cannot tell an effect from noise. Set `samples` to 3 or more."
        return comparison(js, None, reason)
    test = permutation_test(first, second, permutations, rng, by_unit)
    values_seen = math.ceil(by_unit(np.count_nonzero(ours + theirs, axis=1)).mean())
    wanted = samples_to_rule_out(temperature, values_seen)
    too_few = np.median(by_unit(sizes.min(axis=1))) < wanted
    return comparison(test.null, test.p_value, samples_wanted=wanted if too_few else None)


def samples_to_rule_out(temperature: float, values_seen: int = 1) -> int:
    """Valid samples per prompt that `no_effect` takes."""
    return 2 if temperature == 0 else max(5, values_seen)


def _plug_in_bias(arity: int, samples: int) -> float:
    """The first-order bias of the divergence between two samples, and a quarter more for higher orders."""
    return 1.25 * (arity - 1) / (4 * samples * math.log(2))
