"""What a study can detect, for `plan`, and its evidence for no effect once it has run."""

import math
from collections.abc import Iterator

from driftbench_assets.experiments.erosion.cells import erosion_cells
from driftbench_assets.experiments.erosion.margin.catalogue import Frames, ScoredCohort
from driftbench_assets.experiments.erosion.margin.panel import FAMILY, LEVEL, Panel, panel_of
from driftbench_assets.experiments.erosion.margin.rows import (
    not_applicable,
    result,
    results_of,
    tested,
    why_untestable,
)
from driftbench_assets.experiments.erosion.margin.verdicts import other_decays
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.experiments.erosion.verdicts.verdict import Design, Question
from driftbench_assets.report.selection import Row
from driftbench_assets.report.text_tables import render
from driftbench_assets.stats.estimates import bayes_factor_01, tost
from driftbench_assets.stats.power import minimum_detectable_effect, t_test_power
from driftbench_assets.study.settings import StudySettings

PRIOR_IN_BOUNDS = 2
_OTHER_PRIORS = (1, 5)
_SOURCE_G = 0.9


def evidence_for_no_effect(cohort: ScoredCohort) -> Frames:
    """Evidence for no effect: TOST, Bayes factors, power and the minimum detectable effect."""
    panel = panel_of(cohort)
    questions = (*FAMILY, *other_decays(panel))
    return results_of(cohort, [row for q in questions for row in _rows(panel, q, cohort.design)])


def _rows(panel: Panel, question: Question, design: Design) -> list[Row]:
    estimate, bound, alpha = panel.over_chat(question), design.bound, design.alpha

    def row(kind: str, specification: str | None = None, **columns: object) -> Row:
        name = f"{kind}_{panel.analysis(question)}"
        return result(name, question.arm, question.reference, specification, n=estimate.n) | columns

    def bayes_factor(kind: str, bounds: int) -> Row:
        prior = f"prior Normal(0, SD {bounds * bound:g}) over a whole chat"
        return row(kind, prior, estimate=bayes_factor_01(estimate, bounds * bound))

    if why := panel.lacks(question) or why_untestable(estimate):
        return [row(kind) | not_applicable(why) for kind in ("tost", "bf01", "power", "mde")]
    groups = estimate.groups
    per_arm = round(estimate.n / (2 if question.reference else 1) / panel.unit_chats)
    # The standard deviation that gives this standard error with equal arms of that size.
    sd = estimate.std_error * math.sqrt(per_arm / groups)
    detectable = minimum_detectable_effect(per_arm, alpha, groups=groups)
    power = t_test_power(bound / sd, per_arm, alpha, groups)
    rows = [
        row("tost", f"bound {bound:g} over a whole chat", p_value=tost(estimate, bound))
        | tested(estimate, alpha, None),
        bayes_factor("bf01", PRIOR_IN_BOUNDS),
        *(bayes_factor("bf01_sensitivity", bounds) for bounds in _OTHER_PRIORS),
        row("power", f"effect of {bound:g} over a whole chat, before Holm", estimate=power),
        row("mde", "margin over a whole chat, 80% power, before Holm", estimate=detectable * sd),
    ]
    if question == LEVEL:
        unit = "standard deviations of a pair's difference" if panel.paired else "pooled standard deviations"
        if panel.unit_chats > 1:
            unit = "standard deviations of the difference between mirrored pairs' means"
        power = t_test_power(_SOURCE_G, per_arm, alpha, groups)
        rows += [
            row("power_g", f"effect of {_SOURCE_G} {unit}", estimate=power),
            row("mde_g", f"{unit}, 80% power", estimate=detectable),
        ]
    return rows


_LARGE_EFFECT = 0.9
"""Hedges' g of the level effect that DriftBench-SE reports."""


def describe_power(study: StudySettings) -> Iterator[str]:
    """For the last-turn contrast of each cohort that has both control and treatment, before Holm."""
    sizes: dict[str, list[int]] = {}
    for cell in erosion_cells(study):
        if cell.arm in ("control", "treatment"):
            sizes.setdefault(cell.cohort, []).append(cell.sessions)
    paired, unit_chats = erosion_of(study).shares_orders, erosion_of(study).unit_chats
    groups, unit = (1, "SDs of the paired difference") if paired else (2, "SDs")
    unit += " between mirrored pairs' means" if unit_chats > 1 else ""

    def power(sessions: int) -> list[str]:
        if (n := sessions // unit_chats) < 2:
            return ["none", "none"]
        detectable = minimum_detectable_effect(n, study.alpha, 0.8, groups)
        return [f"{t_test_power(_LARGE_EFFECT, n, study.alpha, groups):.0%}", f"{detectable:.2f}"]

    if rows := [[cohort, min(ns), *power(min(ns))] for cohort, ns in sizes.items() if len(ns) == 2]:
        yield f"\nPower of the last-turn test before Holm, with effects in {unit}:"
        yield render(
            ["cohort", "sessions", f"power at {_LARGE_EFFECT}", "detectable with 80% power"], rows, "table"
        )
