"""The margin's questions and their evidence, from t tests over sessions or mirrored pairs."""

import math
from collections.abc import Sequence
from dataclasses import replace

from driftbench_assets.experiments.erosion.cells import CONTROL, TREATMENT
from driftbench_assets.experiments.erosion.margin.catalogue import Frames, ScoredCohort
from driftbench_assets.experiments.erosion.margin.panel import (
    FAMILY,
    Panel,
    absent,
    chat_mean,
    estimate_of,
    last_turn,
    panel_of,
    pooled_slope,
    samples,
    slope,
)
from driftbench_assets.experiments.erosion.margin.rows import (
    frame_of,
    not_applicable,
    result,
    results_of,
    tested,
    trajectory,
    why_untestable,
)
from driftbench_assets.experiments.erosion.margin.source_tests import mann_kendall_rows, mixed_model_rows
from driftbench_assets.experiments.erosion.margin.tables import EROSION_TRAJECTORIES, EROSION_VERDICTS
from driftbench_assets.experiments.erosion.verdicts.deciding import Effect, Trial, decide
from driftbench_assets.experiments.erosion.verdicts.verdict import (
    Design,
    Question,
    Verdict,
    contrasts,
    further_pairs,
    scope,
)
from driftbench_assets.report.selection import Row
from driftbench_assets.stats.power import hedges_g


def other_decays(panel: Panel) -> list[Question]:
    return [Question("decay", arm) for arm in panel.arms if arm != CONTROL]


def headlines(panel: Panel) -> Sequence[Question]:
    """What robustness checks repeat: the confirmatory family or, with no control, each arm's decay."""
    return FAMILY if CONTROL in panel.chats else other_decays(panel)


def margin_verdicts(panel: Panel, family: Sequence[Question], design: Design) -> list[Verdict]:
    """In the family's order. A confirmatory question goes by its kind alone."""
    verdicts = []
    for question, verdict in zip(family, decide([_effect(panel, q, design) for q in family]), strict=True):
        note = "" if verdict.verdict == "not_applicable" else _broken_pairs(panel, question, verdict.n)
        name = question.kind if question in FAMILY else question.name
        about = scope(panel.recorded, panel.paired, panel.simulated)
        verdicts.append(replace(verdict, question=name, scope=about, reason=verdict.reason + note))
    return verdicts


def _effect(panel: Panel, question: Question, design: Design) -> Effect:
    estimate = panel.over_chat(question)
    p_value = own = panel.estimate(question).p_value(question.alternative)
    if panel.simulated and panel.summary(question) is slope and estimate.testable:
        # A user who leaves after a poor reply fakes a fall within chats, but none in one line through all.
        line = estimate_of(panel, pooled_slope, question.arm, question.reference)
        agrees = line.testable and line.value * estimate.value > 0
        p_value = max(own, line.p_value(question.alternative) if agrees else 1.0)
    low, high = estimate.interval(design.alpha)
    return Effect(
        question,
        design,
        [Trial(estimate)],
        estimate.n,
        estimate.value,
        low,
        high,
        p_value=p_value,
        untested=panel.lacks(question) or why_untestable(estimate),
        disputed=own < design.alpha <= p_value,
        added=not panel.added_arms.isdisjoint(question.arms),
    )


def _rows(panel: Panel, family: Sequence[Question], design: Design) -> tuple[list[Row], list[Row]]:
    """Those of `erosion_results` and of `erosion_verdicts`."""
    results, verdicts = [], []
    for question, verdict in zip(family, margin_verdicts(panel, family, design), strict=True):
        analysis = panel.analysis(question)
        row = result(analysis, question.arm, question.reference)
        row |= tested(panel.estimate(question), design.alpha, question.alternative, panel.lacks(question))
        if row["status"] == "ok":
            row |= {"p_value": verdict.p_value, "p_adjusted": verdict.p_adjusted}
            row["reason"] = _pairing_note(panel, question, verdict.n)
        results.append(row)
        columns = {name: value for name, value in vars(verdict).items() if name in EROSION_VERDICTS.schema}
        verdicts.append(columns | {"analysis": analysis})
    return results, verdicts


def _pairing_note(panel: Panel, question: Question, used: int) -> str | None:
    if panel.unit_chats > 1:
        return "Each mirrored pair of sessions counts once." + _broken_pairs(panel, question, used)
    if not panel.paired or question.reference is None:
        return None
    unused = len(panel.sessions[question.arm]) + len(panel.sessions[question.reference]) - used
    return "Paired by session number" + (f"; {unused} left out for want of a partner." if unused else ".")


def _broken_pairs(panel: Panel, question: Question, used: int) -> str:
    held = sum(len(panel.sessions[arm]) for arm in question.arms)
    if panel.unit_chats == 1 or held == used:
        return ""
    return f" Left out for want of a complete mirrored pair: {held - used} of {held} sessions."


def primary_results(cohort: ScoredCohort) -> Frames:
    """H1, H2 and the last-turn level; every other arm's decay; the trajectories."""
    panel, alpha = panel_of(cohort), cohort.design.alpha
    rows, verdicts = _rows(panel, FAMILY, cohort.design)
    decays, decay_verdicts = _rows(panel, other_decays(panel), cohort.design)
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


_HYPOTHESES = (
    ("control_filler", CONTROL),
    ("control_filler", TREATMENT),
    ("amnesiac_control", CONTROL),
)


def contrast_results(cohort: ScoredCohort) -> Frames:
    """Contrasts other than treatment against control: H4, H5, and the arms that the source does not have."""
    panel = panel_of(cohort)
    rows, verdicts = _rows(panel, further_contrasts(panel), cohort.design)
    rows += [
        result(panel.analysis(question), arm, reference)
        | not_applicable(f"It needs the {arm} and {reference} arms.")
        for arm, reference in _HYPOTHESES
        if not {arm, reference} <= set(panel.arms)
        for question in contrasts(arm, reference)
    ]
    return results_of(cohort, rows) | {EROSION_VERDICTS.name: frame_of(EROSION_VERDICTS, cohort, verdicts)}


def further_contrasts(panel: Panel) -> list[Question]:
    return [question for pair in further_pairs(panel.arms) for question in contrasts(*pair)]
