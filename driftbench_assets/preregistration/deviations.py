"""How a study differs from its lock, and what that makes of each result's role."""

import difflib
import json
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Literal

from pydantic import JsonValue

from driftbench_assets.preregistration.lock_file import Change, Items, Lock
from driftbench_assets.study.cells import ErosionCell, SchemaCell

Role = Literal["confirmatory", "amended", "exploratory"]
Cell = ErosionCell | SchemaCell
REPLACED_LOCK = "lock"
_ADDABLE = (
    "models.",
    "embedders.",
    "erosion.cells.",
    "erosion.transcripts.",
    "erosion.rules.",
    "erosion.filler",
    "schema.cells.",
    "schema.variants.",
)


def experiment_of(cell: Cell) -> str:
    return "erosion" if isinstance(cell, ErosionCell) else "schema"


def cell_item(cell: Cell) -> str:
    return f"{experiment_of(cell)}.cells.{cell.key}"


def find_changes(lock: Lock, today: Items) -> list[Change]:
    locked = lock.items
    sections = {name.partition(".")[0] for name in locked}

    def is_addition(name: str) -> bool:
        return name not in locked and (name.startswith(_ADDABLE) or name.partition(".")[0] not in sections)

    return [
        Change(
            item=name,
            kind="addition" if is_addition(name) else "amendment",
            before=locked.get(name),
            after=today.get(name),
        )
        for name in locked | today
        # Compared as text, because the order of a schema's fields is part of the plan.
        if as_text(locked.get(name)) != as_text(today.get(name))
    ]


def as_text(value: JsonValue) -> str | None:
    return (
        value if value is None or isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)
    )


def describe(change: Change, most_lines: int = 12) -> str:
    before, after = ((as_text(value) or "(absent)").splitlines() for value in (change.before, change.after))
    lines = [line for line in list(difflib.unified_diff(before, after, n=0))[2:] if not line.startswith("@@")]
    if len(lines) > most_lines:
        lines[most_lines:] = [f"… and {len(lines) - most_lines} more lines"]
    return "\n".join([f"  {change.item}", *(f"    {line[:300]}" for line in lines)])


def _touches(item: str, cell: Cell, embedders: Collection[str], rules: bool) -> bool:
    section, _, rest = item.partition(".")
    if not rest:
        return True
    if section == "models":
        return rest == cell.model
    if section == "embedders":
        return rest in embedders
    if section != experiment_of(cell):
        return False
    kind, _, name = rest.partition(".")
    if kind == "cells":
        return name == cell.key
    if isinstance(cell, SchemaCell):
        return kind != "variants" or name == cell.variant
    narrow = {"transcripts": name == cell.model, "rules": rules, "filler": cell.arm == "control_filler"}
    return narrow.get(kind, True)


def _is_in_holm_family(lock: Lock, item: str, cell: Cell) -> bool:
    """Dropping a planned variant eases the adjustment of the others, though it is none of today's cells."""
    sibling = item.startswith(("schema.variants.", f"schema.cells.{cell.cohort}~"))
    return isinstance(cell, SchemaCell) and sibling and item in lock.plan.items


def was_added(lock: Lock | None, cell: Cell) -> bool:
    return lock is not None and cell_item(cell) not in lock.plan.items


def was_planned(lock: Lock | None, cell: Cell) -> bool:
    """Whether the cell is confirmatory, and was part of the study when it was locked."""
    return lock is not None and cell.confirmatory and not was_added(lock, cell)


def role_of(
    lock: Lock | None,
    cells: Sequence[Cell],
    first_call: datetime | None,
    *,
    in_family: bool,
    embedders: Collection[str] = (),
    rules: bool = False,
) -> Role:
    """The role of a result computed from `cells`, whose earliest reply was asked for at `first_call`."""
    if lock is None:
        return "exploratory"
    for entry in lock.log:
        had_data = any(cell.key in entry.cells_with_data for cell in cells) or (
            first_call is not None and first_call < entry.recorded_at
        )
        amended = [change.item for change in entry.changes if change.kind == "amendment"]
        if had_data and any(
            _touches(item, cell, embedders, rules) or (in_family and _is_in_holm_family(lock, item, cell))
            for item in amended
            for cell in cells
        ):
            return "amended"
    in_time = first_call is not None and lock.plan.locked_at <= first_call
    planned = bool(cells) and all(was_planned(lock, cell) for cell in cells)
    return "confirmatory" if in_family and in_time and planned else "exploratory"
