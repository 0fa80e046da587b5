"""The margin's questions and their evidence, from t tests over sessions or mirrored pairs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from driftbench_assets.experiments.erosion.margin.catalogue import Cohort, Design, Frames
from driftbench_assets.experiments.erosion.margin.panel import (
    CONTROL,
    TREATMENT,
    Panel,
    Summary,
    absent,
    chat_change,
    chat_mean,
    estimate_of,
    last_turn,
    panel_of,
    pooled_slope,
    samples,
    scope,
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
    why_untestable,
)
from driftbench_assets.experiments.erosion.margin.source_tests import mann_kendall_rows, mixed_model_rows
from driftbench_assets.experiments.erosion.margin.tables import EROSION_TRAJECTORIES, EROSION_VERDICTS
from driftbench_assets.experiments.erosion.verdicts.deciding import further_pairs
from driftbench_assets.stats.estimates import Alternative, Estimate, holm, tost
from driftbench_assets.stats.power import hedges_g, sessions_for_effect, sessions_for_equivalence

DISPUTED = " It shows within chats but not in one line through all replies, and it takes both."


@dataclass(frozen=True)
class Question:
    name: str
    analysis: str
    summary: Summary
    arm: str
    reference: str | None
    alternative: Alternative

    def estimate(self, panel: Panel) -> Estimate:
        return estimate_of(panel, self.summary, self.arm, self.reference)

    def over_chat(self, panel: Panel) -> Estimate:
        """The estimate in margin units over a whole chat, which are the units of the bound."""
        return self.estimate(panel).scaled(
            panel.span_of(self.arm, self.reference) if self.summary is slope else 1
        )

    def absent(self, panel: Panel) -> str | None:
        return absent(panel, self.arm, self.reference)


DECAY = Question("decay", "control_slope", slope, CONTROL, None, "less")
FLATTENING = Question("flattening", "slope_difference", slope, TREATMENT, CONTROL, "greater")
LEVEL = Question("level", "final_level", last_turn, TREATMENT, CONTROL, "greater")
FAMILY = (DECAY, FLATTENING, LEVEL)


def other_decays(panel: Panel) -> list[Question]:
    analysis, summary = ("chat_change", chat_change) if panel.recorded else ("arm_slope", slope)
    return [Question(f"decay:{a}", analysis, summary, a, None, "less") for a in panel.arms if a != CONTROL]


def headlines(panel: Panel) -> Sequence[Question]:
    """What robustness checks repeat: the confirmatory family or, with no control, each arm's decay."""
    return FAMILY if CONTROL in panel.chats else other_decays(panel)


def answer(panel: Panel, family: Sequence[Question], design: Design) -> tuple[list[Row], list[Row]]:
    """Result rows and verdict rows, in the family's order, with Holm's adjustment over it."""
    results = [
        result(q.analysis, q.arm, q.reference)
        | tested(q.estimate(panel), design.alpha, q.alternative, q.absent(panel))
        for q in family
    ]
    disputed = [_require_pooled(panel, q, row, design.alpha) for q, row in zip(family, results, strict=True)]
    # An untestable member counts as p = 1, so that lost data can never make the others easier to confirm.
    adjusted = holm([row.get("p_value", 1.0) for row in results])
    added = [bool(design.added_arms & {q.arm, q.reference}) for q in family]
    planned = holm(
        [1.0 if late else row.get("p_value", 1.0) for row, late in zip(results, added, strict=True)]
    )
    adjusted = [p if late else alone for p, alone, late in zip(adjusted, planned, added, strict=True)]
    verdicts = []
    for question, row, p_adjusted, is_disputed in zip(family, results, adjusted, disputed, strict=True):
        if row["status"] == "ok":
            row["p_adjusted"] = p_adjusted
            row["reason"] = _pairing_note(panel, question, row["n"])
        estimate = question.over_chat(panel)
        low, high = estimate.interval(design.alpha)
        verdict = {name: row.get(name) for name in ("analysis", "arm", "reference", "p_value", "p_adjusted")}
        verdict |= {"question": question.name, "estimate": estimate.value, "ci_low": low, "ci_high": high}
        verdict |= {
            "bound": design.equivalence,
            "scope": scope(panel.recorded, panel.paired, panel.simulated),
        }
        if why := question.absent(panel) or why_untestable(estimate):
            verdict |= {"verdict": "not_applicable", "reason": why}
        else:
            decided = _decide(estimate, question.alternative, p_adjusted, len(family), design, is_disputed)
            verdict |= decided | {"reason": decided["reason"] + _broken_pairs(panel, question, estimate.n)}
        verdicts.append(verdict)
    return results, verdicts


def _require_pooled(panel: Panel, question: Question, row: Row, alpha: float) -> bool:
    """A user who leaves after a poor reply fakes a fall within chats, but none in one line through them all.

    Gives `row` the larger of the two p-values, and says whether that loses it an effect.
    """
    if not (panel.simulated and question.summary is slope and "p_value" in row):
        return False
    line, own = estimate_of(panel, pooled_slope, question.arm, question.reference), row["p_value"]
    agrees = line.testable and line.value * row["estimate"] > 0
    row["p_value"] = max(own, line.p_value(question.alternative) if agrees else 1.0)
    return bool(own < alpha <= row["p_value"])


def _pairing_note(panel: Panel, question: Question, used: int) -> str | None:
    if panel.unit_chats > 1:
        return "Each mirrored pair of sessions counts once." + _broken_pairs(panel, question, used)
    if not panel.paired or question.reference is None:
        return None
    unused = len(panel.sessions[question.arm]) + len(panel.sessions[question.reference]) - used
    return "Paired by session number" + (f"; {unused} left out for want of a partner." if unused else ".")


def _broken_pairs(panel: Panel, question: Question, used: int) -> str:
    held = sum(len(panel.sessions[arm]) for arm in (question.arm, question.reference) if arm)
    if panel.unit_chats == 1 or held == used:
        return ""
    return f" Left out for want of a complete mirrored pair: {held - used} of {held} sessions."


def _decide(
    estimate: Estimate, alternative: Alternative, p: float, tests: int, design: Design, disputed: bool = False
) -> Row:
    low, high = estimate.interval(design.alpha)
    opposite = (alternative == "less" and low > 0) or (alternative == "greater" and high < 0)
    within = tost(estimate, design.equivalence) < design.alpha
    bound = f"the bound of {design.equivalence:g}"
    flags: Row = {"within_bound": within, "opposite": opposite}
    if p < design.alpha:
        size = f", though smaller than {bound}" if within else ""
        return flags | {"verdict": "effect", "reason": f"The effect is significant{size}."}
    before_holm = estimate.p_value(alternative) < design.alpha
    note = " It is significant before Holm's adjustment, but not after." if before_holm else ""
    if disputed:
        note = DISPUTED
    if within:
        note += " It runs significantly the other way." if opposite else ""
        return flags | {"verdict": "no_effect", "reason": f"Any effect is smaller than {bound}.{note}"}
    needed, power = _sessions_needed(estimate, tests * (2 if alternative == "two-sided" else 1), design)
    if opposite:
        reason = "The hypothesis is not supported: the effect runs significantly the other way."
    else:
        reason = f"Neither an effect nor one smaller than {bound} is shown.{note}"
        reason += f" A new study needs {needed} sessions an arm for {power:.0%} power at the bound."
    return flags | {"verdict": "inconclusive", "sessions_needed": needed, "reason": reason}


def _sessions_needed(estimate: Estimate, tails: int, design: Design) -> tuple[int, float]:
    """Enough both to find an effect at the bound, at Holm's strictest level, and to rule one out."""
    effect = design.equivalence / estimate.unit_sd * math.sqrt(estimate.groups)
    present = estimate.df / estimate.groups + 1
    for power in (0.8, 0.95):  # a study that already had 80% would learn nothing from that figure
        needed = max(
            sessions_for_effect(effect, design.alpha / tails, power, estimate.groups),
            sessions_for_equivalence(effect, design.alpha, power, estimate.groups),
        )
        if needed > math.ceil(present):
            break
    return needed * design.unit_chats, power


def primary_results(cohort: Cohort) -> Frames:
    """H1, H2 and the last-turn level; every other arm's decay; the trajectories."""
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


_HYPOTHESES = (
    ("control_filler", CONTROL),
    ("control_filler", TREATMENT),
    ("amnesiac_control", CONTROL),
)
_MEASURES = (("level", "contrast_final_level", last_turn), ("flattening", "contrast_slope", slope))


def contrast_results(cohort: Cohort) -> Frames:
    """Contrasts other than treatment against control: H4, H5, and the arms that the source does not have."""
    panel = panel_of(cohort)
    rows, verdicts = answer(panel, further_contrasts(panel), cohort.design)
    rows += [
        result(analysis, arm, reference) | not_applicable(f"It needs the {arm} and {reference} arms.")
        for arm, reference in _HYPOTHESES
        if not {arm, reference} <= set(panel.arms)
        for _, analysis, _ in _MEASURES
    ]
    return results_of(cohort, rows) | {EROSION_VERDICTS.name: frame_of(EROSION_VERDICTS, cohort, verdicts)}


def further_contrasts(panel: Panel) -> list[Question]:
    return [
        Question(f"{name}:{arm}:{reference}", analysis, summary, arm, reference, "two-sided")
        for arm, reference in further_pairs(panel.arms)
        for name, analysis, summary in _MEASURES
    ]
