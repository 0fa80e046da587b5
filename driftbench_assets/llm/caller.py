"""Gets replies to calls: from the ledger if they are recorded, and otherwise from the model, once."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from typing import Any, Self, TypeVar

from driftbench_assets.errors import DriftBenchError
from driftbench_assets.llm import declined, entries, unusable
from driftbench_assets.llm.batches import Batches
from driftbench_assets.llm.client import ModelClient
from driftbench_assets.llm.entries import Entry
from driftbench_assets.llm.ledger.claims import ClaimOutcome
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.ledger.writer import LedgerWriter
from driftbench_assets.llm.types import Call, Reply
from driftbench_assets.study.settings import StudySettings

T = TypeVar("T")
OnReply = Callable[[Call, Reply, bool], None]
GRACE_SECONDS = 3.0
_LOOKUP_SIZE = 500


@dataclass
class _PendingCall:
    """A call under way. It runs in its own task, so that cancelling a waiter never drops a paid reply."""

    task: asyncio.Task[tuple[Reply, bool]]
    waiters: int = 0


class Caller:
    def __init__(
        self, study: StudySettings, ledger: Ledger, offline: bool = False, on_reply: OnReply | None = None
    ) -> None:
        self._study, self._ledger, self._offline = study, ledger, offline
        self._on_reply: OnReply = on_reply or (lambda call, reply, was_recorded: None)
        self._reset()

    def _reset(self) -> None:
        self._writer = LedgerWriter(self._ledger, self._study.budget_usd)
        self._clients: dict[str, ModelClient] = {}
        self._batches: dict[str, Batches] = {}
        self._pending: dict[str, _PendingCall] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Starts nothing new, and records the calls in flight; on Ctrl-C, only those done in time."""
        for client in self._clients.values():
            client.stop(DriftBenchError("The run is stopping."))
        try:
            if error is None or isinstance(error, Exception):
                await self._drain(None)
        finally:
            try:
                await self._drain(GRACE_SECONDS)
            finally:
                await self._close()

    async def _drain(self, seconds: float | None) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    async def _close(self) -> None:
        for task in self._tasks:
            task.cancel()
        try:
            await self._drain(1.0)
            self._writer.close()
            for call_ids in filter(None, (client.tally.to_withdraw() for client in self._clients.values())):
                with self._ledger.writing() as connection:
                    declined.withdraw(connection, call_ids)
            for note in filter(None, (client.watch.to_note() for client in self._clients.values())):
                self._ledger.remember(unusable.NOTE, note)
        finally:
            clients = self._clients.values()
            self._reset()
            for client in clients:
                await client.provider.aclose()

    def recorded(self, call: Call) -> Reply | None:
        """The ledger's reply, if it has one. Needs no key, SDK or `async with`."""
        return self._look_up([self._prepare(call)])[0]

    def recorded_many(self, calls: Sequence[Call]) -> list[Reply | None]:
        replies = []
        for start in range(0, len(calls), _LOOKUP_SIZE):
            replies += self._look_up([self._prepare(call) for call in calls[start : start + _LOOKUP_SIZE]])
        return replies

    async def ask(self, call: Call) -> Reply:
        entry = self._prepare(call)
        if (reply := self._look_up([entry])[0]) is None:
            return await self._ask_model(entry)
        self._on_reply(call, reply, True)
        return reply

    async def ask_many(self, calls: Iterable[Call], batch: bool = False) -> list[Reply]:
        """Replies in the order of the calls. Only as many are under way as their model's concurrency."""
        listed = list(calls)
        replies: dict[int, Reply] = {}
        missing: dict[str, list[int]] = {}
        for index in self._take_recorded(listed, range(len(listed)), replies, was_recorded=True):
            missing.setdefault(listed[index].model, []).append(index)

        async def ask_directly(queue: Iterator[int]) -> None:
            for index in queue:
                replies[index] = await self._ask_model(self._prepare(listed[index]))

        async def ask_in_batches(name: str, waiting: list[int]) -> None:
            while waiting:
                await self._batches_of(name).advance(self._prepare(listed[index]) for index in waiting)
                waiting = self._take_recorded(listed, waiting, replies, was_recorded=False)
                self._client(name).tally.check()

        workers: list[asyncio.Task[None]] = []
        for name, indexes in missing.items():
            self._require_online(listed[indexes[0]])
            if batch:
                workers.append(asyncio.create_task(ask_in_batches(name, indexes)))
                continue
            # Twice the concurrency, so a freed slot finds a call ready while its last reply is committed.
            queue, count = iter(indexes), min(2 * self._client(name).throttle.most, len(indexes))
            workers += [asyncio.create_task(ask_directly(queue)) for _ in range(count)]
        for outcome in await asyncio.gather(*workers, return_exceptions=True):
            if outcome is not None:
                raise outcome
        for name in dict.fromkeys(call.model for call in listed):
            ended = [replies[index].call_id for index, call in enumerate(listed) if call.model == name]
            if name in missing:
                self._client(name).tally.check_finished(ended)
            self._client(name).tally.keep_finished(ended)
        return [replies[index] for index in range(len(listed))]

    def _take_recorded(
        self, calls: list[Call], indexes: Sequence[int], replies: dict[int, Reply], was_recorded: bool
    ) -> list[int]:
        """Fills in what the ledger has, and returns the rest."""
        for index, reply in zip(indexes, self.recorded_many([calls[i] for i in indexes]), strict=True):
            if reply is not None:
                replies[index] = reply
                self._on_reply(calls[index], reply, was_recorded)
        return [index for index in indexes if index not in replies]

    def _client(self, name: str) -> ModelClient:
        if name not in self._clients:
            self._clients[name] = ModelClient(name, self._study.models[name], self._writer)
        return self._clients[name]

    def _batches_of(self, name: str) -> Batches:
        if name not in self._batches:
            client = self._client(name)
            self._batches[name] = Batches(client, partial(self._spawn, client))
        return self._batches[name]

    def _prepare(self, call: Call) -> Entry:
        client = self._client(call.model)
        return entries.prepare(call, client.model, client.provider, self._study.seed)

    def _look_up(self, wanted: list[Entry]) -> list[Reply | None]:
        rows = self._ledger.stored([entry.call_id for entry in wanted])
        for entry in wanted:
            if entry.call_id in rows:
                self._client(entry.call.model).tally.add(entry.call, rows[entry.call_id])
        return [
            entries.to_reply(rows[entry.call_id], self._client(entry.call.model).provider)
            if entry.call_id in rows
            else None
            for entry in wanted
        ]

    def _require_online(self, call: Call) -> None:
        if self._offline:
            raise DriftBenchError(
                f"The ledger {self._ledger.label} has no reply of model {call.model!r} for cell {call.cell}, "
                f"replicate {call.replicate}. Run without --offline to call the model."
            )

    def _spawn(self, client: ModelClient, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts a task that is awaited before the Caller closes, and whose failure stops its model."""

        def finished(task: asyncio.Task[T]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                client.stop(error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(finished)
        return task

    async def _ask_model(self, entry: Entry) -> Reply:
        self._require_online(entry.call)
        client, pending = self._client(entry.call.model), self._pending
        if not (joined := entry.call_id in pending):
            client.admit(entry)
            pending[entry.call_id] = _PendingCall(self._spawn(client, self._obtain(client, entry)))
        shared = pending[entry.call_id]
        shared.waiters += 1
        try:
            # Unlike a bare await, this leaves the task running if the waiter is cancelled.
            await asyncio.wait([shared.task])
        finally:
            shared.waiters -= 1
        reply, was_recorded = shared.task.result()
        self._on_reply(entry.call, reply, was_recorded or joined)
        return reply

    async def _obtain(self, client: ModelClient, entry: Entry) -> tuple[Reply, bool]:
        pending = self._pending
        try:
            while True:
                outcome = await client.call(entry, is_wanted=lambda: pending[entry.call_id].waiters > 0)
                if not isinstance(outcome, ClaimOutcome):
                    client.tally.add(entry.call, outcome)
                    client.tally.check()
                    new = entries.to_reply(outcome, client.provider)
                    client.watch.add(entry.call, new)
                    return new, False
                if outcome.kind == "in_batch":
                    await self._batches_of(client.name).collect(outcome.batch)
                elif reply := self._look_up([entry])[0]:
                    return reply, True
        finally:
            del pending[entry.call_id]
