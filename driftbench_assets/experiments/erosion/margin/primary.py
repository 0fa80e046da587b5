"""H1, H2 and the last-turn level; every other arm's decay; the trajectories."""

import math

from driftbench_assets.experiments.erosion.margin.cohort import Cohort, Frames
from driftbench_assets.experiments.erosion.margin.panel import (
    CONTROL,
    TREATMENT,
    Panel,
    absent,
    chat_mean,
    estimate_of,
    last_turn,
    panel_of,
    samples,
    slope,
)
from driftbench_assets.experiments.erosion.margin.rows import (
    Row,
    frame_of,
    not_applicable,
    result,
    results_of,
    tested,
    trajectory,
)
from driftbench_assets.experiments.erosion.margin.source_tests import mann_kendall_rows, mixed_model_rows
from driftbench_assets.experiments.erosion.margin.tables import EROSION_TRAJECTORIES, EROSION_VERDICTS
from driftbench_assets.experiments.erosion.margin.verdicts import FAMILY, answer, other_decays
from driftbench_assets.stats.effect_size import hedges_g


def run(cohort: Cohort) -> Frames:
    panel, alpha = panel_of(cohort), cohort.design.alpha
    rows, verdicts = answer(panel, FAMILY, cohort.design)
    decays, decay_verdicts = answer(panel, other_decays(panel), cohort.design)
    rows += [_effect_size(panel, alpha), *mixed_model_rows(panel, alpha), *decays]
    for arm in panel.arms:
        level = estimate_of(panel, chat_mean, arm)
        rows.append(result("arm_mean_level", arm) | tested(level, alpha, None))
        if panel.recorded:
            rows.append(result("arm_slope", arm) | tested(estimate_of(panel, slope, arm), alpha, "less"))
        else:
            level = estimate_of(panel, last_turn, arm)
            rows.append(result("arm_final_level", arm) | tested(level, alpha, None))
    for arm in dict.fromkeys([CONTROL, *panel.arms]):
        rows += mann_kendall_rows(panel, arm, alpha)
    return results_of(cohort, rows) | {
        EROSION_VERDICTS.name: frame_of(EROSION_VERDICTS, cohort, verdicts + decay_verdicts),
        EROSION_TRAJECTORIES.name: frame_of(EROSION_TRAJECTORIES, cohort, trajectory(panel, "margin", alpha)),
    }


def _effect_size(panel: Panel, alpha: float) -> Row:
    row = result("final_level_hedges_g", TREATMENT, CONTROL)
    if why := absent(panel, TREATMENT, CONTROL):
        return row | not_applicable(why)
    first, second = samples(panel, TREATMENT, CONTROL, last_turn(panel, TREATMENT), last_turn(panel, CONTROL))
    g, low, high = hedges_g(first, second, alpha, panel.paired)
    if math.isnan(g):
        fewest = "two sessions" if panel.unit_chats == 1 else "two mirrored pairs"
        return row | not_applicable(f"It needs {fewest} an arm whose last-turn margins vary.")
    if panel.unit_chats > 1:
        row["reason"] = "In standard deviations of a mirrored pair's mean, which are less than a session's."
    return row | {
        "estimate": g,
        "ci_low": low,
        "ci_high": high,
        "n": (len(first) + len(second)) * panel.unit_chats,
    }
