"""One cohort's rows of the verdicts' tables, from the warehouse."""

import polars as pl

from driftbench_assets.engine.step import Result
from driftbench_assets.engine.work import Work
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.verdicts.probe_rows import probe_rows
from driftbench_assets.experiments.erosion.verdicts.roles import Roles
from driftbench_assets.experiments.erosion.verdicts.turn_rows import turn_rows
from driftbench_assets.llm.reply_checks import statuses_balanced


def cohort_result(work: Work) -> Result:
    workspace, cells = work.workspace, work.partition.cells_as(ErosionCell)
    erosion, turns = inputs_of(workspace).erosion, work.read(t.EROSION_TURNS)
    first_calls = turns.group_by("arm").agg(pl.col("called_at").min())
    roles = Roles(workspace.preregistration.lock, cells, first_calls, erosion.judge)
    rows = turn_rows(work, cells, roles)
    if erosion.probes and not cells[0].recorded:
        for table, own in probe_rows(work, cells, roles).items():
            rows[table] += own
    checks_balance = not erosion.has_margin and len(cells) > 1  # Otherwise the margin's analyses do.
    cohort = {"model": cells[0].model, "temperature": cells[0].temperature}
    return Result(
        {table.name: table.conform(table.frame(cohort | row for row in own)) for table, own in rows.items()},
        [statuses_balanced(turns, workspace.study.alpha)] if checks_balance else [],
    )
