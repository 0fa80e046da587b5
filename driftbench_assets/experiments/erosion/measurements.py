"""What `compare` compares of one cell: a number for each session."""

import math

import polars as pl

from driftbench_assets.engine.comparison.rows import of_model, required_rows
from driftbench_assets.engine.experiment import Measurements, Scores
from driftbench_assets.experiments.erosion.analysis.cohort import Cohort, Design
from driftbench_assets.experiments.erosion.analysis.compliance import compliance_panel
from driftbench_assets.experiments.erosion.analysis.panel import (
    Panel,
    chat_change,
    chat_mean,
    panel_of,
    slope,
)
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.report.selection import Tables
from driftbench_assets.stats.estimates import Floats
from driftbench_assets.study.settings import StudySettings


def measurements(study: StudySettings, tables: Tables, cell: ErosionCell) -> Measurements:
    erosion = erosion_of(study)
    own = of_model(cell) & (pl.col("arm") == cell.arm)
    embedder = study.primary_embedder
    margins = required_rows(
        tables["erosion_margins"], own & (pl.col("embedder") == embedder), cell, "margins"
    )
    design = Design(study.alpha, erosion.equivalence, False, study.analysis_seed, erosion.turns)
    checks = tables["erosion_rule_checks"].filter(own)
    cohort = Cohort(cell.model, cell.temperature, embedder, True, design, margins, checks)
    panel = panel_of(cohort)

    def by_session(values: Floats) -> Scores:
        pairs = zip(panel.sessions[cell.arm].tolist(), values.tolist(), strict=True)
        return {session: value for session, value in pairs if math.isfinite(value)}

    scores: Measurements = {("margin", None): by_session(chat_mean(panel, cell.arm))}
    if panel.span:
        scores["decay", None] = by_session(_change_over_chat(panel, cell.arm))
    for rule in erosion.rules:
        required_rows(checks, pl.col("rule") == rule.name, cell, f"checks of the rule `{rule.name}`")
        scores["compliance", rule.name] = by_session(chat_mean(compliance_panel(cohort, rule.name), cell.arm))
    # A recorded message with no text is not a turn, so there the share would be 1 by construction.
    if not cell.recorded:
        answered = panel_of(cohort, pl.col("margin").is_not_null())
        scores["answered", None] = by_session(chat_mean(answered, cell.arm))
    return scores


def _change_over_chat(panel: Panel, arm: str) -> Floats:
    return chat_change(panel, arm) if panel.recorded else slope(panel, arm) * panel.span
