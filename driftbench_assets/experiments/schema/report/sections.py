"""The report's schema tables and side-by-side texts."""

from collections.abc import Callable, Iterator

import polars as pl

from driftbench_assets.experiments.schema.model import Statistic
from driftbench_assets.experiments.schema.report.evidence import mistakes
from driftbench_assets.experiments.schema.report.verdicts import (
    CohortVerdicts,
    chance,
    guessing,
    with_interval,
)
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, Columns, Paragraph, Quotes, grid, headed
from driftbench_assets.report.selection import Cohort, Row, Tables, cohorts, rows_by

MOST_EXAMPLE_COHORTS = 4
MOST_EXAMPLE_FIELDS = 4
_LONGEST_QUOTE = 600
_PICKS = ("most divergent", "median", "least divergent")


def terms(tables: Tables) -> dict[str, str]:
    if tables["schema_verdicts"].is_empty():
        return {}
    return {
        "Variant": "One wording of your schema. The baseline is your own.",
        "Comparison": "One field under one variant, against the same field under the baseline.",
        "Beyond chance": "Leaving out the answers that change between two samples of one wording.",
        "Bits": "How far apart two sets of answers are, from 0 (the same) to 1 (none in common).",
        "Arity": "How many answers a field allows.",
    }


def results(tables: Tables) -> Iterator[Block]:
    for cohort in cohorts(tables["schema_results"]):
        yield from headed(cohort.label, _cohort(tables, cohort))
    agreement: Columns = {
        "Field": "field",
        "Cohen's κ": lambda row: w.number(row["kappa"]),
        "Agreement": lambda row: w.percent(row["agreement"]),
        "Prompts": lambda row: w.whole(row["n"]),
        "First": "first_source",
        "Second": "second_source",
    }
    rows = rows_by(tables["schema_label_agreement"], "field")
    yield from headed("Labels", grid("Agreement between the two labellings", rows, agreement))


def _cohort(tables: Tables, cohort: Cohort) -> Iterator[Block]:
    found = CohortVerdicts(tables, cohort)
    metrics = found.results

    def metric(name: str, form: w.Format = w.number) -> Callable[[Row], str]:
        return lambda row: (
            with_interval(own, form) if (own := found.statistic(name, row["variant"], row["field"])) else ""
        )

    key: Columns = {"Field": "field", "Variant": "variant"}
    choices: Columns = {
        **key,
        "Verdict": lambda row: row["verdict"] + (", recommended" if row["recommended"] else ""),
        "Accuracy": lambda row: w.percent(row["accuracy"]),
        "Baseline": lambda row: w.percent(row["baseline_accuracy"]),
        "Gain, in points": lambda row: w.estimate(row, w.fine_points),
        "Holm p": lambda row: w.p_value(row["p_adjusted"]),
        "Prompts": lambda row: w.whole(row["n"]),
        "Prompts needed": lambda row: w.whole(row["prompts_needed"]),
        "Extra input tokens": lambda row: w.whole(row["extra_tokens"]),
        "Extra output tokens": lambda row: w.whole(row["extra_output_tokens"]),
    }
    rows = rows_by(cohort.rows(tables["schema_choices"]), "field", "variant")
    yield from grid("Which wording is more accurate (exploratory)", rows, choices)
    yield from mistakes(tables, cohort)
    verdicts: Columns = {
        **key,
        "Verdict": w.verdict,
        "Answers changed": lambda row: _changed(
            row["verdict"], found.statistic("answers_changed", row["variant"], row["field"])
        ),
        "Bits beyond noise": lambda row: w.judged_estimate(row, w.number),
        "Holm p": lambda row: w.p_value(row["p_adjusted"]),
        "Role": "role",
        "Grounds": lambda row: w.sentences(
            w.grounds(row, w.number, "is on these very prompts"), row["caveat"] or ""
        ),
    }
    yield from grid(
        "Whether the answers change",
        rows_by(cohort.rows(tables["schema_verdicts"]), "field", "variant"),
        verdicts,
    )
    ranking: Columns = {
        "Rank": lambda row: str(row["rank"]),
        "Field": "field",
        "Arity": lambda row: w.whole(row["arity"]),
        "Mean bits beyond noise": lambda row: w.estimate(row, w.number, "sensitivity"),
        "Strongest variant": lambda row: (
            f"{row['strongest_variant']} ({w.number(row['strongest_estimate'])})"
        ),
    }
    ranked = cohort.rows(tables["schema_sensitivity"]).sort("rank").to_dicts()
    yield from grid("Fields, by how much they depend on their wording", ranked, ranking)
    valid = dict(metrics.filter(metric="validity").select("variant", "estimate").iter_rows())
    accuracy: Columns = {
        **key,
        "Accuracy": metric("accuracy", w.percent),
        "Valid outputs": lambda row: w.percent(valid[row["variant"]]),
        "Where labellings agree": metric("accuracy_agreed", w.percent),
        "Chance": lambda row: w.percent(chance(tables, row)),
        "Commonest label": lambda row: w.percent(guessing(tables, row["field"]) or None),
    }
    rows = rows_by(metrics.filter(metric="accuracy"), "field", "variant")
    yield from grid("Accuracy (an invalid output counts as wrong)", rows, accuracy)
    validity: Columns = {"Variant": "variant", "Valid outputs": metric("validity", w.percent)}
    yield from grid("Validity", rows_by(metrics.filter(metric="validity"), "variant"), validity)
    others: Columns = {
        **key,
        "Divergence": metric("js"),
        "Noise floor": metric("js_null"),
        "Entropy": metric("entropy"),
        "Change in entropy": metric("delta_h", w.signed),
        "Mutual information": metric("mutual_information"),
        "Top answer changes": metric("mode_flip_rate", w.percent),
    }
    caption = "Other metrics, in bits"
    if cohort.method != "exact":
        caption += "; sampling biases divergence and mutual information upward, and entropy downward"
    yield from grid(
        caption, rows_by(metrics.filter(metric="entropy"), "field", "variant"), others, folded=True
    )


def _changed(verdict: str, share: Statistic | None) -> str:
    """Its interval is over prompts in general, so it stands only beside a verdict that it agrees with."""
    if share is None:
        return ""

    def form(value: float | None) -> str:
        return w.percent(value and max(value, 0))

    agrees = share.ci_low is not None and (share.ci_low > 0) == (verdict == "effect")
    return with_interval(share, form) if agrees else form(share.estimate)


def examples(tables: Tables) -> Iterator[Block]:
    rows = tables["schema_examples"]
    groups = cohorts(rows)
    if groups:
        cut = len(groups) > MOST_EXAMPLE_COHORTS or rows["field"].n_unique() > MOST_EXAMPLE_FIELDS
        yield Paragraph(
            "The first valid sample under each variant, for prompts picked by their divergence."
            + (" The table schema_examples has more cohorts or fields." if cut else "")
        )
    for cohort in groups[:MOST_EXAMPLE_COHORTS]:
        for pick in _PICKS:
            if len(own := cohort.rows(rows).filter(picked_as=pick)):
                yield from headed(f"{cohort.label}: the {pick} prompt", _side_by_side(tables, own, pick))


def _side_by_side(tables: Tables, rows: pl.DataFrame, pick: str) -> Iterator[Block]:
    prompt = rows["prompt_id"][0]
    for text in tables["schema_prompts"].filter(prompt_id=prompt)["text"]:
        yield Quotes("Prompt", [(prompt, w.shortened(text, _LONGEST_QUOTE))], folded=pick != _PICKS[0])
    for field in rows["field"].unique().sort().head(MOST_EXAMPLE_FIELDS):
        texts = [
            (
                row["variant"],
                "(no valid sample)" if row["text"] is None else w.shortened(row["text"], _LONGEST_QUOTE),
            )
            for row in rows_by(rows.filter(field=field), "variant")
        ]
        yield Quotes(field, texts, side_by_side=True, folded=pick != _PICKS[0])
