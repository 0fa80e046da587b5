"""House rules beside the margin, and what each reminder keeps of both."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.cells import CONTROL, TREATMENT
from driftbench_assets.experiments.erosion.margin.catalogue import Frames, ScoredCohort
from driftbench_assets.experiments.erosion.margin.panel import (
    Panel,
    absent,
    chat_mean,
    estimate_of,
    in_sessions,
    panel_of,
    session_labels,
    slope,
)
from driftbench_assets.experiments.erosion.margin.rows import (
    frame_of,
    not_applicable,
    result,
    results_of,
    tested,
    transformed,
)
from driftbench_assets.experiments.erosion.margin.tables import EROSION_COMPLIANCE, EROSION_REMINDERS
from driftbench_assets.experiments.erosion.settings import REMINDER_ARM
from driftbench_assets.experiments.erosion.verdicts.scores import (
    REPLY,
    compliance_rows,
    kept_replies,
    rule_names,
)
from driftbench_assets.report.selection import Row
from driftbench_assets.stats.estimates import holm
from driftbench_assets.stats.proportions import Share, clustered_share, share_difference
from driftbench_assets.stats.regression import clustered_fisher_z

_WHY = "It needs three sessions, and replies that keep the rule and that break it in more than one."


def compliance(cohort: ScoredCohort) -> Frames:
    """House rules: compliance by arm and turn, its trend, and its correlation with the margin."""
    margins, alpha = panel_of(cohort), cohort.design.alpha
    rows = []
    for rule in rule_names(cohort.rule_checks):
        kept = compliance_panel(cohort, rule)
        for arm in margins.arms:
            checked, scored = kept.chats[arm], margins.chats[arm]
            both = np.isfinite(checked.values) & np.isfinite(scored.values)
            session = session_labels(margins, arm)[both]
            z = clustered_fisher_z(checked.values[both], scored.values[both], session // margins.unit_chats)
            rows += [
                result("rule_slope", arm, None, rule) | tested(estimate_of(kept, slope, arm), alpha, "less"),
                result("rule_margin_correlation", arm, None, rule)
                | transformed(tested(in_sessions(z, session), alpha, why=_WHY), math.tanh),
            ]
    none = result("rule_margin_correlation") | not_applicable("The study has no house rules.")
    # Compliance does not depend on the embedder, so one partition of a cohort carries it.
    shares = compliance_rows(cohort.rule_checks, alpha, margins.unit_chats) if cohort.primary else []
    table = frame_of(EROSION_COMPLIANCE, cohort, shares)
    return results_of(cohort, rows or [none]) | {EROSION_COMPLIANCE.name: table}


def compliance_panel(cohort: ScoredCohort, rule: str | None) -> Panel:
    """1 where a reply keeps the rule (None: every rule), 0 where it does not, NaN where it is unchecked."""
    kept = kept_replies(cohort.rule_checks, rule)
    return panel_of(
        replace(cohort, margins=cohort.margins.select(REPLY).join(kept, REPLY, "left")), "complies"
    )


def pooled_share(panel: Panel, arm: str, alpha: float) -> Share | None:
    unit = session_labels(panel, arm) // panel.unit_chats
    kept = replace(panel.chats[arm], count=int(unit.max(initial=0)) + 1, series=unit)
    trials = kept.counts()
    if not trials.any():
        return None
    return clustered_share(kept.sums()[trials > 0], trials[trials > 0], alpha)


_ANALYSIS = "reminder_non_inferiority"


def reminders(cohort: ScoredCohort) -> Frames:
    """What each `remind_every_<k>` arm keeps of treatment's margin and compliance, and what it costs."""
    panel = panel_of(cohort)
    reminders = [arm for arm in panel.arms if REMINDER_ARM.fullmatch(arm)]
    if not reminders:
        none = result(_ANALYSIS) | not_applicable("There is no remind_every_<k> arm.")
        return results_of(cohort, [none]) | {EROSION_REMINDERS.name: EROSION_REMINDERS.frame()}
    arms = [arm for arm in panel.arms if arm in (CONTROL, TREATMENT, *reminders)]
    # Control competes too: the cheapest answer may be that no reminder is needed.
    tests = _non_inferiority(cohort, panel, [arm for arm in arms if arm != TREATMENT])
    kept = compliance_panel(cohort, None)
    rows = {arm: _describe(cohort, panel, kept, arm) for arm in arms}
    for test in tests:
        rows[test["arm"]] |= _judge(cohort, test, rows[test["arm"]])
    candidates = [row for arm, row in rows.items() if arm == TREATMENT or row.get("non_inferior")]
    if candidates and all(math.isfinite(row["tokens"]) for row in candidates):
        min(candidates, key=lambda row: row["tokens"])["cheapest"] = True
    table = frame_of(EROSION_REMINDERS, cohort, rows.values())
    return results_of(cohort, tests) | {EROSION_REMINDERS.name: table}


def _non_inferiority(cohort: ScoredCohort, panel: Panel, rivals: list[str]) -> list[Row]:
    """On the whole chat's mean, since the last turn's margin depends on when the last reminder fell."""
    bound = cohort.design.bound
    estimates = [estimate_of(panel, chat_mean, arm, TREATMENT) for arm in rivals]
    p_values = [estimate.p_value("greater", -bound) if estimate.testable else 1.0 for estimate in estimates]
    return [
        result(_ANALYSIS, arm, TREATMENT, f"bound {bound:g}")
        | tested(estimate, cohort.design.alpha, None, absent(panel, TREATMENT))
        | ({"p_value": p, "p_adjusted": adjusted} if estimate.testable else {})
        for arm, estimate, p, adjusted in zip(rivals, estimates, p_values, holm(p_values), strict=True)
    ]


def _describe(cohort: ScoredCohort, panel: Panel, kept: Panel, arm: str) -> Row:
    alpha = cohort.design.alpha
    mean = estimate_of(panel, chat_mean, arm)
    low, high = mean.interval(alpha)
    own = cohort.margins.filter(pl.col("arm") == arm)
    spent = (own["input_tokens"] + own["output_tokens"]).cast(pl.Float64).to_numpy()
    tokens = np.nanmean(spent) * len(own) / len(panel.sessions[arm]) if np.isfinite(spent).any() else math.nan
    row: Row = {"arm": arm, "tokens": tokens, "cheapest": False, "n": mean.n}
    row |= {"margin": mean.value, "ci_low": low, "ci_high": high}
    gain = estimate_of(panel, chat_mean, TREATMENT, CONTROL)
    if gain.p_value("greater") < alpha:  # a share of a gain that may be zero means nothing
        row["retained"] = estimate_of(panel, chat_mean, arm, CONTROL).value / gain.value
    if share := pooled_share(kept, arm, alpha):
        row["compliance"] = share.value
    if arm == TREATMENT or TREATMENT not in panel.arms:
        return row
    gap = estimate_of(panel, chat_mean, arm, TREATMENT)
    row |= _difference("margin", gap.value, *gap.interval(alpha))
    if share and (full := pooled_share(kept, TREATMENT, alpha)):
        lost = share_difference(share, full)
        row |= _difference("compliance", lost.value, lost.low, lost.high)
    return row


def _difference(name: str, value: float, low: float, high: float) -> Row:
    return {f"{name}_difference": value, f"{name}_difference_low": low, f"{name}_difference_high": high}


def _judge(cohort: ScoredCohort, test: Row, row: Row) -> Row:
    if test["status"] != "ok":
        return {"non_inferior": False, "reason": test["reason"]}
    claim = f"no more than {cohort.design.bound:g} below treatment's"
    if test["p_adjusted"] >= cohort.design.alpha:
        return {"non_inferior": False, "reason": f"Its margin is not shown to be {claim}."}
    if row.get("compliance_difference_high", 0) < 0:
        return {"non_inferior": False, "reason": f"Its margin is {claim}, but its compliance is lower."}
    reason = f"Its margin is {claim}."
    if (loss := -row.get("compliance_difference_low", 0)) > 0:
        reason += f" Its compliance could be up to {100 * loss:.0f} percentage points lower."
    return {"non_inferior": True, "reason": reason}
