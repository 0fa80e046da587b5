"""A7: whether the embedders agree on the replies' margins and on the verdicts."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.margin.between import groups
from driftbench_assets.experiments.erosion.margin.cohort import Cohort, Frames
from driftbench_assets.experiments.erosion.margin.panel import panel_of
from driftbench_assets.experiments.erosion.margin.rows import (
    Row,
    not_applicable,
    result,
    study_results,
    tested,
    transformed,
)
from driftbench_assets.experiments.erosion.margin.verdicts import answer, headlines
from driftbench_assets.stats.regression import clustered_fisher_z

_WHY = "It needs three sessions with margins that vary."


def run(cohorts: Sequence[Cohort]) -> Frames:
    rows: list[tuple[Cohort, list[Row]]] = []
    for group in groups(cohorts, lambda cohort: (cohort.model, cohort.temperature)):
        if len(group) < 2:
            rows.append(
                (group[0], [result("embedder_correlation") | not_applicable("It needs two embedders.")])
            )
        for first, second in combinations(group, 2):
            own = [*_correlations(first, second), _agreement(first, second)]
            rows.append((first, [row | {"specification": f"against {second.embedder}"} for row in own]))
    return study_results(rows)


def _correlations(first: Cohort, second: Cohort) -> list[Row]:
    key = ["arm", "session", "turn"]
    left, right = (
        c.margins.select(*key, "margin").filter(pl.col("margin").is_finite()) for c in (first, second)
    )
    both = left.join(right, key).sort(key)
    # Sessions that share an order of questions are not independent of each other.
    unit = (pl.col("session") - 1) // first.design.unit_chats
    chat = unit if first.design.paired else pl.struct("arm", "session")
    clusters = both.select(chat.rank("dense")).to_series().to_numpy().astype(np.int64)
    margins = both.select("margin", "margin_right")
    sessions = both.n_unique(["arm", "session"])
    rows = []
    for name, frame in (("correlation", margins), ("rank_correlation", margins.select(pl.all().rank()))):
        x, y = (column.to_numpy() for column in frame)
        columns = tested(clustered_fisher_z(x, y, clusters), first.design.alpha, why=_WHY)
        rows.append(result(f"embedder_{name}") | transformed(columns, math.tanh) | {"n": sessions})
    return rows


def _agreement(first: Cohort, second: Cohort) -> Row:
    row = result("embedder_verdict_agreement")
    panels = panel_of(first), panel_of(second)
    verdicts = (answer(panel, headlines(panels[0]), first.design)[1] for panel in panels)
    pairs = [
        (a["question"], a["verdict"], b["verdict"])
        for a, b in zip(*verdicts, strict=True)
        if "not_applicable" not in (a["verdict"], b["verdict"])
    ]
    if not pairs:
        return row | not_applicable("No question has a verdict on both embedders.")
    differences = [f"{question}: {a} against {b}" for question, a, b in pairs if a != b]
    note = f"They differ on {'; '.join(differences)}." if differences else None
    return row | {"estimate": 1 - len(differences) / len(pairs), "reason": note}
