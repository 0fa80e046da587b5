"""How a study differs from its lock."""

import difflib
import json
from datetime import UTC

import polars as pl
from pydantic import JsonValue

from driftbench_assets.preregistration.lock_file import Change, Items, Lock
from driftbench_assets.storage.common_tables import DEVIATIONS

REPLACED_LOCK = "lock"


def find_changes(lock: Lock, today: Items, addable: tuple[str, ...]) -> list[Change]:
    """Additions are new models, embedders and experiments, and new items that start with `addable`."""
    locked, addable = lock.items, ("models.", "embedders.", *addable)
    sections = {name.partition(".")[0] for name in locked}

    def is_addition(name: str) -> bool:
        return name not in locked and (name.startswith(addable) or name.partition(".")[0] not in sections)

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


def deviations_frame(lock: Lock | None) -> pl.DataFrame:
    return DEVIATIONS.frame(
        {
            "entry": number,
            "item": change.item,
            "recorded_at": entry.recorded_at.astimezone(UTC).replace(tzinfo=None),
            "kind": change.kind,
            "before": as_text(change.before),
            "after": as_text(change.after),
            "reason": entry.reason,
        }
        for number, entry in enumerate(lock.log if lock else [], 1)
        for change in entry.changes
    )
