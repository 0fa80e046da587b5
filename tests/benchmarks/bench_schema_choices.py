"""How often simulated studies recommend a wording. Exits with 1 if a target is missed."""

import argparse
import sys

import numpy as np

from driftbench_assets.experiments.schema.analysis.verdicts import choose

ALPHA = BOUND = 0.05
LEAST_POWER, MOST_WRONG = 0.95, 0.065


def flat(*accuracies):
    return lambda rng, prompts: np.repeat(np.array(accuracies)[:, None], prompts, axis=1)


def spread(rng, prompts):
    """Nearly every prompt is easy or hard, and each wording has its own hard ones."""
    return rng.beta(0.34, 0.16, (6, prompts))


def fixed(rng, prompts):
    return (rng.random((6, prompts)) < 0.68).astype(float)


def rare_ruin(rng, prompts):
    """Each variant lifts most prompts from 90% to 100%, and ruins a tenth."""
    return np.vstack([np.full(prompts, 0.9), rng.random((5, prompts)) < 0.9])


# Each has the chances of a right answer (wordings by prompts, the baseline first), prompts, and samples.
GAINS = {
    "68% to 93%, the only variant": (flat(0.68, 0.93), 50, 5),
    "68% to 93%, one of 5 variants": (flat(0.68, 0.93, 0.68, 0.68, 0.68, 0.68), 50, 5),
}
NO_GAINS = {
    "all prompts at 68%": (flat(*[0.68] * 6), 50, 5),
    "prompts differ widely": (spread, 50, 5),
    "few prompts": (spread, 8, 5),
    "deterministic answers": (fixed, 50, 1),
    "most prompts gain, a tenth are ruined": (rare_ruin, 30, 20),
    "exact run, prompts differ widely": (spread, 50, None),
}
AT_THE_BOUND = (flat(0.93, 0.93 - BOUND), 300, 5)


def studies(case, count, seed=0):
    truth, prompts, samples = case
    rng = np.random.default_rng(seed)
    for _ in range(count):
        chances = truth(rng, prompts)
        baseline, *others = rng.binomial(samples, chances) / samples if samples else chances
        scores = {"baseline": baseline} | {f"v{i}": score for i, score in enumerate(others, 1)}
        yield choose({"field": scores}, BOUND, ALPHA)


def power(case, count):
    return np.mean([rows[0].recommended for rows in studies(case, count)])


def false_recommendations(case, count):
    return np.mean([any(row.recommended for row in rows) for rows in studies(case, count)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    count, missed = parser.parse_args().studies, False
    for name, case in GAINS.items():
        print(f"| {name} | {case[1]} × {case[2]} | {(rate := power(case, count)):.1%} |")
        missed |= rate < LEAST_POWER
    for name, case in NO_GAINS.items():
        rate = false_recommendations(case, count)
        print(f"| No gain: {name} | {case[1]} × {case[2] or 'exact'} | {rate:.1%} |")
        missed |= rate > MOST_WRONG
    rate = np.mean([rows[0].verdict == "same" for rows in studies(AT_THE_BOUND, count)])
    print(f"`same` with a true loss at the bound: {rate:.1%}")
    return int(missed or rate > MOST_WRONG)


if __name__ == "__main__":
    sys.exit(main())
