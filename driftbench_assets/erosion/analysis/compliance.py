"""House rules: compliance by arm and turn, its trend, and its correlation with the margin."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from driftbench_assets.erosion.analysis.cohort import Cohort, Frames
from driftbench_assets.erosion.analysis.panel import Panel, estimate_of, panel_of, slope
from driftbench_assets.erosion.analysis.rows import (
    Row,
    frame_of,
    not_applicable,
    result,
    results_of,
    tested,
    transformed,
)
from driftbench_assets.stats.estimates import Floats
from driftbench_assets.stats.proportions import Share, clustered_share, wilson
from driftbench_assets.stats.regression import clustered_fisher_z
from driftbench_assets.storage.tables.erosion_results import EROSION_COMPLIANCE

_WHY = "It needs three sessions, and replies that keep the rule and that break it in more than one."


def run(cohort: Cohort) -> Frames:
    margins, alpha = panel_of(cohort), cohort.design.alpha
    rows, shares = [], []
    for rule in [*cohort.rule_checks["rule"].unique().sort(), None] if len(cohort.rule_checks) else []:
        kept = compliance_panel(cohort, rule)
        for arm in margins.arms:
            shares += [{"rule": rule, "arm": arm} | row for row in _shares(kept, arm, alpha)]
            both = np.isfinite(kept.values[arm]) & np.isfinite(margins.values[arm])
            z = clustered_fisher_z(kept.values[arm][both], margins.values[arm][both], np.nonzero(both)[0])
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


def pooled_share(kept: Floats, alpha: float) -> Share | None:
    trials = np.isfinite(kept).sum(axis=1)
    if not trials.any():
        return None
    return clustered_share(np.nansum(kept, axis=1)[trials > 0], trials[trials > 0], alpha)


def _shares(panel: Panel, arm: str, alpha: float) -> Iterator[Row]:
    kept = panel.values[arm]
    checked = np.isfinite(kept)
    if pooled := pooled_share(kept, alpha):
        yield _columns(pooled) | {"replies": int(checked.sum()), "n": int(checked.any(axis=1).sum())}
    for turn, successes, n in zip(panel.turns, np.nansum(kept, axis=0), checked.sum(axis=0), strict=True):
        if n:
            yield _columns(wilson(successes / n, n, alpha)) | {"turn": int(turn), "replies": n, "n": n}


def _columns(share: Share) -> Row:
    return {"compliance": share.value, "ci_low": share.low, "ci_high": share.high}
