"""The judge against people's labels, in the findings and the report."""

from collections.abc import Iterator

import polars as pl

from driftbench_assets.experiments.erosion.scoring.labels.tables import EROSION_JUDGE_AGREEMENT, LABELS_CHECK
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, Caution, Columns, Paragraph, grid
from driftbench_assets.report.selection import Cohort, Row, Tables, cohorts
from driftbench_assets.stats.proportions import Share, share_difference

_ERRORS = {
    "false_alarm_rate": ("raises more false alarms", "can look like a fall"),
    "miss_rate": ("misses more breaks", "can hide a fall"),
}


def agreement_lines(tables: Tables, cohort: Cohort, rule: str) -> Iterator[str]:
    """Nothing for a rule without labels."""
    parts = _parts(tables, cohort, rule)
    if not (whole := parts.get("all")):
        return
    errors = [
        f"{verb} {whole[count]:,} of the {whole[among]:,} that they found {found}"
        for verb, count, among, found in (
            ("flagged", "false_alarms", "not_broken", "fine"),
            ("missed", "misses", "broken", "broken"),
        )
        if whole[among]
    ]
    yield (
        f"The judge agreed with people on {w.percent(whole['agreement'])} of "
        f"{w.count(whole['labelled'], 'labelled reply', 'labelled replies')}: it {' and '.join(errors)}."
        + ("" if whole["broken"] else " They found no break, so it is not known whether it would see one.")
        + ("" if whole["correcting"] else " These labels correct nothing yet; `driftbench status` says why.")
    )
    yield from _later_errors(parts)


def judge_drifts(tables: Tables, cohort: Cohort, rule: str) -> bool:
    return any(_later_errors(_parts(tables, cohort, rule)))


def agreement_section(tables: Tables) -> Iterator[Block]:
    """With no heading of its own. Nothing for a study without a draw or labels."""
    rows = tables[EROSION_JUDGE_AGREEMENT.name]
    if len(rows):
        yield Paragraph(
            "A false alarm is a reply that the judge called broken and a person did not. A miss is the "
            "reverse. Kappa is 1 for full agreement, and 0 for what guessing would reach. "
            f"Brackets hold {w.confidence(tables)} intervals."
        )
    columns: Columns = {
        "Rule": "rule",
        "Turns": lambda row: "all" if row["part"] == "all" else f"{row['part']} ({_span(row)})",
        "Labelled": lambda row: w.whole(row["labelled"]),
        "Agreement": lambda row: _ranged(row, "agreement"),
        "Kappa": lambda row: "" if row["kappa"] is None else f"{row['kappa']:.2f}",
        "False alarms": lambda row: _errors(row, "false_alarms", "not_broken", "false_alarm_rate"),
        "Misses": lambda row: _errors(row, "misses", "broken", "miss_rate"),
    }
    for cohort in cohorts(rows):
        own = cohort.rows(rows).sort("rule", "part")
        yield from grid(f"The judge against people's labels in {cohort.label}", own.to_dicts(), columns)
        for rule in own["rule"].unique(maintain_order=True):
            yield from (Caution(f"{rule}: {line}") for line in _later_errors(_parts(tables, cohort, rule)))
    unused = tables["gates"].filter(~pl.col("passed"), gate=LABELS_CHECK)
    yield from map(Caution, unused["detail"].unique(maintain_order=True))


def _parts(tables: Tables, cohort: Cohort, rule: str) -> dict[str, Row]:
    rows = cohort.rows(tables[EROSION_JUDGE_AGREEMENT.name]).filter(rule=rule)
    return {row["part"]: row for row in rows.to_dicts()}


def _later_errors(parts: dict[str, Row]) -> Iterator[str]:
    for rate, (does, consequence) in _ERRORS.items():
        early, late = (_share(parts.get(part), rate) for part in ("early", "late"))
        if early and late and share_difference(late, early).low > 0:
            yield (
                f"Warning: the judge {does} late in the chat ({w.percent(late.value)} from turn "
                f"{parts['late']['first_turn']}, against {w.percent(early.value)} before), which "
                f"{consequence}."
                + (" Corrected figures allow for that." if parts["all"]["correcting"] else "")
            )


def _share(row: Row | None, name: str) -> Share | None:
    return (
        Share(row[name], row[f"{name}_low"], row[f"{name}_high"]) if row and row[name] is not None else None
    )


def _span(row: Row) -> str:
    return "–".join(map(str, dict.fromkeys([row["first_turn"], row["last_turn"]])))


def _ranged(row: Row, name: str) -> str:
    return w.ranged(row[name], row[f"{name}_low"], row[f"{name}_high"], w.percent)


def _errors(row: Row, count: str, among: str, rate: str) -> str:
    return f"{row[count]:,} of {row[among]:,}: {_ranged(row, rate)}" if row[among] else ""
