"""House rules: compliance by arm and turn, its trend, and its correlation with the margin."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.analysis.cohort import Cohort, Frames
from driftbench_assets.experiments.erosion.analysis.panel import Panel, estimate_of, panel_of, slope
from driftbench_assets.experiments.erosion.analysis.rows import (
    Row,
    frame_of,
    not_applicable,
    result,
    results_of,
    tested,
    transformed,
)
from driftbench_assets.experiments.erosion.analysis.tables import EROSION_COMPLIANCE
from driftbench_assets.stats.proportions import Share, clustered_share, wilson
from driftbench_assets.stats.regression import clustered_fisher_z
from driftbench_assets.stats.series import SeriesSet

_WHY = "It needs three sessions, and replies that keep the rule and that break it in more than one."


def run(cohort: Cohort) -> Frames:
    margins, alpha = panel_of(cohort), cohort.design.alpha
    rows, shares = [], []
    for rule in [*cohort.rule_checks["rule"].unique().sort(), None] if len(cohort.rule_checks) else []:
        kept = compliance_panel(cohort, rule)
        for arm in margins.arms:
            shares += [{"rule": rule, "arm": arm} | row for row in _shares(kept.chats[arm], alpha)]
            checked, scored = kept.chats[arm], margins.chats[arm]
            both = np.isfinite(checked.values) & np.isfinite(scored.values)
            z = clustered_fisher_z(checked.values[both], scored.values[both], scored.series[both])
            rows += [
                result("rule_slope", arm, None, rule) | tested(estimate_of(kept, slope, arm), alpha, "less"),
                result("rule_margin_correlation", arm, None, rule)
                | transformed(tested(z, alpha, why=_WHY), math.tanh),
            ]
    none = result("rule_margin_correlation") | not_applicable("The study has no house rules.")
    # Compliance does not depend on the embedder, so one partition of a cohort carries it.
    table = frame_of(EROSION_COMPLIANCE, cohort, shares if cohort.primary else [])
    return results_of(cohort, rows or [none]) | {EROSION_COMPLIANCE.name: table}


def compliance_panel(cohort: Cohort, rule: str | None) -> Panel:
    """1 where a reply keeps the rule (None: every rule), 0 where it does not, NaN where it is unchecked."""
    key = ["arm", "session", "turn"]
    checks = cohort.rule_checks if rule is None else cohort.rule_checks.filter(pl.col("rule") == rule)
    kept = checks.group_by(key).agg(pl.col("complies").cast(pl.Float64).min())
    return panel_of(replace(cohort, margins=cohort.margins.select(key).join(kept, key, "left")), "complies")


def pooled_share(kept: SeriesSet, alpha: float) -> Share | None:
    trials = kept.counts()
    if not trials.any():
        return None
    return clustered_share(kept.sums()[trials > 0], trials[trials > 0], alpha)


def _shares(kept: SeriesSet, alpha: float) -> Iterator[Row]:
    checked = kept.counts()
    if pooled := pooled_share(kept, alpha):
        yield _columns(pooled) | {"replies": int(checked.sum()), "n": int(np.count_nonzero(checked))}
    for turn, values in kept.by_time():
        n = len(values)
        yield _columns(wilson(values.mean(), n, alpha)) | {"turn": int(turn), "replies": n, "n": n}


def _columns(share: Share) -> Row:
    return {"compliance": share.value, "ci_low": share.low, "ci_high": share.high}
