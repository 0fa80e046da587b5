"""The schema verdicts in at most four plain lines a cohort. No sentence says more than its verdict."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from driftbench_assets.experiments.schema.prompts import Units
from driftbench_assets.experiments.schema.report.decision import decision
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Finding
from driftbench_assets.report.selection import Row, Tables, cohorts, facts, rows_by

_MOST_NAMED = 3


def schema_findings(tables: Tables) -> Iterator[Finding]:
    compared = pl.concat([tables["schema_verdicts"], tables["schema_choices"]], how="diagonal")
    for cohort in cohorts(compared):
        verdicts, results, choices = (
            cohort.rows(tables[name]) for name in ("schema_verdicts", "schema_results", "schema_choices")
        )
        least = float(facts(tables).get("schema.min_validity", 0))
        changes = [*_changes(verdicts, results, alone=choices.is_empty()), *_anchor(verdicts, results)]
        doubts = [*_validity(results, verdicts, least), *near_guessing(results, choices, tables)]
        lines = [*decision(choices), " ".join(changes), " ".join(doubts)]
        roles = w.listed(verdicts["role"].unique().sort()) or "exploratory"
        if len(choices) and roles != "exploratory":
            roles += ", but exploratory on accuracy"
        heading = f"Schema wording in {cohort.label}, on these prompts; {roles}"
        yield Finding(heading, [line for line in lines if line])


def _pair(row: Row) -> str:
    return f"`{row['field']}` under `{row['variant']}`"


def _changes(verdicts: pl.DataFrame, results: pl.DataFrame, alone: bool) -> Iterator[str]:
    """Where these sentences stand `alone`, with no decision before them, they also say what is still open."""

    def share(rows: pl.DataFrame) -> str:
        return f"{len(rows)} of {w.count(len(verdicts), 'comparison')}"

    sizes = results.filter(metric="answers_changed").select("variant", "field", changed="estimate")
    effects = verdicts.filter(verdict="effect").join(sizes, ["variant", "field"], "left")
    if len(effects):
        yield _effects(effects, verdicts["field"].n_unique() > 1)
    if len(none := verdicts.filter(verdict="no_effect")) and (alone or effects.is_empty()):
        yield f"The answers stay practically the same in {share(none)}."
    if len(open_ := verdicts.filter(verdict="inconclusive")) and (alone or effects.is_empty()):
        row = open_.sort("prompts_needed", "field", "variant").row(-1, named=True)
        # The other obstacles are named by the reason's first sentence; this one gives the bound in bits.
        reason = row["reason"].split(" bits. ")[-1]
        yield f"A change of answers is neither shown nor ruled out in {share(open_)}. {reason}"
    if len(untested := verdicts.filter(verdict="not_applicable")):
        reasons = " ".join(untested["reason"].drop_nulls().unique().sort())
        yield f"A change of answers was not tested in {share(untested)}. {reasons}"


def _effects(effects: pl.DataFrame, several: bool) -> str:
    """Each variant once, with the field that it changes most."""
    ranked = effects.sort("changed", "field", "variant", descending=[True, False, False], nulls_last=True)
    rows = ranked.unique("variant", keep="first", maintain_order=True).to_dicts()
    parts = []
    for row in rows:
        hundred = round(100 * (row["changed"] or 0))
        size = "some answers" if hundred < 1 else f"{w.count(hundred, 'answer')} in 100"
        where = f" on `{row['field']}`" * several
        parts.append(f"`{row['variant']}` changes {size}{where}")
    sampled = effects["method"][0] == "sampled" and effects["temperature"][0] > 0
    few_samples = sampled and any(row["changed"] != 1 for row in rows)
    return f"Beyond chance, {w.listed(parts, _MOST_NAMED)}{' (a low estimate)' * few_samples}."


def _anchor(verdicts: pl.DataFrame, results: pl.DataFrame) -> Iterator[str]:
    """At temperature 0 there may be one sample and so no test, but the changed answers can be counted."""
    flips = rows_by(results.filter(metric="mode_flip_rate", status="ok", temperature=0), "field", "variant")
    if flips and "effect" not in verdicts["verdict"]:
        row = max(flips, key=lambda row: row["estimate"])
        where = f"most often for {_pair(row)}" if row["estimate"] else "in no comparison"
        yield f"At temperature 0 the answer changes {where}: on {w.estimate(row, w.percent)} of prompts."


def _validity(results: pl.DataFrame, verdicts: pl.DataFrame, least: float) -> Iterator[str]:
    validity = results.filter(metric="validity")
    if len(low := validity.filter(pl.col("estimate") < least)):
        shares = w.listed(
            f"{w.percent(row['estimate'])} under `{row['variant']}`" for row in rows_by(low, "variant")
        )
        wrong = "count as wrong, and " * ("accuracy" in results["metric"])
        yield f"Few outputs are valid: {shares}. The rest {wrong}may bias the count of changed answers."
    elif len(caveats := verdicts.drop_nulls("caveat")):
        yield f"Caveats apply to {w.count(len(caveats), 'comparison')} of answers; the report gives them."


def guessing(tables: Tables, field: str) -> float:
    """The accuracy of always giving the commonest label."""
    labels = tables["schema_labels"].filter(field=field, labelling=1).select("prompt_id", "value")
    weights, totals = (
        Units(tables["schema_prompts"]).weights(labels["prompt_id"]),
        defaultdict[str, float](float),
    )
    for prompt, value in labels.iter_rows():
        totals[value] += weights[prompt]
    return max(totals.values(), default=0) / max(sum(totals.values()), 1)


def chance(tables: Tables, row: Row) -> float | None:
    """The accuracy of a random answer. A list has no natural one."""
    return None if tables["schema_fields"].filter(field=row["field"])["repeated"].any() else 1 / row["arity"]


def near_guessing(results: pl.DataFrame, choices: pl.DataFrame, tables: Tables) -> Iterator[str]:
    """Warns if the wording that the decision ends on may be no better than a guess."""
    variant = next(iter(choices.filter("recommended")["variant"]), "baseline")
    weak = []
    for row in rows_by(results.filter(metric="accuracy", variant=variant, status="ok"), "field"):
        random, commonest, low = chance(tables, row), guessing(tables, row["field"]), row["ci_low"] or 0
        if random is not None and low <= random:
            weak.append(f"chance on {w.quoted(row['field'])} ({w.percent(random)})")
        elif low <= commonest:
            weak.append(f"always giving the commonest {w.quoted(row['field'])} ({w.percent(commonest)})")
    if weak:
        name = "Your wording" if variant == "baseline" else f"Even {w.quoted(variant)}"
        yield f"{name} is not shown to beat {w.listed(weak, _MOST_NAMED)}."
