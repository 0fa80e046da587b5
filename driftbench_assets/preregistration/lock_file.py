"""The lock file (a sealed plan and a hash-chained log of changes), and how a study differs from it."""

import difflib
import json
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

import polars as pl
from pydantic import AwareDatetime, BaseModel, ConfigDict, JsonValue, ValidationError

from driftbench_assets.atomic import write_atomically
from driftbench_assets.errors import InputError, RefusedError
from driftbench_assets.hashing import digest
from driftbench_assets.inputs.text import read_text
from driftbench_assets.masking import head
from driftbench_assets.storage.common_tables import DEVIATIONS

FORMAT = 1
STUDY = "study"
"""The prefix of an item for a key that belongs to no experiment, and that nobody declared."""
Items = dict[str, JsonValue]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class LockedPlan(_Record):
    study: str
    locked_at: AwareDatetime
    hypotheses: list[str]
    confirmatory_cells: list[str]
    items: Items
    replaces: list[str]
    """Hashes of earlier locks of this study that the ledger has seen."""


class LockChange(_Record):
    item: str
    kind: Literal["amendment", "addition"]
    before: JsonValue
    after: JsonValue


class LogEntry(_Record):
    recorded_at: AwareDatetime
    reason: str
    changes: list[LockChange]
    cells_with_data: list[str]


class Lock(_Record):
    format: int = FORMAT
    plan: LockedPlan
    log: list[LogEntry]
    hashes: list[str]
    """The plan's hash, then one for each log entry that also covers the hash before it."""

    @classmethod
    def sealed(cls, plan: LockedPlan, log: list[LogEntry]) -> Self:
        hashes = [digest(plan.model_dump(mode="json"))]
        for entry in log:
            hashes.append(digest([hashes[-1], entry.model_dump(mode="json")]))
        return cls(plan=plan, log=log, hashes=hashes)

    def extended(self, reason: str, changes: list[LockChange], cells_with_data: list[str]) -> Self:
        entry = LogEntry(
            recorded_at=datetime.now(UTC), reason=reason, changes=changes, cells_with_data=cells_with_data
        )
        return self.sealed(self.plan, [*self.log, entry])

    @property
    def items(self) -> Items:
        """The plan with every logged change applied."""
        items = self.plan.items | {
            change.item: change.after for entry in self.log for change in entry.changes
        }
        return {name: value for name, value in items.items() if value is not None}


def tampered(path: Path, evidence: str) -> RefusedError:
    return RefusedError(
        f"The lock {path} was changed outside `driftbench lock`: {evidence}. Restore it from version "
        'control, and record changes with `driftbench lock --amend "REASON"`.'
    )


def read_lock(path: Path) -> Lock | None:
    if not path.exists():
        return None
    try:
        content = json.loads(read_text(path))
        version = content.get("format") if isinstance(content, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise InputError(
                f"{path} has format {version}, from a newer DriftBench; this one reads {FORMAT}. Upgrade."
            )
        lock = Lock.model_validate(content)
    except (json.JSONDecodeError, ValidationError):
        raise tampered(path, "it does not have the form of a lock") from None
    expected = Lock.sealed(lock.plan, lock.log).hashes
    if lock.hashes != expected:
        part = "the plan" if lock.hashes[:1] != expected[:1] else "the deviation log"
        raise tampered(path, f"{part} does not match its hash")
    return lock


def write_lock(path: Path, lock: Lock) -> None:
    write_atomically(path, (lock.model_dump_json(indent=2) + "\n").encode())


REPLACED_LOCK = "lock"


def find_changes(lock: Lock, today: Items, may_gain: Callable[[str], bool]) -> list[LockChange]:
    """Additions are the items of a new experiment, and the new items that `may_gain` allows."""
    locked = lock.items
    sections = {STUDY, *(name.partition(".")[0] for name in locked)}

    def is_addition(name: str) -> bool:
        return name not in locked and (may_gain(name) or name.partition(".")[0] not in sections)

    return [
        LockChange(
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


def describe(change: LockChange, most_lines: int = 12) -> str:
    before, after = ((as_text(value) or "(absent)").splitlines() for value in (change.before, change.after))
    lines = [line for line in list(difflib.unified_diff(before, after, n=0))[2:] if not line.startswith("@@")]
    if len(lines) > most_lines:
        lines[most_lines:] = [f"… and {len(lines) - most_lines} more lines"]
    return "\n".join([f"  {change.item}", *(f"    {head(line, 300)}" for line in lines)])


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
