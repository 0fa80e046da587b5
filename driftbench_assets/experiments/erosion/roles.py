"""Stamps each result of the margin's analyses with the role that the lock gives it."""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import cache, partial

import polars as pl

from driftbench_assets.engine.shaping import Basis, amends
from driftbench_assets.experiments.erosion.cells import ErosionCell, Part
from driftbench_assets.experiments.erosion.margin.catalogue import COHORT_ANALYSES, CONFIRMATORY_FAMILY
from driftbench_assets.experiments.erosion.shaping import SETTINGS
from driftbench_assets.preregistration.lock_file import Lock
from driftbench_assets.preregistration.roles import Role, first_call, role_of, was_added

_FAMILY_ARMS = ("control", "treatment")
_RULE_ASSETS = [analysis.asset for analysis in COHORT_ANALYSES if analysis.needs_rules]


_MARGIN_PARTS = (
    Part.CHATS,
    Part.CORPORA,
    Part.CORPUS_GATES,
    Part.MARGINS,
    Part.MARGIN_ANALYSES,
    Part.MARGIN_VERDICTS,
)


def _judge(lock: Lock | None) -> str | None:
    judge = lock.items.get("erosion.judge") if lock else None
    return str(judge["model"]) if isinstance(judge, dict) else None


def erosion_role(
    lock: Lock | None,
    cells: Sequence[ErosionCell],
    first_call: datetime | None,
    *,
    in_family: bool,
    embedders: Collection[str] = (),
    rules: bool = False,
    arms: Collection[str] = (),
) -> Role:
    """For a result that rests on these embedders, on the house rules if `rules`, and on `arms` or all."""
    parts, models = [*_MARGIN_PARTS], [name for cell in cells for name in cell.models]
    if rules:
        parts.append(Part.RULES)
    if rules and (judge := _judge(lock)):
        parts.append(Part.JUDGMENTS)
        models.append(judge)
    only = {"models": models, "embedders": embedders, **({"erosion.arms": arms} if arms else {})}
    return role_of(
        lock,
        cells,
        first_call,
        in_family=in_family,
        amends=partial(amends, SETTINGS, Basis(parts, cells, only)),
    )


def cohort_roles(
    frame: pl.DataFrame,
    lock: Lock | None,
    cells: Sequence[ErosionCell],
    turns: pl.DataFrame,
    asset: str,
    primary: str,
) -> pl.DataFrame:
    @cache
    def role(embedder: str, in_family: bool, arm: str | None, reference: str | None) -> Role:
        # Holm's adjustment ties each member of the family to both of its arms, if both were planned.
        tied = [c.arm for c in cells if in_family and c.arm in _FAMILY_ARMS and not was_added(lock, c)]
        involved = [cell for cell in cells if cell.arm in (arm, reference, *tied)]
        if not in_family and (not involved or asset in _RULE_ASSETS):
            involved = list(cells)
        return erosion_role(
            lock,
            involved,
            first_call(turns.filter(pl.col("arm").is_in([cell.arm for cell in involved]))),
            in_family=in_family and embedder == primary,
            embedders=[embedder],
            rules=asset in _RULE_ASSETS,
            arms=list(filter(None, (arm, reference, *tied))),
        )

    def row_role(embedder: str, analysis: str, arm: str | None, reference: str | None, applies: bool) -> Role:
        return role(embedder, analysis in CONFIRMATORY_FAMILY and applies, arm, reference)

    applies = pl.col("status" if "status" in frame.columns else "verdict") != "not_applicable"
    rows = frame.select("embedder", "analysis", "arm", "reference", applies).iter_rows()
    return frame.with_columns(role=pl.Series([row_role(*row) for row in rows], dtype=pl.String))


def study_roles(
    frame: pl.DataFrame, lock: Lock | None, cells: Sequence[ErosionCell], embedders: Sequence[str]
) -> pl.DataFrame:
    """Comparisons between cohorts are never confirmatory, and any amendment may touch them."""
    return frame.with_columns(
        role=pl.lit(erosion_role(lock, cells, None, in_family=False, embedders=embedders))
    )
