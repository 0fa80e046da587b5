"""The role that the lock gives a result."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Literal, TypeVar

import polars as pl

from driftbench_assets.preregistration.lock_file import Lock
from driftbench_assets.study.cells import Cell

Role = Literal["confirmatory", "amended", "exploratory"]
C = TypeVar("C", bound=Cell)


def was_added(lock: Lock | None, cell: Cell) -> bool:
    return lock is not None and cell.lock_item not in lock.plan.items


def first_call(replies: pl.DataFrame) -> datetime | None:
    earliest = replies["called_at"].min()
    return earliest.replace(tzinfo=UTC) if isinstance(earliest, datetime) else None


def role_of(
    lock: Lock | None,
    cells: Sequence[C],
    first_call: datetime | None,
    *,
    in_family: bool,
    touches: Callable[[str, C], bool],
) -> Role:
    """The role of a result computed from `cells`, whose earliest reply was asked for at `first_call`.

    `touches` says whether an item of an experiment or an embedder bears on a cell's part in the result.
    """
    if lock is None:
        return "exploratory"

    def bears_on(item: str, cell: C) -> bool:
        is_study_wide = "." not in item
        return is_study_wide or item in (cell.lock_item, f"models.{cell.model}") or touches(item, cell)

    for entry in lock.log:
        had_data = any(cell.key in entry.cells_with_data for cell in cells) or (
            first_call is not None and first_call < entry.recorded_at
        )
        amended = [change.item for change in entry.changes if change.kind == "amendment"]
        if had_data and any(bears_on(item, cell) for item in amended for cell in cells):
            return "amended"
    in_time = first_call is not None and lock.plan.locked_at <= first_call
    planned = bool(cells) and all(cell.confirmatory and not was_added(lock, cell) for cell in cells)
    return "confirmatory" if in_family and in_time and planned else "exploratory"
