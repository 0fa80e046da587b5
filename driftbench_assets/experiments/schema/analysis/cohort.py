"""All statistics of one cohort: one model, at one temperature, by one method, under every variant."""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from driftbench_assets.experiments.schema import tables as t
from driftbench_assets.experiments.schema.analysis import estimates
from driftbench_assets.experiments.schema.analysis.comparison import (
    AnswerComparison,
    FieldAnswers,
    answer_shares,
    changed_lists,
    changed_shares,
    compare_answers,
    field_answers,
)
from driftbench_assets.experiments.schema.analysis.distributions import (
    valid_answers,
    validity_by_prompt,
)
from driftbench_assets.experiments.schema.analysis.estimates import Estimator
from driftbench_assets.experiments.schema.analysis.verdicts import choose, judge_change
from driftbench_assets.experiments.schema.model import Change, Choice, Statistic
from driftbench_assets.experiments.schema.prompts import Units
from driftbench_assets.experiments.schema.settings import Schema
from driftbench_assets.experiments.schema.variants.variants import Field, Variant, value_text
from driftbench_assets.hashing import derive_seed
from driftbench_assets.llm.types import Json
from driftbench_assets.stats.estimates import Floats, holm
from driftbench_assets.storage.declaration import Table

_NO_EXACT_LISTS = "An exact run gives no distribution for this field. Lists and unions need a sampled run."


def permutations_for(family: int, alpha: float) -> int:
    """Enough that the smallest possible p-value is a twentieth of what Holm asks of the first."""
    return max(1999, math.ceil(20 * family / alpha))


@dataclass
class CohortAnalysis:
    """Makes the tables of `schema_results` from the rows of all the cohort's cells."""

    samples: pl.DataFrame
    distributions: pl.DataFrame
    labels: pl.DataFrame
    prompts: pl.DataFrame
    baseline: Variant
    spec: Schema
    alpha: float
    seed: int
    accuracy_bound: float
    added: Collection[str] = ()
    """Variants added after the lock. They stay out of the others' Holm family, to change none of theirs."""
    candidates: Collection[Variant] = ()
    """These get validity and accuracy only."""

    def __post_init__(self) -> None:
        self._key = self.samples.select("model", "temperature", "method").row(0, named=True)
        self._exact, self._units = self._key["method"] == "exact", Units(self.prompts)
        self._samples = {name: self.samples.filter(variant=name) for name in self.spec.variant_names}
        if missing := [name for name, rows in self._samples.items() if rows.is_empty()]:
            raise ValueError(f"the cohort has no samples of {', '.join(missing)}")
        candidates = {candidate.name for candidate in self.candidates}
        self._isomorphic = [name for name in self._samples if name not in candidates]
        self._validity = {name: validity_by_prompt(rows) for name, rows in self._samples.items()}
        self._valid = {name: valid_answers(rows) for name, rows in self._samples.items() if not self._exact}
        self._statistics: dict[tuple[str, Field | None, str], Statistic] = {}
        """By variant, field and metric."""
        self._comparisons: dict[tuple[str, Field], AnswerComparison] = {}
        self._answer_rows: list[Json] = []

    def tables(self) -> dict[str, pl.DataFrame]:
        for name, shares in self._validity.items():
            self._statistics[name, None, "validity"] = self._estimator(name).share(self._units.values(shares))
        scores = {}
        for field in self.baseline.categorical_fields:
            answers = {name: self._answers(name, field) for name in self._isomorphic}
            has_distribution = any(each.distributions for each in answers.values())
            skipped = self._exact and any(self.samples["valid"]) and not has_distribution
            self._measure_changes(field, answers, skipped)
            if not skipped and (found := self._measure_accuracy(field, answers)):
                scores[field.name] = found
        changes = self._judge_changes()
        choices = map(self._with_tokens, choose(scores, self.accuracy_bound, self.alpha))
        order = self._units.ids(self.prompts.sort("position")["prompt_id"])
        valid = {name: self._valid[name] for name in self._isomorphic if name in self._valid}
        rows: dict[Table, Iterable[Json]] = {
            t.SCHEMA_CHOICES: map(vars, choices),
            t.SCHEMA_ANSWERS: self._answer_rows,
            t.SCHEMA_RESULTS: self._result_rows(),
            t.SCHEMA_VERDICTS: map(vars, changes),
            t.SCHEMA_SENSITIVITY: _sensitivity(
                self.baseline, self._comparisons, self._estimator("sensitivity")
            ),
            t.SCHEMA_EXAMPLES: example_rows(valid, self._comparisons.values(), order, self.baseline),
        }
        return {table.name: table.frame(self._key | row for row in own) for table, own in rows.items()}

    def _estimator(self, *place: str) -> Estimator:
        """Separate random streams, so that the order of fields and variants does not matter."""
        return Estimator(self.alpha, np.random.default_rng(derive_seed(self.seed, *place)))

    def _answers(self, variant: str, field: Field) -> FieldAnswers:
        rows = self.distributions.filter(variant=variant, field=field.name)
        return field_answers(rows, field, self._valid.get(variant) if variant in self._isomorphic else None)

    def _measure_changes(self, field: Field, answers: Mapping[str, FieldAnswers], skipped: bool) -> None:
        baseline, units, temperature = answers["baseline"], self._units, self._key["temperature"]
        for name, ours in answers.items():
            estimator = self._estimator(name, field.name)
            found = {"entropy": estimates.entropy_row(ours, units, estimator)}
            if name == "baseline":
                everyone = list(answers.values())
                found["mutual_information"] = estimates.overall_information_row(everyone, units, estimator)
            else:
                if skipped:
                    comparison = AnswerComparison.impossible(_NO_EXACT_LISTS)
                else:
                    bound, permutations = self.spec.equivalence, self._permutations(name)
                    comparison = compare_answers(
                        baseline, ours, temperature, bound, permutations, estimator.rng, units
                    )
                self._comparisons[name, field] = comparison
                found |= estimates.divergence_rows(baseline, ours, comparison, estimator)
                if field.repeated and not self._exact:
                    changed = changed_lists(field, self._valid["baseline"], self._valid[name], temperature)
                else:
                    changed = changed_shares(baseline, ours, comparison.prompts, temperature)
                found["answers_changed"] = estimates.changed_row(changed, units, estimator)
            for metric, statistic in found.items():
                noted = replace(statistic, note=statistic.note or estimates.note(metric, baseline, ours))
                self._statistics[name, field, metric] = (
                    estimates.not_applicable(_NO_EXACT_LISTS) if skipped else noted
                )

    def _permutations(self, variant: str) -> int:
        variants = sum(variant in self.added or name not in self.added for name in self._isomorphic) - 1
        return permutations_for(len(self.baseline.categorical_fields) * variants, self.alpha)

    def _judge_changes(self) -> list[Change]:
        """Gives each `js_excess` its adjusted p-value, and each comparison its verdict."""
        family = [place for place, each in self._comparisons.items() if each.untestable != _NO_EXACT_LISTS]
        planned = [(variant, field) for variant, field in family if variant not in self.added]
        adjusted: dict[tuple[str, Field], float] = {}
        for members in (family, planned):
            # A comparison that lost its data counts as p = 1, so it makes no other easier to confirm.
            p_values = [self._comparisons[place].p_value for place in members]
            adjusted |= zip(members, holm([1.0 if p is None else p for p in p_values]), strict=True)
        valid = {
            name: float(round(self._units.values(own).mean(), 12)) for name, own in self._validity.items()
        }
        changes = []
        for (name, field), comparison in self._comparisons.items():
            excess = self._statistics[name, field, "js_excess"]
            if comparison.p_value is not None:
                excess = replace(excess, p_adjusted=adjusted[name, field])
                self._statistics[name, field, "js_excess"] = excess
            validity, size = (valid["baseline"], valid[name]), len(family if name in self.added else planned)
            changes.append(
                judge_change(name, field.name, excess, comparison, validity, self.spec, self.alpha, size)
            )
        return changes

    def _measure_accuracy(self, field: Field, answers: Mapping[str, FieldAnswers]) -> dict[str, Floats]:
        """Gives each variant's share of right answers by unit, or nothing if the field has no labels."""
        labels, agreed = _labels(field, self.labels)
        if not labels:
            return {}
        answered = {name: (field, ours) for name, ours in answers.items()}
        for candidate in self.candidates:
            own_field = replace(candidate.counterpart(field) or field, path=field.path)
            ours = self._answers(candidate.name, own_field)
            if ours.distributions or not (self._exact and any(self._samples[candidate.name]["valid"])):
                answered[candidate.name] = own_field, ours
        right = {}
        for name, (own_field, ours) in answered.items():
            valid, validity = self._valid.get(name, {}), self._validity[name]
            shares = {p: answer_shares(own_field, p, ours, valid, validity[p]) for p in labels}
            right[name] = np.array([shares[prompt].get(label, 0) for prompt, label in labels.items()], float)
            self._answer_rows += [
                {"field": field.name, "variant": name, "prompt_id": prompt, "label": label}
                | {"answer": answer, "share": share}
                for prompt, label in labels.items()
                for answer, share in shares[prompt].items()
            ]
        estimator = self._estimator(field.name, "accuracy")
        for name, metric, found in estimates.accuracy_rows(
            right, list(labels), agreed, self._units, estimator
        ):
            self._statistics[name, field, metric] = found
        return {name: self._units.means(labels, own) for name, own in right.items()}

    def _with_tokens(self, choice: Choice) -> Choice:
        """Over the calls with a count on both sides. A provider that reports none leaves zero."""
        pairs = self._samples[choice.variant].join(
            self._samples["baseline"], ["prompt_id", "sample"], suffix="_baseline"
        )

        def extra(column: str) -> float | None:
            if column not in pairs.columns:
                return None
            ours, theirs = pl.col(f"{column}_baseline"), pl.col(column)
            mean: float | None = pairs.filter(ours > 0, theirs > 0).select((theirs - ours).mean()).item()
            return mean

        return replace(choice, extra_tokens=extra("input_tokens"), extra_output_tokens=extra("output_tokens"))

    def _result_rows(self) -> Iterator[Json]:
        for (variant, field, metric), statistic in self._statistics.items():
            where = {"field": field.name, "arity": len(field.values)} if field else {}
            yield {"variant": variant, "metric": metric, "role": "exploratory", **where, **vars(statistic)}


def _labels(field: Field, labels: pl.DataFrame) -> tuple[dict[str, str], list[bool] | None]:
    """The first labelling by prompt, and where a second one agrees."""
    own = labels.filter(pl.col("field") == field.name).sort("prompt_id")
    first, second = (
        dict(own.filter(pl.col("labelling") == labelling).select("prompt_id", "value").iter_rows())
        for labelling in (1, 2)
    )
    return first, [second.get(prompt) == label for prompt, label in first.items()] if second else None


def _sensitivity(
    baseline: Variant, comparisons: Mapping[tuple[str, Field], AnswerComparison], estimator: Estimator
) -> Iterator[Json]:
    rows: list[Json] = []
    for field in baseline.categorical_fields:
        # `reordered` changes positions, not words.
        excess = {
            variant: dict(
                zip(comparison.units.ids(comparison.prompts), comparison.excess.tolist(), strict=True)
            )
            for (variant, own), comparison in comparisons.items()
            if own == field and variant != "reordered" and comparison.p_value is not None
        }
        if not excess:
            continue
        means = {variant: float(np.mean(list(by_prompt.values()))) for variant, by_prompt in excess.items()}
        prompts = sorted(set().union(*excess.values()))
        per_prompt = [
            np.mean([one[prompt] for one in excess.values() if prompt in one]) for prompt in prompts
        ]
        found = estimator.mean(np.array(per_prompt), -1, 1)
        strongest = max(means, key=means.__getitem__)
        rows.append(
            {
                "field": field.name,
                "arity": len(field.values),
                "sensitivity": found.estimate,
                "ci_low": found.ci_low,
                "ci_high": found.ci_high,
                "strongest_variant": strongest,
                "strongest_estimate": means[strongest],
            }
        )
    for rank, row in enumerate(sorted(rows, key=lambda row: -row["sensitivity"]), 1):
        yield {**row, "rank": rank}


def example_rows(
    answers: Mapping[str, Mapping[str, list[Json]]],
    comparisons: Iterable[AnswerComparison],
    order: list[str],
    baseline: Variant,
) -> Iterator[Json]:
    """Text and list fields side by side. A rule picks the prompts, so that no one can cherry-pick them.

    `answers` are the valid ones by variant and prompt. Picks from `order`, which settles ties.
    """
    divergences: dict[str, list[float]] = {prompt: [] for prompt in order}
    for comparison in comparisons:
        for prompt, js in zip(comparison.prompts, comparison.js.tolist(), strict=True):
            if prompt in divergences:
                divergences[prompt].append(js)
    ranked = sorted((p for p in order if divergences[p]), key=lambda p: -round(np.mean(divergences[p]), 9))
    if not ranked:
        return
    picks = {ranked[len(ranked) // 2]: "median", ranked[-1]: "least divergent", ranked[0]: "most divergent"}
    shown = [field for field in baseline.fields if field.repeated or field.kind in ("text", "mixed")]
    for prompt in filter(picks.__contains__, ranked):
        for field in shown:
            for variant, by_prompt in answers.items():
                yield {
                    "prompt_id": prompt,
                    "field": field.name,
                    "variant": variant,
                    "picked_as": picks[prompt],
                    "text": _text(field, by_prompt[prompt][0]) if prompt in by_prompt else None,
                }


def _text(field: Field, answer: Json) -> str:
    found = field.found_in(answer)
    return json.dumps(found, ensure_ascii=False) if field.repeated else value_text(next(iter(found), None))
