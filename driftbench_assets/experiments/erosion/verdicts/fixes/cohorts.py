"""One cohort's rows of the fixes' tables, from the warehouse."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import polars as pl

from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.verdicts.compared_scores import ComparedScore, compared_scores
from driftbench_assets.experiments.erosion.verdicts.fixes.choosing import (
    Row,
    choose,
    pair_checks,
    sessions_needed,
)
from driftbench_assets.experiments.erosion.verdicts.fixes.costs import chat_costs
from driftbench_assets.experiments.erosion.verdicts.measurements import evidence_on


def deciding_scores(workspace: Workspace) -> list[ComparedScore]:
    """Those of `compare`, with the study's own bounds. The margin counts only where there is no rule."""
    inputs = inputs_of(workspace)
    erosion, own = inputs.erosion, {scorer.name for scorer in inputs.own_scorers}
    rules = {rule.name for rule in (*erosion.rules, *erosion.probe_rules)}
    scores = []
    for score in compared_scores(workspace):
        if score.name in rules or (rules and score.measure == "answered"):
            scores.append(replace(score, tolerance=erosion.rule_equivalence, setting="`rule_equivalence`"))
        elif score.name in own or score.measure == "answered":
            scores.append(score)
        elif not rules and score.measure != "decay":
            scores.append(replace(score, tolerance=erosion.equivalence, setting="`equivalence`"))
    return scores


def _checks(work: Work, scores: Sequence[ComparedScore], cheap: ErosionCell, dear: ErosionCell) -> list[Row]:
    def row(score: ComparedScore, verdict: str, reason: str) -> Row:
        place = {"arm": cheap.arm, "reference": dear.arm, "measure": score.measure, "item": score.item}
        return place | {"verdict": verdict, "reason": reason, "better": False, "bound": score.tolerance}

    # Chats that end early may never reach a probe.
    late = work.read(t.EROSION_SCORES).filter(pl.col("turn") > 0, source="probes")["arm"]
    asked = [score for score in scores if score.source == "turns" or (cheap.arm in late and dear.arm in late)]
    measured = evidence_on(asked, work.workspace, work.tables, dear, cheap).rows
    compared = {(each.measure, each.item) for each in measured}
    return [
        *pair_checks(cheap, dear, measured, work.workspace.study.alpha),
        *(
            row(score, "not_applicable", "It applied to no reply in either arm.")
            if score in asked
            else row(score, "inconclusive", "No chat of an arm reached a probe. Lower `depths`.")
            for score in scores
            if (score.measure, score.item) not in compared
        ),
    ]


def _weakest(work: Work) -> dict[str, Row]:
    """By arm."""
    erosion = inputs_of(work.workspace).erosion
    rules = [rule.name for rule in (*erosion.rules, *erosion.probe_rules)]
    scored = work.read(t.EROSION_SCORES).filter(
        pl.col("score").is_in(rules), pl.col("turn") > 0, status="scored"
    )
    key = ["arm", "score", "source"]
    kept = scored.group_by(key).agg(pl.mean("value"))
    lowest = kept.sort(pl.col("value").round(9), *key).unique("arm", keep="first")
    return {
        arm: {"weakest_rule": score, "weakest_source": source, "weakest_kept": value}
        for arm, score, source, value in lowest.iter_rows()
    }


def fix_rows(work: Work, cells: Sequence[ErosionCell]) -> tuple[list[Row], list[Row]]:
    """The rows of `erosion_fixes` and of `erosion_fix_checks`, for two or more deployable cells."""
    workspace, by_arm = work.workspace, {cell.arm: cell for cell in cells}
    turns = work.read(t.EROSION_TURNS).filter(pl.col("arm").is_in(list(by_arm)))
    costs = chat_costs(turns, workspace.study.models[cells[0].model], inputs_of(workspace).materials)
    arms, scores = costs["arm"].to_list(), deciding_scores(workspace)
    pairs = combinations([by_arm[arm] for arm in arms], 2)
    checks = [row for cheap, dear in pairs for row in _checks(work, scores, cheap, dear)]
    verdicts, weakest, rows = choose(arms, checks), _weakest(work), costs.to_dicts()
    for row in rows:
        row |= {"verdict": verdicts[row["arm"]], **weakest.get(row["arm"], {})}
        if row["verdict"] in ("undecided", "promising"):
            row["sessions_needed"] = sessions_needed([each for each in checks if each["arm"] == row["arm"]])
    return rows, checks
