"""How often simulated searches of 30 wordings recommend one. Exits with 1 if a target is missed."""

import argparse
import asyncio
import sys

import numpy as np

from driftbench_assets.experiments.schema.analysis.verdicts import confirm
from driftbench_assets.experiments.schema.tuning.search import race
from tests.benchmarks.bench_schema_choices import ALPHA, BOUND, MOST_WRONG

NAMES = [f"w{number}" for number in range(1, 31)]
SHAPE = len(NAMES) + 1

# Each gives the chances of a right answer: wordings by prompts, the baseline first.
NO_GAINS = {
    "all prompts at 68%": lambda rng, prompts: np.full((SHAPE, prompts), 0.68),
    "each wording has its own hard prompts": lambda rng, prompts: rng.beta(0.34, 0.16, (SHAPE, prompts)),
    "deterministic answers": lambda rng, prompts: (rng.random((SHAPE, prompts)) < 0.68).astype(float),
}


def one_good_wording(rng, prompts):
    chances = np.full((SHAPE, prompts), 0.68)
    chances[rng.integers(1, SHAPE)] = 0.93
    return chances


async def recommends(rng, truth, prompts, samples):
    """The product's race and test, on its shares of the prompts."""
    racing, held_out = prompts // 3, prompts // 2
    chances = dict(zip(["baseline", *NAMES], truth(rng, racing + held_out), strict=True))
    answers = {name: rng.random(racing) < own[:racing] for name, own in chances.items()}

    async def accuracies(names, size):
        return [answers[name][:size].mean() for name in names]

    winner, _ = await race(NAMES, racing, accuracies)
    if winner is None:
        return False
    pair = tuple(rng.binomial(samples, chances[name][racing:]) / samples for name in ("baseline", winner))
    return confirm(pair, {("m", "f"): pair}, BOUND, ALPHA, earlier=0).recommended


def rate(truth, prompts, count, samples=5):
    rng = np.random.default_rng(0)

    async def studies():
        return [await recommends(rng, truth, prompts, samples) for _ in range(count)]

    return np.mean(asyncio.run(studies()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    count, worst = parser.parse_args().studies, 0
    cases = {f"No gain: {name}": truth for name, truth in NO_GAINS.items()}
    for name, truth in (cases | {"One wording of 30 gains 25 points": one_good_wording}).items():
        rates = [rate(truth, prompts, count) for prompts in (50, 200)]
        print(f"| {name} | {rates[0]:.1%} | {rates[1]:.1%} |")
        worst = max(worst, *rates) if name in cases else worst
    return int(worst > MOST_WRONG)


if __name__ == "__main__":
    sys.exit(main())
