"""The preregistration file: a sealed plan, followed by a hash-chained log of changes."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, JsonValue, ValidationError

from driftbench_assets.atomic import write_atomically
from driftbench_assets.errors import InputError, RefusedError
from driftbench_assets.hashing import digest
from driftbench_assets.inputs.text import read_text

FORMAT = 1
Items = dict[str, JsonValue]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Plan(_Record):
    study: str
    locked_at: AwareDatetime
    hypotheses: list[str]
    confirmatory_cells: list[str]
    items: Items
    replaces: list[str]
    """Hashes of earlier locks of this study that the ledger has seen."""


class Change(_Record):
    item: str
    kind: Literal["amendment", "addition"]
    before: JsonValue
    after: JsonValue


class Entry(_Record):
    recorded_at: AwareDatetime
    reason: str
    changes: list[Change]
    cells_with_data: list[str]


class Lock(_Record):
    format: int = FORMAT
    plan: Plan
    log: list[Entry]
    hashes: list[str]
    """The plan's hash, then one for each log entry that also covers the hash before it."""

    @classmethod
    def sealed(cls, plan: Plan, log: list[Entry]) -> Self:
        hashes = [digest(plan.model_dump(mode="json"))]
        for entry in log:
            hashes.append(digest([hashes[-1], entry.model_dump(mode="json")]))
        return cls(plan=plan, log=log, hashes=hashes)

    def extended(self, reason: str, changes: list[Change], cells_with_data: list[str]) -> Self:
        entry = Entry(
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
