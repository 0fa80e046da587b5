"""Makes the plan binding: writes, amends and verifies a study's lock."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path

from filelock import FileLock

from driftbench_assets.errors import InputError, RefusedError
from driftbench_assets.llm.ledger.database import Ledger, recall_all
from driftbench_assets.preregistration.lock_file import (
    REPLACED_LOCK,
    Items,
    Lock,
    LockChange,
    LockedPlan,
    describe,
    find_changes,
    read_lock,
    tampered,
    write_lock,
)
from driftbench_assets.study.cells import Cell

_PLANS = "locks of "


@dataclass(frozen=True)
class CurrentPlan:
    """What a lock would hold if the study were locked now."""

    items: Items
    hypotheses: list[str]
    cells: Sequence[Cell]
    may_gain: Callable[[str], bool]


class Preregistration:
    """The ledger keeps a copy of every hash, so a lock that was re-sealed or rolled back is noticed too."""

    def __init__(
        self,
        path: Path,
        name: str,
        warehouse: Path,
        plan: Callable[[], CurrentPlan],
        ledger: Callable[[], Ledger],
    ) -> None:
        """`plan` reads every input and `ledger` makes a file, so a study with no lock calls neither."""
        self._path, self._name, self._warehouse = path, name, warehouse
        self._plan, self._ledger = cache(plan), ledger
        self._plans_seen = _PLANS + name

    def _changes(self, lock: Lock) -> list[LockChange]:
        return find_changes(lock, self._plan().items, self._plan().may_gain)

    def _exclusive(self) -> FileLock:
        self._warehouse.mkdir(parents=True, exist_ok=True)
        return FileLock(self._warehouse / ".preregistration.guard")

    def _read(self) -> Lock | None:
        lock = read_lock(self._path)
        if lock is None:
            return None
        plan = lock.hashes[0]
        own = {*self._ledger().recall(self._plans_seen), *self._ledger().recall(_PLANS + lock.plan.study)}
        # Studies may share a ledger. But a plan that it has never seen must account for all that it has.
        if (own if plan in own else set(self._every_plan_seen())) - {plan, *lock.plan.replaces}:
            raise tampered(self._path, "the ledger knows another plan for this study")
        if set(self._ledger().recall(f"log of {plan}")) - set(lock.hashes):
            raise tampered(self._path, "the ledger knows a deviation that its log lacks")
        return lock

    def _every_plan_seen(self) -> list[str]:
        """Under any name, or renaming a study would shed its lock."""
        return list(dict.fromkeys(recall_all(self._ledger(), _PLANS)))

    def anchor(self) -> None:
        """Before paying, so that the ledger also knows a lock that was made on another machine."""
        if self.lock:
            self._anchor(self.lock)

    def _anchor(self, lock: Lock) -> None:
        self._ledger().remember(self._plans_seen, lock.hashes[0])
        self._ledger().remember(f"log of {lock.hashes[0]}", lock.hashes[-1])

    def _write(self, lock: Lock) -> Lock:
        write_lock(self._path, lock)
        self._anchor(lock)
        vars(self).pop("checked", None)
        return lock

    def _logged(self, lock: Lock, reason: str, changes: list[LockChange]) -> Lock:
        with_data = {*self._ledger().first_calls(), *self._recorded_cells(lock)}
        return lock.extended(reason, changes, sorted(with_data))

    def _recorded_cells(self, lock: Lock) -> list[str]:
        return [cell.key for cell in self._plan().cells if cell.data_item in lock.items]

    def _differences(self, lock: Lock) -> str | None:
        amendments = [change for change in self._changes(lock) if change.kind == "amendment"]
        if not amendments:
            return None
        return (
            f"The study differs from its lock {self._path}:\n"
            + "\n".join(map(describe, amendments))
            + '\nUndo the change, or record it with `driftbench lock --amend "REASON"`.'
        )

    @cached_property
    def checked(self) -> tuple[Lock | None, str | None]:
        """The lock, and why it refuses the study if it does. Writes nothing."""
        try:
            lock = self._read()
        except RefusedError as error:
            return None, str(error)
        return lock, self._differences(lock) if lock else None

    @property
    def lock(self) -> Lock | None:
        return self.checked[0]

    def was_removed(self) -> bool:
        return not self._path.exists() and bool(self._every_plan_seen())

    def enforce(self) -> None:
        """Refuses a study that differs from its lock, and logs what was added to it."""
        lock, refusal = self.checked
        if refusal:
            raise RefusedError(refusal)
        if lock and self._changes(lock):
            with self._exclusive():
                # Read again, since another process may have logged the same additions.
                lock = self._read() or lock
                added = [c for c in self._changes(lock) if c.kind == "addition"]
                self._write(self._logged(lock, "Added after the lock.", added) if added else lock)

    def create(self) -> Lock:
        """Locks a study that has no lock yet."""
        current = self._plan()
        earlier = self._every_plan_seen()
        plan = LockedPlan(
            study=self._name,
            locked_at=datetime.now(UTC),
            hypotheses=current.hypotheses,
            confirmatory_cells=[cell.key for cell in current.cells if cell.confirmatory],
            items=current.items,
            replaces=earlier,
        )
        lock = Lock.sealed(plan, [])
        if earlier:
            # Otherwise deleting a lock would be a way to try again until the result is the wanted one.
            change = LockChange(item=REPLACED_LOCK, kind="amendment", before="\n".join(earlier), after=None)
            lock = self._logged(lock, "This replaces an earlier lock that the ledger knows.", [change])
        return self._write(lock)

    def amend(self, reason: str) -> list[LockChange]:
        if not reason.strip():
            raise InputError('An amendment needs a reason: `driftbench lock --amend "REASON"`.')
        with self._exclusive():
            lock = self._read()
            if lock is None:
                raise InputError(f"There is no lock at {self._path} to amend. Run `driftbench lock` first.")
            if changes := self._changes(lock):
                self._write(self._logged(lock, reason.strip(), changes))
            return changes

    def record(self, reason: str | None) -> Iterator[str]:
        """Locks the study or, given a reason, records how it now differs. Yields what was done."""
        path = self._path
        if reason is not None:
            changes = self.amend(reason)
            yield (
                f"Recorded in {path}:"
                if changes
                else "The study matches its lock: there is nothing to amend."
            )
            yield from map(describe, changes)
        elif path.exists():
            self.enforce()
            yield f"The study is already locked, and matches {path}."
        else:
            lock = self.create()
            yield f"Locked in {path}, with the hash {lock.hashes[0]}."
            yield "Commit or upload that file now: someone else's time stamp proves that it came first."
            if lock.plan.replaces:
                yield "This replaces an earlier lock. Results of cells that have replies count as amended."
            elif early := sorted(self._ledger().first_calls()):
                yield f"Results that use replies from before the lock stay exploratory: {', '.join(early)}."
