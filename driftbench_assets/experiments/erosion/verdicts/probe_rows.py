"""One cohort's verdicts, means and retention on the probes."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from driftbench_assets.engine.work import Work
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.sources.probes import FLOOR
from driftbench_assets.experiments.erosion.sources.tables import EROSION_RETENTION
from driftbench_assets.experiments.erosion.verdicts.answers import Measured, Plan
from driftbench_assets.experiments.erosion.verdicts.deciding import Row
from driftbench_assets.experiments.erosion.verdicts.measured import by_unit, house_scores
from driftbench_assets.experiments.erosion.verdicts.probes import comparable, probe_answers
from driftbench_assets.experiments.erosion.verdicts.roles import Roles, locked_plan, locked_probes
from driftbench_assets.experiments.erosion.verdicts.tables import EROSION_SCORE_MEANS, EROSION_SCORE_VERDICTS
from driftbench_assets.storage.declaration import Table


def _as_planned(
    scores: pl.DataFrame, plan: Plan, probes: Sequence[str], cells: Sequence[ErosionCell]
) -> pl.DataFrame:
    """A planned score takes no probe that was added later, nor the floor's sessions for a larger new arm."""
    sessions = max(cell.sessions for cell in [each for each in cells if each.arm in plan.arms] or cells)
    planned = pl.col("probe").is_in(probes) & ((pl.col("arm") != FLOOR) | (pl.col("session") <= sessions))
    return scores.filter(planned | ~pl.col("score").is_in(plan.scores))


def probe_rows(work: Work, cells: Sequence[ErosionCell], roles: Roles) -> dict[Table, list[Row]]:
    study, inputs = work.workspace.study, inputs_of(work.workspace)
    erosion, plan = inputs.erosion, locked_plan(roles.lock, cells, "probes")
    scores = work.read(t.EROSION_SCORES).filter(source="probes")
    if plan:
        scores = _as_planned(scores, plan, locked_probes(roles.lock), cells)
    conditions = [
        Measured(rule.name, erosion.rule_equivalence, judged=bool(rule.judge), needs_context=True)
        for rule in erosion.probe_rules
    ]
    margins = [
        Measured(f"margin:{name}", erosion.equivalence, is_share=False, is_rule=False, needs_context=True)
        for name in (study.embedders if erosion.has_margin else ())
    ]
    frame, source = by_unit(comparable(scores), erosion.unit_chats), {"source": "probes"}
    rows: dict[Table, list[Row]] = defaultdict(list)
    # A further embedder is a check of robustness, so it neither joins the family nor burdens it.
    families = [([*house_scores(inputs), *conditions, *margins[:1]], plan)]
    for position, (measured, own_plan) in enumerate([*families, *(([m], None) for m in margins[1:])]):
        found = probe_answers(
            frame, measured, study.alpha, erosion.shares_orders, own_plan, erosion.unit_chats
        )
        by_name = {score.name: score for score in measured}
        for row in found.verdicts:
            row |= source | {"scope": "on these probes"} | ({"family": None} if position else {})
            row["role"] = roles.of(row, by_name[row["score"]])
        rows[EROSION_SCORE_VERDICTS] += found.verdicts
        rows[EROSION_SCORE_MEANS] += [row | source for row in found.means]
        rows[EROSION_RETENTION] += found.retention
    return rows
