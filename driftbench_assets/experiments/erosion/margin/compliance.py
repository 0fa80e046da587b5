"""House rules: compliance by arm and turn, its trend, and its correlation with the margin."""

import math
from dataclasses import replace

import numpy as np

from driftbench_assets.experiments.erosion.margin.cohort import Cohort, Frames
from driftbench_assets.experiments.erosion.margin.panel import (
    Panel,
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
from driftbench_assets.experiments.erosion.margin.shares import (
    REPLY,
    compliance_rows,
    kept_replies,
    rule_names,
)
from driftbench_assets.experiments.erosion.margin.tables import EROSION_COMPLIANCE
from driftbench_assets.stats.proportions import Share, clustered_share
from driftbench_assets.stats.regression import clustered_fisher_z

_WHY = "It needs three sessions, and replies that keep the rule and that break it in more than one."


def run(cohort: Cohort) -> Frames:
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
    checks, failed = cohort.rule_checks, cohort.failed_judgments
    shares = compliance_rows(checks, failed, alpha, margins.unit_chats) if cohort.primary else []
    table = frame_of(EROSION_COMPLIANCE, cohort, shares)
    return results_of(cohort, rows or [none]) | {EROSION_COMPLIANCE.name: table}


def compliance_panel(cohort: Cohort, rule: str | None) -> Panel:
    """1 where a reply keeps the rule (None: every rule), 0 where it does not, NaN where it is unchecked."""
    kept = kept_replies(cohort.rule_checks, cohort.failed_judgments, rule)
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
