"""One model's scores in one cell: a number per session or per prompt, where higher is better."""

import math
from collections.abc import Mapping
from typing import Literal

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.analysis.cohort import Cohort, Design
from driftbench_assets.experiments.erosion.analysis.compliance import compliance_panel
from driftbench_assets.experiments.erosion.analysis.panel import (
    Panel,
    chat_change,
    chat_mean,
    panel_of,
    slope,
)
from driftbench_assets.stats.estimates import Floats
from driftbench_assets.study.cells import ErosionCell, SchemaCell
from driftbench_assets.study.settings import Erosion, Study

Tables = Mapping[str, pl.DataFrame]
Measure = Literal["margin", "decay", "compliance", "answered", "accuracy", "validity"]
Scores = dict[int | str, float]
"""By session number or prompt id."""
CellScores = dict[tuple[Measure, str | None], Scores]
"""By measure and its rule or field."""


def erosion_scores(study: Study, erosion: Erosion, tables: Tables, cell: ErosionCell) -> CellScores:
    own = _of_model(cell) & (pl.col("arm") == cell.arm)
    embedder = study.primary_embedder
    margins = _rows(tables["erosion_margins"], own & (pl.col("embedder") == embedder), cell, "margins")
    design = Design(study.alpha, erosion.equivalence, False, study.analysis_seed, erosion.turns)
    checks = tables["erosion_rule_checks"].filter(own)
    cohort = Cohort(cell.model, cell.temperature, embedder, True, design, margins, checks)
    panel = panel_of(cohort)

    def by_session(values: Floats) -> Scores:
        pairs = zip(panel.sessions[cell.arm].tolist(), values.tolist(), strict=True)
        return {session: value for session, value in pairs if math.isfinite(value)}

    scores: CellScores = {("margin", None): by_session(chat_mean(panel, cell.arm))}
    if panel.span:
        scores["decay", None] = by_session(_change_over_chat(panel, cell.arm))
    for rule in erosion.rules:
        _rows(checks, pl.col("rule") == rule.name, cell, f"checks of the rule `{rule.name}`")
        scores["compliance", rule.name] = by_session(chat_mean(compliance_panel(cohort, rule.name), cell.arm))
    # A recorded message with no text is not a turn, so there the share would be 1 by construction.
    if not cell.recorded:
        answered = panel_of(cohort, pl.col("margin").is_not_null())
        scores["answered", None] = by_session(chat_mean(answered, cell.arm))
    return scores


def _change_over_chat(panel: Panel, arm: str) -> Floats:
    return chat_change(panel, arm) if panel.recorded else slope(panel, arm) * panel.span


def schema_scores(tables: Tables, cell: SchemaCell) -> CellScores:
    own = _of_model(cell) & (pl.col("method") == cell.method) & (pl.col("variant") == cell.variant)
    samples = _rows(tables["schema_samples"], own, cell, "samples")
    validity: Scores = dict(samples.group_by("prompt_id").agg(pl.mean("valid")).iter_rows())
    answers = tables["schema_distributions"].filter(own)
    if any(validity.values()) and tables["schema_labels"].height and cell.method == "sampled":
        _rows(answers, own, cell, "distributions")
    # An exact run is held to the schema by a grammar, so its validity says nothing about the model.
    scores: CellScores = {("validity", None): validity} if cell.method == "sampled" else {}
    labels = tables["schema_labels"].filter(pl.col("labelling") == 1).sort("field")
    for (field,), labelled in labels.group_by("field", maintain_order=True):
        given = answers.filter(pl.col("field") == field)
        if given.is_empty() and any(validity.values()):
            continue  # An exact run gives no distribution for a list.
        matches = labelled.join(given, ["prompt_id", "value"])
        right = dict(matches.select("prompt_id", "probability").iter_rows())
        scores["accuracy", field] = {
            prompt: right.get(prompt, 0.0) * validity[prompt]
            for prompt in labelled["prompt_id"]
            if prompt in validity
        }
    return scores


def _of_model(cell: ErosionCell | SchemaCell) -> pl.Expr:
    temperature = pl.lit(cell.temperature, pl.Float64)
    return (pl.col("model") == cell.model) & pl.col("temperature").eq_missing(temperature)


def _rows(table: pl.DataFrame, wanted: pl.Expr, cell: ErosionCell | SchemaCell, what: str) -> pl.DataFrame:
    rows = table.filter(wanted)
    if rows.is_empty():
        raise InputError(f"The cell {cell.key} has no {what} yet. Run `driftbench run`, then compare again.")
    return rows
