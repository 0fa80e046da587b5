"""Writes to the ledger for one Caller. Claims and replies that arrive together share one commit."""

import asyncio
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from driftbench_assets.errors import DriftBenchError
from driftbench_assets.llm.ledger import claims as ledger_claims
from driftbench_assets.llm.ledger.claims import Claim, ClaimOutcome, Settlement
from driftbench_assets.llm.ledger.database import Ledger, add_note

_COMMIT_GAP_SECONDS = 0.004


class LedgerWriter:
    def __init__(self, ledger: Ledger, budget_usd: float | None) -> None:
        self.ledger, self.budget_usd = ledger, budget_usd
        self.owner = uuid.uuid4().hex
        self._claims: list[tuple[Claim, asyncio.Future[ClaimOutcome]]] = []
        self._settlements: list[tuple[Settlement, asyncio.Future[bool]]] = []
        self._notes: list[tuple[str, str]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._next_commit = 0.0
        self._closed = threading.Event()
        self._heartbeat: threading.Thread | None = None

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """As `Ledger.writing`. The first use registers this process, so a replay writes nothing."""
        if self._heartbeat is None:
            self.ledger.migrate()
            self._beat()
            # A thread, so that the lease holds even while the event loop is busy.
            self._heartbeat = threading.Thread(target=self._keep_beating, daemon=True)
            self._heartbeat.start()
        with self.ledger.writing() as connection:
            yield connection
            for kind, value in self._notes:
                add_note(connection, kind, value)
        self._notes.clear()

    def remember(self, kind: str, value: str) -> None:
        """As `Ledger.remember`, but in the next commit, together with the reply that it is about."""
        self._notes.append((kind, value))

    def claim(self, claim: Claim) -> asyncio.Future[ClaimOutcome]:
        self._claims.append((claim, future := asyncio.get_running_loop().create_future()))
        self._schedule()
        return future

    def settle(self, settlement: Settlement) -> asyncio.Future[bool]:
        """Resolves once committed, to whether another process had recorded the call first."""
        self._settlements.append((settlement, future := asyncio.get_running_loop().create_future()))
        self._schedule()
        return future

    def _schedule(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_at(self._next_commit, self._commit)

    def _commit(self) -> None:
        self._timer = None
        claims, self._claims = [each for each in self._claims if not each[1].done()], []
        settlements = self._settlements
        recorded: set[str] = set()
        outcomes: list[ClaimOutcome] = []
        try:
            with self.writing() as connection:
                if settlements:
                    recorded = ledger_claims.settle(connection, self.owner, [each for each, _ in settlements])
                if claims:
                    wanted = [each for each, _ in claims]
                    outcomes = ledger_claims.claim(connection, self.owner, wanted, self.budget_usd)
        except Exception as error:
            # The settlements stay queued: a later commit, or the last one, may yet store these replies.
            waiting: list[tuple[object, asyncio.Future[Any]]] = [*claims, *settlements]
            for _, future in waiting:
                if not future.done():
                    future.set_exception(error)
            return
        self._settlements = []
        for settlement, settled in settlements:
            if not settled.done():
                settled.set_result(settlement.claim.call_id in recorded)
        for (_, claimed), outcome in zip(claims, outcomes, strict=True):
            claimed.set_result(outcome)
        self._next_commit = asyncio.get_running_loop().time() + _COMMIT_GAP_SECONDS

    def _beat(self) -> None:
        with self.ledger.writing() as connection:
            ledger_claims.note_alive(connection, self.owner)

    def _keep_beating(self) -> None:
        while not self._closed.wait(ledger_claims.HEARTBEAT_SECONDS):
            with suppress(DriftBenchError):  # the next commit meets the same trouble, and reports it
                self._beat()

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._heartbeat is None:
            return
        self._closed.set()
        self._heartbeat.join()
        try:
            with self.ledger.writing() as connection:
                for kind, value in self._notes:
                    add_note(connection, kind, value)
                if self._settlements:
                    ledger_claims.settle(connection, self.owner, [each for each, _ in self._settlements])
                ledger_claims.forfeit(connection, self.owner, "the run was interrupted during the call")
        finally:
            # Apart, since it needs no new space: after a full disk, the next run need not wait out the lease.
            with suppress(DriftBenchError), self.ledger.writing() as connection:
                ledger_claims.remove_owner(connection, self.owner)
