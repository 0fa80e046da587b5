"""All that the schema experiment adds to the findings and the report."""

from collections.abc import Iterator

import polars as pl

from driftbench_assets.experiments.schema.prompts import Units
from driftbench_assets.experiments.schema.report import evidence, sections, tuning
from driftbench_assets.experiments.schema.report.answers import WARNINGS, schema_answers
from driftbench_assets.experiments.schema.report.verdicts import cohort_verdicts, details
from driftbench_assets.report import wording as w
from driftbench_assets.report.chapter import Chapter
from driftbench_assets.report.selection import Tables, facts, in_order
from driftbench_assets.report.study_sections import models_in, span, statuses

_STATUSES = "Schema: an invalid output is never sampled again"
_OTHER_CAPTIONS = {
    "js_by_arity": "The higher a mark stands above its grey bar, the more the wording moves that field's "
    "answers.",
    "sensitivity": "The higher a mark, the more that field's answers depend on the wording.",
}


def schema_chapter(tables: Tables) -> Chapter:
    invalid = {"Invalid in all": (~pl.col("valid")).sum()}
    verdicts = cohort_verdicts(tables)
    return Chapter(
        findings=[*tuning.details(tables), *map(details, verdicts)],
        answers=[*tuning.answers(tables), *schema_answers(verdicts)],
        warnings=WARNINGS,
        terms=sections.terms(tables),
        captions=captions(tables),
        results={"Schema wording": sections.results(tables), "Tuning": tuning.results(tables)},
        statuses=statuses(_STATUSES, tables["schema_samples"], "variant", **invalid),
        examples={"Example outputs": sections.examples(tables)},
        methods=[design(tables)],
        result_tables=(
            "schema_choices",
            "schema_tuning",
            "schema_verdicts",
            "schema_results",
            "schema_sensitivity",
            "schema_label_agreement",
        ),
    )


def captions(tables: Tables) -> dict[str, str]:
    """By the figure's name, in the order to show them."""
    return (
        dict.fromkeys(evidence.accuracy_pages(tables), evidence.ACCURACY_CAPTION)
        | dict.fromkeys(evidence.change_pages(tables), evidence.CHANGE_CAPTION)
        | _OTHER_CAPTIONS
    )


def design(tables: Tables) -> Iterator[str]:
    """The experiment's paragraph of the methods."""
    samples, known = tables["schema_samples"], facts(tables)
    if samples.is_empty():
        return
    asked = samples["prompt_id"].unique()
    yield (
        f"For schema wording, we put {w.count(len(asked), 'prompt')} to "
        f"{models_in(tables, samples)} under the variants "
        f"{w.listed(in_order(samples['variant'].unique()), 12)}."
    )
    if (distinct := Units(tables["schema_prompts"]).count(asked)) < len(asked):
        yield f"Prompts with the same words were averaged and counted as one, which leaves {distinct:,}."
    if deliveries := samples["delivery"].drop_nulls().unique().sort().to_list():
        yield f"The schema was delivered by {w.listed(deliveries)}."
    if len(sampled := samples.filter(method="sampled")):
        sizes = sampled.group_by("model", "temperature").agg(pl.max("sample"))["sample"]
        yield (
            f"Samples per prompt and variant: {span(sizes)}, of up to {known.get('schema.max_tokens')} "
            "tokens. Jensen-Shannon divergence from the baseline was tested by permuting samples within "
            "prompts."
        )
    if "exact" in samples["method"]:
        yield "Exact runs read token probabilities, and test whether the mean divergence exceeds the bound."
    yield (
        "Intervals resample prompts, Holm's adjustment covers a cohort's fields and variants, and the bound "
        f"is {known.get('schema.equivalence')} bits."
    )
    if len(choices := tables["schema_choices"]):
        yield (
            "Each variant's accuracy was compared with the baseline's by Gaffke's test, paired over prompts, "
            "with its own Holm adjustment, which also widens its intervals, and a bound of "
            f"{100 * choices['bound'][0]:g} points. These comparisons are exploratory."
        )
    for source in tables["schema_labels"].filter(labelling=1)["source"].drop_nulls().unique().sort():
        if source.startswith("rule:"):
            yield f"Accuracy is against rule-labelled answers ({source}), not real outcomes."
        else:
            yield f"Accuracy is against the labels in {source}."
