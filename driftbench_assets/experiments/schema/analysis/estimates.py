"""The statistics of `schema_results`, each with its interval over prompts, whose copies count as one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np
import scipy

from driftbench_assets.experiments.schema.analysis.comparison import AnswerComparison, FieldAnswers
from driftbench_assets.experiments.schema.model import Statistic
from driftbench_assets.experiments.schema.prompts import Units
from driftbench_assets.stats import divergence
from driftbench_assets.stats.estimates import Floats

_SAMPLED_NOTES = {
    "js": "Plug-in estimate, biased upward: read it against `js_null`.",
    "js_null": "The noise floor: `js` after shuffling each prompt's samples.",
    "js_excess": "Zero on average with no effect; understates a large effect by up to `js_null`.",
    "answers_changed": "Zero on average with no effect; understates an effect where answers vary.",
    "entropy": "Plug-in estimate, biased downward.",
    "delta_h": "Difference of plug-in entropies, whose biases cancel only in part.",
    "mutual_information": "Plug-in estimate, biased upward.",
    "mode_flip_rate": "Above temperature 0, noise alone flips some modes.",
}
_EXACT_NOTES = {
    "js_null": "An exact run has no sampling noise.",
    "js_excess": "Equal to `js`. The p-value is for a mean above `equivalence`.",
}
_APPROXIMATE_NOTE = "The fields before this one were sampled, so the estimate is slightly biased."
_DIVERGENCE_METRICS = ("js", "js_null", "js_excess", "delta_h", "mutual_information", "mode_flip_rate")


@dataclass(frozen=True)
class Estimator:
    alpha: float
    rng: np.random.Generator

    def mean(self, values: Floats, lowest: float, highest: float) -> Statistic:
        resampled = divergence.bootstrap_means(values, self.rng)
        return self._interval(float(values.mean()), resampled, len(values), lowest, highest)

    def share(self, values: Floats, lowest: float = 0) -> Statistic:
        low, high = divergence.bounded_interval(values, self.alpha, self.rng, lowest)
        return Statistic(float(values.mean()), low, high, len(values))

    def information(self, tables: Floats) -> Statistic:
        """`tables` is prompts by variants by values."""
        estimate = float(divergence.mutual_information(tables.mean(axis=0)))
        resampled = divergence.mutual_information(divergence.bootstrap_means(tables, self.rng))
        return self._interval(estimate, resampled, len(tables), 0, math.log2(min(tables.shape[1:])))

    def _interval(
        self, estimate: float, resampled: Floats, prompts: int, lowest: float, highest: float
    ) -> Statistic:
        if prompts < 2:
            return Statistic(estimate, n=prompts)
        low, high = divergence.bootstrap_interval(estimate, resampled, prompts, self.alpha)
        return Statistic(estimate, max(low, lowest), min(high, highest), prompts)


def _entropy(table: Floats) -> Floats:
    """Of each row, in bits. scipy.stats has it too, but takes most of a second to load."""
    shares = table / table.sum(axis=1, keepdims=True)
    return np.asarray(scipy.special.entr(shares).sum(axis=1) / math.log(2))


def not_applicable(reason: str | None) -> Statistic:
    return Statistic(status="not_applicable", reason=reason)


def note(metric: str, *answers: FieldAnswers) -> str | None:
    if answers[0].votes is not None:
        return _SAMPLED_NOTES.get(metric)
    approximate = any(one.approximate for one in answers) and metric in _SAMPLED_NOTES
    return _APPROXIMATE_NOTE if approximate else _EXACT_NOTES.get(metric)


def entropy_row(answers: FieldAnswers, units: Units, estimator: Estimator) -> Statistic:
    if not answers.distributions:
        return not_applicable("No output is valid.")
    table = answers.table(prompts := sorted(answers.distributions))
    return estimator.mean(units.means(prompts, _entropy(table)), 0, math.log2(table.shape[1]))


def overall_information_row(
    variants: Sequence[FieldAnswers], units: Units, estimator: Estimator
) -> Statistic:
    prompts = sorted(set.intersection(*(set(answers.distributions) for answers in variants)))
    if not prompts or len(variants) < 2:
        return not_applicable("No prompt has an answer under two or more variants and under all of them.")
    tables = np.stack([answers.table(prompts) for answers in variants], axis=1)
    row = estimator.information(units.means(prompts, tables))
    remark = note("mutual_information", *variants) or ""
    return replace(row, note=f"Among all {len(variants)} variants. {remark}".strip())


def divergence_rows(
    baseline: FieldAnswers, variant: FieldAnswers, comparison: AnswerComparison, estimator: Estimator
) -> dict[str, Statistic]:
    if not comparison.prompts:
        return {metric: not_applicable(comparison.untestable) for metric in _DIVERGENCE_METRICS}
    ours, theirs = baseline.table(comparison.prompts), variant.table(comparison.prompts)
    most, by_unit = math.log2(ours.shape[1]), partial(comparison.units.means, comparison.prompts)
    rows = {
        "js": estimator.mean(by_unit(comparison.js), 0, 1),
        "js_null": estimator.mean(by_unit(comparison.null), 0, 1),
        "js_excess": replace(estimator.mean(comparison.excess, -1, 1), p_value=comparison.p_value),
        "delta_h": estimator.mean(by_unit(_entropy(theirs) - _entropy(ours)), -most, most),
        "mutual_information": estimator.information(by_unit(np.stack([ours, theirs], axis=1))),
        "mode_flip_rate": estimator.share(by_unit(divergence.mode_flips(ours, theirs))),
    }
    if comparison.p_value is None and variant.votes is not None:
        rows |= {metric: not_applicable(comparison.untestable) for metric in ("js_null", "js_excess")}
    return rows


def changed_row(shares: Mapping[str, float], units: Units, estimator: Estimator) -> Statistic:
    if not shares:
        return not_applicable("No prompt has enough valid answers under both schemas.")
    return estimator.mean(units.values(shares), -1, 1)


def accuracy_rows(
    scores: Mapping[str, Floats],
    prompts: Sequence[str],
    agreed: Sequence[bool] | None,
    units: Units,
    estimator: Estimator,
) -> Iterator[tuple[str, str, Statistic]]:
    """`scores` are each variant's share of right samples per labelled prompt."""

    def share(values: Floats, lowest: float = 0) -> Statistic:
        return replace(estimator.share(values, lowest), note="An invalid output counts as wrong.")

    for variant, score in scores.items():
        yield variant, "accuracy", share(units.means(prompts, score))
        if agreed is not None and any(agreed):
            where_agreed = units.means(compress(prompts, agreed), score[np.array(agreed)])
            yield variant, "accuracy_agreed", share(where_agreed)
        elif agreed is not None:
            yield variant, "accuracy_agreed", not_applicable("The two labellings agree on no prompt.")
        if variant != "baseline":
            gains = units.means(prompts, score - scores["baseline"])
            yield variant, "delta_accuracy", share(gains, lowest=-1)
