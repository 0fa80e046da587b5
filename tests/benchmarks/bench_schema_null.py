"""Calibration of the schema experiment on simulated studies. Exits with 1 if a target is missed."""

import argparse
import sys
import time
from dataclasses import replace

import numpy as np

from driftbench_assets.experiments.schema.analysis.cohort import permutations_for
from driftbench_assets.experiments.schema.analysis.comparison import FieldAnswers, compare_answers
from driftbench_assets.experiments.schema.analysis.estimates import Estimator
from driftbench_assets.experiments.schema.analysis.verdicts import judge_change
from driftbench_assets.stats.divergence import jensen_shannon
from driftbench_assets.stats.estimates import holm
from tests.support.schema_studies import analyse, draw, schema_spec

ALPHA = 0.05
SPEC = schema_spec()


def sampled(rng, truth, samples):
    votes = np.eye(truth.shape[1])[draw(rng, truth, samples)]
    by_prompt = {str(prompt): table for prompt, table in enumerate(votes)}
    return FieldAnswers({prompt: table.mean(axis=0) for prompt, table in by_prompt.items()}, by_prompt)


def exact(truth):
    return FieldAnswers({str(prompt): row for prompt, row in enumerate(truth)}, None)


def verdicts(rng, pairs):
    """The product's verdicts on a family of comparisons, without the other metrics."""
    permutations = permutations_for(len(pairs), ALPHA)
    comparisons = [compare_answers(*pair, 1.0, SPEC.equivalence, permutations, rng) for pair in pairs]
    found = []
    for comparison, adjusted in zip(comparisons, holm([c.p_value for c in comparisons]), strict=True):
        excess = replace(Estimator(ALPHA, rng).mean(comparison.excess, -1, 1), p_adjusted=adjusted)
        found.append(judge_change("v", "f", excess, comparison, (1, 1), SPEC, ALPHA, len(pairs)).verdict)
    return found


def null_study(prompts, samples, arities, concentration, variants=1):
    def run(rng):
        pairs = []
        for arity in arities:
            truth = rng.dirichlet(np.full(arity, concentration), prompts)
            baseline = sampled(rng, truth, samples)
            pairs += [(baseline, sampled(rng, truth, samples)) for _ in range(variants)]
        return "effect" in verdicts(rng, pairs)

    return run


def at_the_bound(method, wrong_verdict):
    """Prompts whose true divergence averages exactly the bound, so both definite verdicts are on the edge."""
    shifts = np.linspace(0, 0.45, 200)
    scale = 1.0
    for _ in range(50):
        shifted = np.stack([0.5 + shifts * scale, 0.5 - shifts * scale], axis=1)
        scale *= (SPEC.equivalence / jensen_shannon(np.full(2, 0.5), shifted).mean()) ** 0.5

    def run(rng):
        ours, theirs = np.full((50, 2), 0.5), shifted[rng.integers(len(shifted), size=50)]
        pair = [exact(table) if method == "exact" else sampled(rng, table, 20) for table in (ours, theirs)]
        return verdicts(rng, [pair]) == [wrong_verdict]

    return run


def accuracy_study(prompts, accuracy, concentration):
    def run(rng):
        chances = rng.beta(accuracy * concentration, (1 - accuracy) * concentration, prompts)
        found = Estimator(ALPHA, rng).share(rng.binomial(20, chances) / 20)
        return found.ci_low <= accuracy <= found.ci_high

    return run


FALSE_VERDICTS = {
    "`effect`, no true effect: 50 prompts × 20 samples, arity 4": null_study(50, 20, [4], 1),
    "the same, near-certain answers": null_study(50, 20, [4], 0.1),
    "the same, 50 × 3, arity 6": null_study(50, 3, [6], 1),
    "the same, 5 × 8, arity 4": null_study(5, 8, [4], 1),
    "any `effect` among 2 fields × 2 variants, 12 × 10": null_study(12, 10, [2, 4], 1, variants=2),
    "`no_effect`, true divergence at the bound: 50 × 20": at_the_bound("sampled", "no_effect"),
    "the same, exact run": at_the_bound("exact", "no_effect"),
    "`effect` in an exact run, true divergence at the bound": at_the_bound("exact", "effect"),
}


def mean_excess(rng, arity, studies):
    excesses, floors = [], []
    for _ in range(studies):
        truth = np.full((50, arity), 1 / arity)
        comparison = compare_answers(
            sampled(rng, truth, 20), sampled(rng, truth, 20), 1.0, SPEC.equivalence, 199, rng
        )
        excesses.append(comparison.excess.mean())
        floors.append(comparison.js.mean())
    return np.mean(floors), np.mean(excesses), np.std(excesses, ddof=1)


def time_large_cohort(rng):
    fields = {f"f{arity}": rng.dirichlet(np.ones(arity), 1150) for arity in (2, 3, 4, 5, 6)}
    started = time.process_time()
    analyse(dict.fromkeys(("baseline", "names_only", "vacuous", "reordered"), fields), rng)
    print(f"92,000 samples, simulated and analysed: {time.process_time() - started:.1f} CPU seconds")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    parser.add_argument("--speed", action="store_true", help="only time one cohort of 92,000 samples")
    arguments = parser.parse_args()
    rng, studies, met = np.random.default_rng(1), arguments.studies, []
    if arguments.speed:
        return time_large_cohort(rng)
    print("| Arity | Mean `js` | Mean `js_excess` | SD between studies |\n|---|---|---|---|")
    for arity in range(2, 9):
        floor, excess, spread = mean_excess(rng, arity, max(2, studies // 10))
        met.append(abs(excess) <= 0.003)
        print(f"| {arity} | {floor:.3f} | {excess:+.4f} | {spread:.4f} |", flush=True)
    print("\n| Prompts | Accuracy | Coverage, all-or-nothing prompts | Coverage, similar prompts |")
    print("|---|---|---|---|")
    for prompts in (5, 50):
        for accuracy in (0.02, 0.5, 0.9, 0.98):
            runs = [accuracy_study(prompts, accuracy, concentration) for concentration in (0.1, 10)]
            coverages = [np.mean([run(rng) for _ in range(studies)]) for run in runs]
            met.append(min(coverages) >= 0.93)
            print(f"| {prompts} | {accuracy} | {coverages[0]:.1%} | {coverages[1]:.1%} |", flush=True)
    print("\n| Wrong verdict | Rate |\n|---|---|")
    for scenario, run in FALSE_VERDICTS.items():
        rate = np.mean([run(rng) for _ in range(studies)])
        met.append(rate <= 0.065)
        print(f"| {scenario} | {rate:.1%} |", flush=True)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
