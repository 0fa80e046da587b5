"""All statistics of one cohort: one model, at one temperature, by one method, under every variant."""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from types import MappingProxyType

import numpy as np
import polars as pl

from driftbench_assets.experiments.schema.analysis import estimates
from driftbench_assets.experiments.schema.analysis.comparison import (
    Answers,
    Comparison,
    changed_lists,
    changed_shares,
    compare,
)
from driftbench_assets.experiments.schema.analysis.distributions import valid_answers, votes
from driftbench_assets.experiments.schema.analysis.estimates import Estimator
from driftbench_assets.experiments.schema.analysis.verdicts import choice_rows, verdict
from driftbench_assets.experiments.schema.prompts import Units
from driftbench_assets.experiments.schema.settings import Schema
from driftbench_assets.experiments.schema.tables import (
    SCHEMA_ANSWERS,
    SCHEMA_CHOICES,
    SCHEMA_EXAMPLES,
    SCHEMA_RESULTS,
    SCHEMA_SENSITIVITY,
    SCHEMA_VERDICTS,
)
from driftbench_assets.experiments.schema.variants.variants import Field, Variant, list_answer, value_text
from driftbench_assets.hashing import derive_seed
from driftbench_assets.llm.types import Json
from driftbench_assets.stats.estimates import Floats, holm

_NO_EXACT_LISTS = "An exact run gives no distribution for this field. Lists and unions need a sampled run."


def permutations_for(family: int, alpha: float) -> int:
    """Enough that the smallest possible p-value is a twentieth of what Holm asks of the first."""
    return max(1999, math.ceil(20 * family / alpha))


def analyse_cohort(
    samples: pl.DataFrame,
    distributions: pl.DataFrame,
    labels: pl.DataFrame,
    prompts: pl.DataFrame,
    baseline: Variant,
    spec: Schema,
    alpha: float,
    seed: int,
    accuracy_bound: float,
    added: Collection[str] = (),
    candidates: Mapping[str, Variant] = MappingProxyType({}),
) -> dict[str, pl.DataFrame]:
    """The tables of `schema_results` by name, from the rows of all the cohort's cells.

    Variants `added` after the lock stay out of the others' Holm family, so they change no planned result.
    `candidates` get validity and accuracy only.
    """
    cohort = samples.select("model", "temperature", "method").row(0, named=True)
    exact, units = cohort["method"] == "exact", Units(prompts)
    by_variant = {name: samples.filter(pl.col("variant") == name) for name in spec.variant_names}
    if missing := [name for name, rows in by_variant.items() if rows.is_empty()]:
        raise ValueError(f"the cohort has no samples of {', '.join(missing)}")
    validity = {name: _validity_by_prompt(rows) for name, rows in by_variant.items()}
    valid = {} if exact else {name: valid_answers(rows) for name, rows in by_variant.items()}

    isomorphic = [name for name in by_variant if name not in candidates]

    def permutations(variant: str) -> int:
        variants = sum(variant in added or name not in added for name in isomorphic) - 1
        return permutations_for(len(baseline.categorical_fields) * variants, alpha)

    def estimator(*place: str) -> Estimator:
        """Separate random streams, so that the order of fields and variants does not matter."""
        return Estimator(alpha, np.random.default_rng(derive_seed(seed, *place)))

    def result(variant: str, field: Field | None, metric: str, row: Json) -> Json:
        where = {"field": field.name, "arity": len(field.values)} if field else {}
        return (
            cohort
            | where
            | {"variant": variant, "metric": metric, "status": "ok", "role": "exploratory"}
            | row
        )

    results = [
        result(name, None, "validity", estimator(name).share(units.values(shares)))
        for name, shares in validity.items()
    ]
    comparisons: dict[tuple[str, str], Comparison] = {}
    scores: dict[str, dict[str, Floats]] = {}
    given: list[Json] = []
    for field in baseline.categorical_fields:
        answers = {name: _answers(distributions, name, field, valid.get(name)) for name in isomorphic}
        skipped = exact and any(samples["valid"]) and not any(a.distributions for a in answers.values())
        for name, ours in answers.items():
            own = estimator(name, field.name)
            rows = {"entropy": estimates.entropy_row(ours, units, own)}
            if name == "baseline":
                rows["mutual_information"] = estimates.overall_information_row(
                    list(answers.values()), units, own
                )
            else:
                comparison = (
                    Comparison([], np.empty(0), np.empty(0), None, _NO_EXACT_LISTS)
                    if skipped
                    else compare(
                        answers["baseline"],
                        ours,
                        cohort["temperature"],
                        spec.equivalence,
                        permutations(name),
                        own.rng,
                        units,
                    )
                )
                comparisons[name, field.name] = comparison
                rows |= estimates.divergence_rows(answers["baseline"], ours, comparison, own)
                changed = (
                    changed_lists(field, valid["baseline"], valid[name], cohort["temperature"])
                    if field.repeated and not exact
                    else changed_shares(answers["baseline"], ours, comparison.prompts, cohort["temperature"])
                )
                rows["answers_changed"] = estimates.changed_row(changed, units, own)
            for metric, row in rows.items():
                remark = {"note": estimates.note(metric, answers["baseline"], ours)}
                shown = estimates.not_applicable(_NO_EXACT_LISTS) if skipped else remark | row
                results.append(result(name, field, metric, shown))
        right, agreed = _labels(field, labels)
        if right and not skipped:
            right_shares = {}
            fields = dict.fromkeys(answers, field)
            for name, candidate in candidates.items():
                own_field = replace(candidate.counterpart(field) or field, path=field.path)
                ours = _answers(distributions, name, own_field, None)
                if ours.distributions or not (exact and any(by_variant[name]["valid"])):
                    fields[name], answers[name] = own_field, ours
            for name, ours in answers.items():
                shares = {
                    prompt: answer_shares(
                        fields[name], prompt, ours, valid.get(name, {}), validity[name][prompt]
                    )
                    for prompt in right
                }
                right_shares[name] = _right_shares(shares, right)
                where = cohort | {"field": field.name, "variant": name}
                given += [where | row for row in answer_rows(shares, right)]
            scores[field.name] = {name: units.means(right, each) for name, each in right_shares.items()}
            accuracies = estimates.accuracy_rows(
                right_shares, list(right), agreed, units, estimator(field.name, "accuracy")
            )
            results += [result(name, field, metric, row) for name, metric, row in accuracies]

    excesses = [row for row in results if row["metric"] == "js_excess"]
    # A comparison that lost its data counts as p = 1, so that it never makes the others easier to confirm.
    family = [row for row in excesses if row.get("reason") != _NO_EXACT_LISTS]
    planned = [row for row in family if row["variant"] not in added]
    for members in (family, planned):
        p_values = [row.get("p_value") for row in members]
        adjusted = holm([1.0 if p is None else p for p in p_values])
        for row, p, p_adjusted in zip(members, p_values, adjusted, strict=True):
            row["p_adjusted"] = None if p is None else p_adjusted
    valid_share = {name: round(units.values(shares).mean(), 12) for name, shares in validity.items()}
    verdicts = [
        verdict(
            row,
            comparisons[row["variant"], row["field"]],
            (float(valid_share["baseline"]), float(valid_share[row["variant"]])),
            spec,
            alpha,
            len(family if row["variant"] in added else planned),
        )
        for row in excesses
    ]
    sensitivity = _sensitivity(baseline, comparisons, estimator("sensitivity"))
    order = units.ids(prompts.sort("position")["prompt_id"])
    examples = example_rows(
        {name: valid[name] for name in isomorphic if name in valid}, comparisons.values(), order, baseline
    )
    choices = [
        cohort | row | _extra_tokens(by_variant["baseline"], by_variant[row["variant"]])
        for row in choice_rows(scores, accuracy_bound, alpha)
    ]
    return {
        SCHEMA_CHOICES.name: SCHEMA_CHOICES.frame(choices),
        SCHEMA_ANSWERS.name: SCHEMA_ANSWERS.frame(given),
        SCHEMA_RESULTS.name: SCHEMA_RESULTS.frame(results),
        SCHEMA_VERDICTS.name: SCHEMA_VERDICTS.frame(verdicts),
        SCHEMA_SENSITIVITY.name: SCHEMA_SENSITIVITY.frame(cohort | row for row in sensitivity),
        SCHEMA_EXAMPLES.name: SCHEMA_EXAMPLES.frame(cohort | row for row in examples),
    }


def _validity_by_prompt(samples: pl.DataFrame) -> dict[str, float]:
    return dict(samples.group_by("prompt_id").agg(pl.mean("valid")).sort("prompt_id").iter_rows())


def _answers(
    distributions: pl.DataFrame, variant: str, field: Field, valid: Mapping[str, list[Json]] | None
) -> Answers:
    rows = distributions.filter((pl.col("variant") == variant) & (pl.col("field") == field.name))
    columns = {value: column for column, value in enumerate(field.values)}
    tables = {prompt: np.zeros(len(columns)) for prompt in rows["prompt_id"].unique()}
    for prompt, value, probability in rows.select("prompt_id", "value", "probability").iter_rows():
        tables[prompt][columns[value]] = probability
    if valid is None:
        return Answers(tables, None, approximate=not rows["exact"].all())
    return Answers(tables, {prompt: votes(field, answers) for prompt, answers in valid.items()})


def _extra_tokens(baseline: pl.DataFrame, variant: pl.DataFrame) -> Json:
    """Over the calls with a count on both sides. A provider that reports none leaves zero."""
    pairs, found = variant.join(baseline, ["prompt_id", "sample"], suffix="_baseline"), {}
    for name, column in (("extra_tokens", "input_tokens"), ("extra_output_tokens", "output_tokens")):
        if column in pairs.columns:
            ours, theirs = pl.col(f"{column}_baseline"), pl.col(column)
            found[name] = pairs.filter(ours > 0, theirs > 0).select((theirs - ours).mean()).item()
    return found


def _labels(field: Field, labels: pl.DataFrame) -> tuple[dict[str, str], list[bool] | None]:
    """The first labelling by prompt, and where a second one agrees."""
    own = labels.filter(pl.col("field") == field.name).sort("prompt_id")
    first, second = (
        dict(own.filter(pl.col("labelling") == labelling).select("prompt_id", "value").iter_rows())
        for labelling in (1, 2)
    )
    return first, [second.get(prompt) == label for prompt, label in first.items()] if second else None


def _sensitivity(
    baseline: Variant, comparisons: Mapping[tuple[str, str], Comparison], estimator: Estimator
) -> Iterator[Json]:
    rows = []
    for field in baseline.categorical_fields:
        # `reordered` changes positions, not words.
        excess = {
            variant: dict(
                zip(comparison.units.ids(comparison.prompts), comparison.excess.tolist(), strict=True)
            )
            for (variant, name), comparison in comparisons.items()
            if name == field.name and variant != "reordered" and comparison.p_value is not None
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
                "sensitivity": found["estimate"],
                "ci_low": found["ci_low"],
                "ci_high": found["ci_high"],
                "strongest_variant": strongest,
                "strongest_estimate": means[strongest],
            }
        )
    for rank, row in enumerate(sorted(rows, key=lambda row: -row["sensitivity"]), 1):
        yield {**row, "rank": rank}


Shares = dict[str | None, float]
"""Of all one prompt's outputs, by answer. None stands for the invalid ones."""


def answer_shares(
    field: Field, prompt: str, answers: Answers, valid: Mapping[str, list[Json]], validity: float
) -> Shares:
    if prompt not in answers.distributions:
        return {None: 1.0}
    if field.repeated:
        counts = Counter(list_answer(answer, field.name) for answer in valid[prompt])
        given = {answer: count / counts.total() for answer, count in counts.items()}
    else:
        given = dict(zip(field.values, answers.distributions[prompt].tolist(), strict=True))
    shares: Shares = {answer: share * validity for answer, share in given.items() if share}
    return shares | {None: 1 - validity} if validity < 1 else shares


def _right_shares(shares: Mapping[str, Shares], labels: Mapping[str, str]) -> Floats:
    return np.array([shares[prompt].get(label, 0) for prompt, label in labels.items()], float)


def answer_rows(shares: Mapping[str, Shares], labels: Mapping[str, str]) -> Iterator[Json]:
    for prompt, label in labels.items():
        for answer, share in shares[prompt].items():
            yield {"prompt_id": prompt, "answer": answer, "label": label, "share": share}


def example_rows(
    answers: Mapping[str, Mapping[str, list[Json]]],
    comparisons: Iterable[Comparison],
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
