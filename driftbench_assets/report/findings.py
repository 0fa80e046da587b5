"""The study's answer in a few plain lines."""

from collections.abc import Iterator

import polars as pl

from driftbench_assets.experiments.erosion.report.findings import erosion_findings
from driftbench_assets.experiments.schema.report.findings import schema_findings
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Finding
from driftbench_assets.report.selection import Tables, on_primary

_OUTPUTS = r"^(report|warehouse|erosion_map|.*_figures)$"


def findings(tables: Tables) -> list[str]:
    """For a terminal: warnings, then a heading and indented lines per cohort. Plain text, with no markup."""
    lines = [w.one_line(text) for text in cautions(tables)]
    for finding in answers(tables):
        lines += [w.one_line(finding.heading), *(f"  {w.one_line(line)}" for line in finding.lines)]
    return [*lines, closing(tables)]


def answers(tables: Tables) -> list[Finding]:
    return [*erosion_findings(tables), *schema_findings(tables)]


def closing(tables: Tables) -> str:
    if on_primary(tables, "erosion_verdicts").is_empty() and tables["schema_verdicts"].is_empty():
        return "There are no results yet."
    text = f"Brackets hold {w.confidence(tables)} intervals."
    if "observational" in tables["erosion_verdicts"]["scope"]:
        text += " Recorded chats are observational: a trend in them does not show its cause."
    return text


def unfinished(tables: Tables) -> pl.DataFrame:
    """The partitions that results lack. The outputs are left out: they are being made as this runs."""
    rows = tables["partitions"].filter(pl.col("state") != "fresh", ~pl.col("asset").str.contains(_OUTPUTS))
    return rows.sort("state", "asset", "partition_key")


def cautions(tables: Tables) -> Iterator[str]:
    failed = tables["gates"].filter(~pl.col("passed")).sort("gate", "partition_key")
    for blocking, name in ((True, "Failed gate"), (False, "Warning")):
        for (gate,), rows in failed.filter(blocking=blocking).group_by("gate", maintain_order=True):
            first, *others = rows["partition_key"]
            place = f" on {first}" if first else ""
            more = f" It also fails on {w.listed(others, 3)}." if others else ""
            yield f"{name}: {gate}{place}. {w.shortened(rows['detail'][0] or '', 400)}{more}"
    if len(lacking := unfinished(tables)):
        states = w.listed(
            f"{n:,} {state}" for state, n in lacking["state"].value_counts().sort("state").rows()
        )
        assets = w.listed(lacking["asset"].unique(maintain_order=True), 3)
        yield f"The results are incomplete. Partitions left out: {states}, in {assets}."
    if amended := tables["deviations"].filter(kind="amendment")["item"].unique().sort().to_list():
        yield f"The plan was amended after it was locked: {w.listed(amended, 3)}."
