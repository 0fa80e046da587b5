"""The trend of the users' own margins where no script fixed them. The replies follow their topics."""

import polars as pl

from driftbench_assets.experiments.erosion.margin.cohort import Cohort, Frames
from driftbench_assets.experiments.erosion.margin.panel import chat_change, estimate_of, panel_of
from driftbench_assets.experiments.erosion.margin.rows import result, results_of, tested

_WHY = "It needs two chats whose users' messages vary, at two or more turns with a scored reply."


def run(cohort: Cohort) -> Frames:
    if not (cohort.recorded or cohort.simulated):
        return results_of(cohort, [])
    panel = panel_of(cohort, pl.when(pl.col("margin").is_finite()).then("user_margin"))
    changes = {arm: estimate_of(panel, chat_change, arm) for arm in panel.arms}
    rows = [
        result("user_chat_change", arm) | tested(change, cohort.design.alpha, why=_WHY)
        for arm, change in changes.items()
    ]
    return results_of(cohort, rows)
