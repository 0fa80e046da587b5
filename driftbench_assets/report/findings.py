"""The study's answer in a few plain lines."""

from collections.abc import Iterator, Sequence

import polars as pl

from driftbench_assets.report import wording as w
from driftbench_assets.report.chapter import Chapter
from driftbench_assets.report.selection import Tables, facts
from driftbench_assets.storage.database import ON_REQUEST
from driftbench_assets.study.cells import make_key


def findings(tables: Tables, chapters: Sequence[Chapter]) -> list[str]:
    """For a terminal: warnings, then a heading and indented lines per cohort. Plain text, with no markup."""
    lines = [w.one_line(text) for text in cautions(tables)]
    for finding in (finding for chapter in chapters for finding in chapter.findings):
        lines += [w.one_line(finding.heading), *(f"  {w.one_line(line)}" for line in finding.lines)]
    return [*lines, closing(tables, chapters)]


def closing(tables: Tables, chapters: Sequence[Chapter]) -> str:
    if not any(chapter.findings for chapter in chapters):
        return "There are no results yet."
    caveats = (caveat for chapter in chapters for caveat in chapter.caveats)
    return " ".join([f"Brackets hold {w.confidence(tables)} intervals.", *caveats])


def unfinished(tables: Tables) -> pl.DataFrame:
    """The partitions that results lack."""
    lacking = tables["partitions"].filter(pl.col("state") != "fresh", pl.col("reason").ne_missing(ON_REQUEST))
    return lacking.sort("state", "asset", "partition_key")


def _on_request(tables: Tables, lacking: pl.DataFrame) -> str:
    """A plain `run` never brings these up to date."""
    models = {key.partition("~")[0] for key in lacking["partition_key"].drop_nulls()}
    names = [
        name for name in facts(tables).get("on_request", "").split(", ") if name and make_key(name) in models
    ]
    return "".join(f" Only `run --model {name}` calls `{name}`." for name in names)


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
        advice = _on_request(tables, lacking)
        yield f"The results are incomplete. Partitions left out: {states}, in {assets}.{advice}"
    if amended := tables["deviations"].filter(kind="amendment")["item"].unique().sort().to_list():
        yield f"The plan was amended after it was locked: {w.listed(amended, 3)}."
