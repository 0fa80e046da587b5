"""A log's breaks by day. Each day is a partition, so a new file leaves the other days as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date

import polars as pl

from driftbench_assets.engine.partitions import Axis
from driftbench_assets.engine.step import Result, Step, Work, writers_of
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell, erosion_cells
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.scoring.outcomes import chat_outcomes
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.storage import common_tables as c
from driftbench_assets.storage.declaration import Column, Table
from driftbench_assets.study.cells import Cell
from driftbench_assets.study.settings import StudySettings

EROSION_DAYS = Table(
    "erosion_days",
    "One row per log, day and score that is kept or broken. A judged rule has the judge's own answers, and "
    "no row for a day that waits for the judge.",
    key=(
        c.MODEL,
        Column("score", "VARCHAR", "The name of the rule or scorer."),
        Column("day", "DATE", "The day on which the chats began, in UTC."),
    ),
    values=(
        Column("chats", "BIGINT", "Chats in which the rule applied and could be checked."),
        Column("breaking_chats", "BIGINT", "Those with a break."),
        Column(
            "unknown_chats", "BIGINT", "Chats with no known break, and a reply that could not be checked."
        ),
    ),
)


def _logs(study: StudySettings) -> list[ErosionCell]:
    return [cell for cell in erosion_cells(study) if cell.recorded]


def _days(workspace: Workspace, log: Cell) -> Mapping[date, str]:
    return inputs_of(workspace).transcripts[log.model].days


def _counts(work: Work, log: str) -> pl.DataFrame:
    """The rows of all the log's days."""
    inputs = inputs_of(work.workspace)
    shares = [each.name for each in inputs.erosion.rules] + [s.name for s in inputs.own_scorers if s.is_share]
    chats = inputs.transcripts[log].index.drop_nulls("started_at")
    scores = work.read(t.EROSION_SCORES, "score", "session", "value", "status")
    scores = scores.filter(pl.col("score").is_in(shares))
    counts = (
        chat_outcomes(scores, chats, ())
        .group_by("score", "day")
        .agg(
            chats=((pl.col("applied") > 0) & ~pl.col("unknown")).sum(),
            breaking_chats=pl.sum("broken"),
            unknown_chats=pl.sum("unknown"),
        )
    )
    return (
        scores.join(chats.select("session", day=pl.col("started_at").dt.date()), "session")
        .select("score", "day")
        .unique()
        .join(counts, ["score", "day"], "left")
        .fill_null(0)
        .with_columns(model=pl.lit(log))
        .sort("day", "score")
    )


def _counted(workspace: Workspace) -> dict[tuple[str, ...], pl.DataFrame]:
    """By the log and the versions of its scores, which are so read once for all its days."""
    return {}


@Step(group="erosion_days", version=1, axis=Axis(_logs, "cell", days=_days), tables=(EROSION_DAYS,))
def erosion_days(work: Work) -> Result:
    """For one day of a log: the chats in which each rule applied, and those that break it."""
    log, counted = work.partition.cells[0].model, work.workspace.once(_counted)
    if (key := (log, *(receipt.version for receipt in work.receipts))) not in counted:
        counted[key] = _counts(work, log)
    return Result({EROSION_DAYS.name: counted[key].filter(day=work.partition.day)})


def steps(study: StudySettings, earlier: Sequence[Step]) -> list[Step]:
    erosion = erosion_of(study)
    if not (erosion.transcripts and (erosion.rules or erosion.scorers)):
        return []
    return [replace(erosion_days, needs=writers_of(earlier, t.EROSION_SCORES))]
