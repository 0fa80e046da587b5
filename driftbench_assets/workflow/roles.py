"""Stamps each result with the role that the lock gives it."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache

import polars as pl

from driftbench_assets.experiments.erosion.analysis.catalogue import COHORT_ANALYSES, CONFIRMATORY_FAMILY
from driftbench_assets.preregistration.deviations import Cell, Role, role_of, was_added
from driftbench_assets.preregistration.lock_file import Lock
from driftbench_assets.study.cells import ErosionCell, SchemaCell
from driftbench_assets.workflow.steps import Partition, Settings
from driftbench_assets.workflow.workspace import Workspace

_FAMILY_ARMS = ("control", "treatment")
_RULE_ASSETS = [analysis.asset for analysis in COHORT_ANALYSES if analysis.needs_rules]


def lock_settings(workspace: Workspace) -> Settings:
    """Additions are left out: they change no role of what was there before."""
    lock = workspace.preregistration.lock
    if lock is None:
        return {"the lock": None}
    amended = [entry for entry in lock.log if any(change.kind == "amendment" for change in entry.changes)]
    return {"the lock": [lock.hashes[0], *(entry.model_dump_json() for entry in amended)]}


def planned_cells(workspace: Workspace, partition: Partition) -> Settings:
    return {"confirmatory": [cell.confirmatory for cell in partition.cells]}


def _first_call(replies: pl.DataFrame, column: str, names: Sequence[str]) -> datetime | None:
    earliest = replies.filter(pl.col(column).is_in(names))["called_at"].min()
    return earliest.replace(tzinfo=UTC) if isinstance(earliest, datetime) else None


def _stamp(frame: pl.DataFrame, roles: list[Role]) -> pl.DataFrame:
    return frame.with_columns(role=pl.Series(roles, dtype=pl.String))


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
        return role_of(
            lock,
            involved,
            _first_call(turns, "arm", [cell.arm for cell in involved]),
            in_family=in_family and embedder == primary,
            embedders=[embedder],
            rules=asset in _RULE_ASSETS,
        )

    def row_role(embedder: str, analysis: str, arm: str | None, reference: str | None, applies: bool) -> Role:
        return role(embedder, analysis in CONFIRMATORY_FAMILY and applies, arm, reference)

    applies = pl.col("status" if "status" in frame.columns else "verdict") != "not_applicable"
    return _stamp(
        frame,
        [
            row_role(*row)
            for row in frame.select("embedder", "analysis", "arm", "reference", applies).iter_rows()
        ],
    )


def study_roles(
    frame: pl.DataFrame, lock: Lock | None, cells: Sequence[Cell], embedders: Sequence[str]
) -> pl.DataFrame:
    """Comparisons between cohorts are never confirmatory, and any amendment may touch them."""
    return frame.with_columns(role=pl.lit(role_of(lock, cells, None, in_family=False, embedders=embedders)))


def schema_roles(
    frame: pl.DataFrame,
    lock: Lock | None,
    cells: Sequence[SchemaCell],
    samples: pl.DataFrame,
    added: Sequence[str],
) -> pl.DataFrame:
    @cache
    def role(variant: str, in_family: bool) -> Role:
        planned = [cell for cell in cells if cell.variant not in added]
        if in_family:  # Holm's adjustment ties it to every planned variant.
            involved = list(cells) if variant in added else planned
        else:
            involved = [cell for cell in cells if cell.variant in ("baseline", variant)]
        first_call = _first_call(samples, "variant", [cell.variant for cell in involved])
        return role_of(lock, involved, first_call, in_family=in_family)

    in_family = pl.col("p_adjusted").is_not_null()
    return _stamp(frame, [role(*row) for row in frame.select("variant", in_family).iter_rows()])
