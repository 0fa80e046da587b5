"""The report's tables of the rules and scorers."""

from collections.abc import Iterator

import polars as pl

from driftbench_assets.experiments.erosion.report.labels import agreement_section
from driftbench_assets.experiments.erosion.report.rule_findings import breaks
from driftbench_assets.experiments.erosion.report.sections import contrast
from driftbench_assets.experiments.erosion.report.selection import on_primary
from driftbench_assets.experiments.erosion.report.standings import Standing, by_cohort
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, Columns, grid, headed
from driftbench_assets.report.selection import Row, Tables, cohorts, facts, rows_by

_BASES = {"judge": "the judge", "corrected": "the judge, corrected by people's labels"}
_QUESTIONS = {"level": "Last turn differs", "flattening": "Trend differs"}


def house_rules(tables: Tables, found: list[Standing]) -> Iterator[Block]:
    if not found:
        return
    rules = [{"name": name, "text": text} for name, text in sorted(facts(tables, "rule.").items())]
    yield from grid("The rules", rules, {"Rule": "name", "Requirement": "text"})
    for cohort, own in by_cohort(found).items():
        yield from headed(cohort.label, [*_levels(own), *_verdicts(own)])
    yield from headed("The judge against people", agreement_section(tables))


def _levels(found: list[Standing]) -> Iterator[Block]:
    rows = []
    for standing in found:
        for arm in standing.arms:
            level = w.estimate(arm.pooled, standing.level, "mean") if arm.mean is not None else "not checked"
            counts = arm.counts
            flagged = breaks(counts) + ", by the judge alone" * (arm.pooled["basis"] == "corrected")
            rows.append(
                {
                    "Rule or scorer": standing.name,
                    "Arm": arm.name,
                    "Kept": level if standing.is_share else "",
                    "Mean score": "" if standing.is_share else level,
                    "Broken by": flagged if standing.is_share and counts["breaks"] else "",
                    "Turns where it applies": f"{counts['scored']:,} of {counts['turns']:,}",
                    "Failed judgments": w.whole(counts["failed"]) if standing.judged else "",
                    "According to": _BASES.get(arm.pooled["basis"], ""),
                }
            )
    yield from grid("How often each is kept", rows, {name: name for name in rows[0]})


def _verdict(standing: Standing, row: Row) -> str:
    return w.verdict(row, standing.bound(row) if row["bound"] is not None else "")


def _verdicts(found: list[Standing]) -> Iterator[Block]:
    rows = [row | {"of": standing} for standing in found for row in standing.verdicts]
    columns: Columns = {
        "Rule or scorer": "score",
        "Question": lambda row: _QUESTIONS[row["question"].partition(":")[0]],
        "Arms": contrast,
        "Verdict": lambda row: _verdict(row["of"], row),
        "Estimate": lambda row: row["of"].change(row),
        "Best split": _split,
        "Holm p": lambda row: w.p_value(row["p_adjusted"]),
        "Role": "role",
        "Grounds": lambda row: row["of"].grounds(row),
    }
    decay_columns = {name: cell for name, cell in columns.items() if name != "Question"}
    yield from grid("Whether each falls", [row for row in rows if not row["reference"]], decay_columns)
    yield from grid("Between arms", [row for row in rows if row["reference"]], columns)


def _split(row: Row) -> str:
    if row["verdict"] != "effect" or row["split_turn"] is None:
        return ""
    before, after = (row["of"].level(row[name]) for name in ("before_split", "from_split"))
    return f"{before}, then {after} from turn {row['split_turn']}"


def rules_against_margin(tables: Tables) -> Iterator[Block]:
    pooled = tables["erosion_compliance"].filter(pl.col("turn").is_null())
    for cohort in cohorts(pooled) if len(tables["erosion_verdicts"]) else ():
        results = cohort.rows(on_primary(tables, "erosion_results"))
        yield from _compliance(cohort.label, cohort.rows(pooled), results)


def _compliance(name: str, pooled: pl.DataFrame, results: pl.DataFrame) -> Iterator[Block]:
    tested = results.filter(pl.col("analysis").str.starts_with("rule_"), status="ok").to_dicts()
    found = {(row["analysis"], row["arm"], row["specification"]): w.estimate(row) for row in tested}
    columns: Columns = {
        "Rule": lambda row: row["rule"] or "(every rule)",
        "Arm": "arm",
        "Kept": lambda row: w.estimate(row, w.percent, "compliance"),
        "Replies": lambda row: w.whole(row["replies"]),
        "Change in share per turn": lambda row: found.get(("rule_slope", row["arm"], row["rule"]), ""),
        "Correlation with margin": lambda row: found.get(
            ("rule_margin_correlation", row["arm"], row["rule"]), ""
        ),
    }
    if pooled["rule"].drop_nulls().n_unique() == 1:
        pooled = pooled.drop_nulls("rule")
    caption = f"The rules beside the margin in {name} (no verdict rests on these)"
    yield from grid(caption, rows_by(pooled, "rule", "arm"), columns, folded=True)
