"""The schema verdicts in plain words. No sentence says more than its verdict."""

from collections.abc import Iterator

import polars as pl

from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Finding
from driftbench_assets.report.selection import Row, Tables, cohorts, facts, rows_by

_MOST_NAMED = 3


def schema_findings(tables: Tables) -> Iterator[Finding]:
    for cohort in cohorts(tables["schema_verdicts"]):
        verdicts, results = (cohort.rows(tables[name]) for name in ("schema_verdicts", "schema_results"))
        least = float(facts(tables).get("schema.min_validity", 0))
        lines = [*_verdicts(verdicts), *_anchor(results.filter(temperature=0))]
        lines += [*_validity(results, verdicts, least), *_accuracy(results, tables)]
        roles = w.listed(verdicts["role"].unique().sort())
        yield Finding(f"Schema wording in {cohort.label}, on these prompts; {roles}", lines)


def _pair(row: Row) -> str:
    return f"{row['field']} under {row['variant']}"


def _verdicts(verdicts: pl.DataFrame) -> Iterator[str]:
    def share(rows: pl.DataFrame) -> str:
        return f"{len(rows)} of {w.count(len(verdicts), 'comparison')}"

    def sized(rows: pl.DataFrame) -> str:
        ranked = rows.sort("estimate", "field", "variant", descending=[True, False, False]).to_dicts()
        return w.listed((f"{_pair(row)} ({_size(row)})" for row in ranked), _MOST_NAMED)

    effects, moved = verdicts.filter(verdict="effect"), pl.col("variant") == "reordered"
    if len(worded := effects.filter(~moved)):
        yield f"The wording changes the answers in {share(worded)}: {sized(worded)}."
    if len(ordered := effects.filter(moved)):
        yield f"The order of the options changes the answers in {share(ordered)}: {sized(ordered)}."
    if len(none := verdicts.filter(verdict="no_effect")):
        yield f"No change larger than {none['bound'][0]:g} bits in {share(none)}."
    if len(open_ := verdicts.filter(verdict="inconclusive")):
        row = open_.sort("prompts_needed", "field", "variant").row(-1, named=True)
        yield f"Inconclusive in {share(open_)}, such as {_pair(row)} ({_size(row)}). {row['reason']}"
    if len(untested := verdicts.filter(verdict="not_applicable")):
        yield f"Not tested in {share(untested)}. {' '.join(untested['reason'].drop_nulls().unique().sort())}"


def _size(row: Row) -> str:
    small = row["verdict"] == "effect" and row["ci_high"] is not None and row["ci_high"] < row["bound"]
    return f"{w.estimate(row, w.number)} bits" + (", less than the bound" if small else "")


def _anchor(results: pl.DataFrame) -> Iterator[str]:
    """At temperature 0 there may be one sample and so no test, but the changed answers can be counted."""
    flips = rows_by(results.filter(metric="mode_flip_rate", status="ok"), "field", "variant")
    if flips:
        row = max(flips, key=lambda row: row["estimate"])
        where = f"most often for {_pair(row)}" if row["estimate"] else "in no comparison"
        yield f"At temperature 0 the answer changes {where}: on {w.estimate(row, w.percent)} of prompts."


def _validity(results: pl.DataFrame, verdicts: pl.DataFrame, least: float) -> Iterator[str]:
    validity = results.filter(metric="validity")
    if len(low := validity.filter(pl.col("estimate") < least)):
        shares = w.listed(
            f"{w.percent(row['estimate'])} under {row['variant']}" for row in rows_by(low, "variant")
        )
        yield f"Few outputs are valid: {shares}. The rest are left out, which may bias these verdicts."
    elif len(caveats := verdicts.drop_nulls("caveat")):
        row = rows_by(caveats, "variant", "field")[0]
        yield f"Caveats apply to {w.count(len(caveats), 'verdict')}, such as {_pair(row)}. {row['caveat']}"


def guessing(tables: Tables, field: str) -> float:
    """The accuracy of always giving the commonest label."""
    labels = tables["schema_labels"].filter(field=field, labelling=1)["value"]
    return max(labels.unique_counts(), default=0) / max(len(labels), 1)


def _accuracy(results: pl.DataFrame, tables: Tables) -> Iterator[str]:
    rows = rows_by(results.filter(metric="accuracy", variant="baseline", status="ok"), "field")
    # The weakest first, so that the cap cannot hide them.
    rows.sort(key=lambda row: row["estimate"])
    for row in rows[:_MOST_NAMED]:
        chance, commonest, low = 1 / row["arity"], guessing(tables, row["field"]), row["ci_low"] or 0
        line = f"Accuracy on {row['field']} with the baseline: {w.estimate(row, w.percent)}"
        if low <= chance:
            line += f", not shown to be above chance ({w.percent(chance)})"
        elif low <= commonest:
            line += f", not shown to beat always giving the commonest label ({w.percent(commonest)})"
        yield f"{line}."
