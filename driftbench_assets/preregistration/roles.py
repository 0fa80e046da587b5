"""The role that the lock gives a result."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Literal

import polars as pl

from driftbench_assets.preregistration.lock_file import Lock
from driftbench_assets.study.cells import Cell

Role = Literal["confirmatory", "amended", "exploratory"]


def was_added(lock: Lock | None, cell: Cell) -> bool:
    return lock is not None and cell.lock_item not in lock.plan.items


def first_call(replies: pl.DataFrame) -> datetime | None:
    earliest = replies["called_at"].min()
    return earliest.replace(tzinfo=UTC) if isinstance(earliest, datetime) else None


def role_of(
    lock: Lock | None,
    cells: Sequence[Cell],
    first_call: datetime | None,
    *,
    in_family: bool,
    amends: Callable[[str], bool],
) -> Role:
    """The role of a result computed from `cells`, whose earliest reply was asked for at `first_call`.

    `amends` says whether a change to an item of the lock bears on the result.
    """
    if lock is None:
        return "exploratory"
    for entry in lock.log if cells else ():
        had_data = any(cell.key in entry.cells_with_data for cell in cells) or (
            first_call is not None and first_call < entry.recorded_at
        )
        if had_data and any(amends(change.item) for change in entry.changes if change.kind == "amendment"):
            return "amended"
    in_time = first_call is not None and lock.plan.locked_at <= first_call
    planned = bool(cells) and all(cell.confirmatory and not was_added(lock, cell) for cell in cells)
    return "confirmatory" if in_family and in_time and planned else "exploratory"
