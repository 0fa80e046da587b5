"""Calls through a batch API. A batch is in the ledger before it is sent, so any process can collect it."""

import asyncio
import json
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager
from datetime import UTC
from itertools import islice
from typing import Any, TypeVar

from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.llm import entries, retries
from driftbench_assets.llm.client import WAIT_SECONDS, ModelClient
from driftbench_assets.llm.entries import Entry
from driftbench_assets.llm.ledger import claims as ledger_claims
from driftbench_assets.llm.ledger.claims import Settlement
from driftbench_assets.llm.ledger.database import add_note
from driftbench_assets.llm.providers import wire
from driftbench_assets.llm.providers.wire import Batching, BatchResults, encode
from driftbench_assets.llm.retries import AttemptFailed
from driftbench_assets.llm.types import Json

T = TypeVar("T")
# Far inside both providers' limits; they bound the memory that one batch takes here.
MOST_REQUESTS = 5_000
_MOST_BYTES = 50_000_000
_MOST_ROUNDS = 3
_LONGEST_POLL_SECONDS = 60.0
_CLOCK_SKEW_SECONDS = 900
_CANCELLED = "cancelled batch"
ARRIVAL_SECONDS = 2.0
"""How long a submission that was never confirmed gets to show up in the provider's list."""


class _UnknownBatch(DriftBenchError):
    pass


def _custom_id(batch: str, call_id: str) -> str:
    return f"{batch[:15]}-{call_id[:48]}"


def _chunks(waiting: Iterable[Entry], most_requests: int) -> Iterator[list[Entry]]:
    chunk: list[Entry] = []
    size = 0
    for entry in waiting:
        chunk.append(entry)
        size += len(encode(entry.body))
        if len(chunk) >= most_requests or size >= _MOST_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


class Batches:
    """One model's batches. `spawn` starts a task that the Caller waits for before it closes."""

    def __init__(
        self, client: ModelClient, spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]
    ) -> None:
        if not isinstance(client.provider, Batching):
            raise InputError(
                f"Model {client.name!r} cannot run with batch = true: only anthropic and openai have a "
                "batch API. Remove `batch` from its run."
            )
        self._client, self._writer, self._api, self._spawn = client, client.writer, client.provider, spawn
        self._collecting: dict[str, asyncio.Task[None]] = {}
        self._recovering: dict[str, asyncio.Task[None]] = {}
        self._failed_rounds: Counter[str] = Counter()
        self._queue = BatchQueue(client, MOST_REQUESTS)
        self._over_limit: dict[str, int] = {}
        """The sizes of the batches that the provider's queue had no room for."""
        self._cancelled_calls: set[str] = set()
        self._was_cancelled = False

    async def advance(self, waiting: Iterable[Entry]) -> None:
        """Submits what the budget has room for, and collects every batch that holds one of these calls.

        Batches that an earlier run of this model left behind are collected too, since they are paid for.
        """
        if not self._queue.is_limited:
            await self._advance(_chunks(waiting, self._queue.most_requests))
            return
        async with self._queue.turn():
            batches = await self._advance(islice(_chunks(waiting, self._queue.most_requests), 1))
            for batch in batches & self._over_limit.keys():
                self._queue.shrink_below(self._over_limit[batch])

    async def _advance(self, chunks: Iterable[list[Entry]]) -> set[str]:
        batches: set[str] = set()
        refusal = None
        for chunk in chunks:
            for entry in chunk:
                self._client.admit(entry)
            self._raise_if_cancelled(any(entry.call_id in self._cancelled_calls for entry in chunk))
            claims = [self._client.budget.claim_for(entry, batch=True) for entry in chunk]
            batch = uuid.uuid4().hex
            with self._writer.writing() as connection:
                outcomes = ledger_claims.claim(
                    connection, self._writer.owner, claims, self._writer.budget_usd
                )
                granted = [e for e, outcome in zip(chunk, outcomes, strict=True) if outcome.kind == "granted"]
                if granted:
                    requests = [entries.request_columns(entry, self._client.endpoint) for entry in granted]
                    ledger_claims.begin_batch(connection, self._writer.owner, batch, requests, entries.now())
            for claim, outcome in zip(claims, outcomes, strict=True):
                if outcome.kind == "in_batch":
                    batches.add(outcome.batch)
                elif outcome.kind == "over_budget":
                    refusal = refusal or self._client.budget.refusal(claim, outcome)
            if granted:
                await asyncio.shield(self._spawn(self._submit(batch, granted)))
                self._start_collecting(batch)
                batches.add(batch)
        for batch in self._left_behind() - batches - self._collecting.keys() - self._recovering.keys():
            self._recovering[batch] = self._spawn(self._recover(batch))
        recovering = [asyncio.shield(task) for task in self._recovering.values() if not task.done()]
        if batches or recovering:
            # All are awaited, so that a cancelled batch does not leave the others' replies uncollected.
            await asyncio.gather(*(asyncio.shield(self._start_collecting(b)) for b in batches), *recovering)
            if not batches.isdisjoint(self._writer.ledger.recall(_CANCELLED)):
                self._raise_if_cancelled(True)
        elif refusal is not None:
            raise refusal
        else:
            await self._client.pause(10 * WAIT_SECONDS)
        return batches

    def _raise_if_cancelled(self, was_cancelled: bool) -> None:
        """After one cancellation the model submits nothing more: whoever cancelled wants no more spent."""
        self._was_cancelled |= was_cancelled
        if self._was_cancelled:
            raise DriftBenchError(
                f"A batch of model {self._client.name!r} was cancelled at the provider, so this run submits "
                "no more. The replies that it had finished are kept. Run again to submit the rest."
            )

    def _left_behind(self) -> set[str]:
        """With another id or address, the model could neither fetch nor price them."""
        client = self._client
        with self._writer.ledger.reading() as connection:
            requests = ledger_claims.unattended_batches(connection)
        return {
            batch
            for batch, request in requests.items()
            if (request["model"], request["endpoint"], json.loads(request["request"])["model"])
            == (client.name, client.endpoint, client.model.id)
        }

    async def _recover(self, batch: str) -> None:
        """Nobody asked for these calls, so neither their failure nor the batch's loss stops the run."""
        try:
            await self._fetch(batch)
        except _UnknownBatch:
            with self._writer.writing() as connection:
                ledger_claims.adopt_batch(connection, ledger_claims.NOBODY, batch)

    async def _submit(self, batch: str, granted: list[Entry]) -> None:
        bodies = {_custom_id(batch, entry.call_id): entry.body for entry in granted}
        failures = 0
        try:
            while isinstance(
                result := await self._client.timed(self._api.submit_batch(batch, bodies)), AttemptFailed
            ):
                if result.kind in ("unanswered", "server"):  # it may have arrived: look before sending again
                    with self._writer.writing() as connection:
                        ledger_claims.disown_batch(connection, batch)
                    return
                failures += 1
                await self._client.back_off(result, failures)
        except DriftBenchError:
            self._record(batch, BatchResults())
            raise
        with self._writer.writing() as connection:
            ledger_claims.confirm_batch(connection, batch, result)

    async def collect(self, batch: str) -> None:
        """Returns once the batch's replies are in the ledger and its other calls are free again."""
        await asyncio.shield(self._start_collecting(batch))
        self._raise_if_cancelled(batch in self._writer.ledger.recall(_CANCELLED))

    def _start_collecting(self, batch: str) -> asyncio.Task[None]:
        if batch not in self._collecting:
            self._collecting[batch] = self._spawn(self._collect(batch))
        return self._collecting[batch]

    async def _collect(self, batch: str) -> None:
        if batch in self._recovering:
            await self._recovering[batch]
        try:
            failures = await self._fetch(batch)
        except DriftBenchError:  # nobody should wait for a batch that is no longer being collected
            with self._writer.writing() as connection:
                ledger_claims.adopt_batch(connection, ledger_claims.NOBODY, batch)
            raise
        if batch in self._over_limit:
            return
        if not self._cancelled_calls.isdisjoint(failures):
            self._was_cancelled = True
            return
        self._failed_rounds.update(failures.keys())
        for call_id, failure in failures.items():
            if failure.is_final or self._failed_rounds[call_id] >= _MOST_ROUNDS:
                client = self._client
                raise retries.explain(client.name, client.model, failure, self._failed_rounds[call_id])

    async def _fetch(self, batch: str) -> dict[str, AttemptFailed]:
        """Waits for the batch and records it. Returns the calls that failed."""
        with self._writer.writing() as connection:
            ledger_claims.adopt_batch(connection, self._writer.owner, batch)
        while True:
            with self._writer.ledger.reading() as connection:
                row = ledger_claims.read_batch(connection, batch)
                being_submitted = row["owner"] in ledger_claims.living_owners(connection)
            if row["collected"]:
                return {}
            if row["provider_id"] or not being_submitted:
                break
            await self._client.pause(WAIT_SECONDS)
        if row["provider_id"]:
            results = await self._results(row["provider_id"])
        else:
            since = row["submitted_at"].replace(tzinfo=UTC).timestamp() - _CLOCK_SKEW_SECONDS
            results = await self._search(batch, row["size"], since)
        return self._record(batch, results)

    async def _search(self, batch: str, size: int, since: float) -> BatchResults:
        """Looks for a batch whose id never reached the ledger. Its custom ids prove it ours."""
        await self._client.pause(ARRIVAL_SECONDS)
        candidates = await self._retried(lambda: self._api.find_batches(batch, size, since))
        with self._writer.ledger.reading() as connection:
            known = ledger_claims.batch_provider_ids(connection)
        for candidate in (each for each in candidates if each not in known):
            results = await self._results(candidate)
            if any(custom_id.startswith(_custom_id(batch, "")) for custom_id in results.outcomes):
                with self._writer.writing() as connection:
                    ledger_claims.confirm_batch(connection, batch, candidate)
                return results
        with self._writer.ledger.reading() as connection:  # another process may have found it meanwhile
            provider_id = ledger_claims.read_batch(connection, batch)["provider_id"]
        if provider_id:
            return await self._results(provider_id)
        return BatchResults(remark="the provider never received the batch")

    async def _results(self, provider_id: str) -> BatchResults:
        seconds = WAIT_SECONDS
        while (results := await self._retried(lambda: self._poll(provider_id))) is None:
            await self._client.pause(seconds)
            seconds = min(seconds * 1.5, _LONGEST_POLL_SECONDS)
        return results

    async def _poll(self, provider_id: str) -> BatchResults | None:
        try:
            return await self._api.batch_results(provider_id)
        except AttemptFailed as failure:
            if failure.kind != "not_found":
                raise
        # Another account's key gives the same answer, so the calls are not paid for again unasked.
        raise _UnknownBatch(
            f"The provider of model {self._client.name!r} does not know batch {provider_id}. Use the key "
            "and base_url that submitted it. If its results are gone for good, give the model another name."
        )

    async def _retried(self, request: Callable[[], Awaitable[T]]) -> T:
        failures = 0
        while isinstance(result := await self._client.timed(request()), AttemptFailed):
            failures += 1
            await self._client.back_off(result, failures)
        return result

    def _record(self, batch: str, results: BatchResults) -> dict[str, AttemptFailed]:
        """Stores the replies and frees the other calls, which are not billed. Returns the latter."""
        failures, settlements = {}, []
        with self._writer.writing() as connection:
            sent: Json = {"called_at": ledger_claims.read_batch(connection, batch)["submitted_at"]}
            for claim, request in ledger_claims.claims_in_batch(connection, batch):
                outcome = results.outcomes.get(_custom_id(batch, claim.call_id))
                if isinstance(outcome, dict):
                    body = json.loads(request["request"])
                    raw = wire.marked_for_calls(outcome, body)
                    reply = self._client.budget.reply_columns(body, claim, raw, batch=True)
                    settlements.append(Settlement(claim, request | sent | reply))
                else:
                    failures[claim.call_id] = outcome or AttemptFailed("server", results.remark)
                    settlements.append(Settlement(claim))
            ledger_claims.finish_batch(connection, self._writer.owner, batch, settlements)
            if failures and results.cancelled:
                add_note(connection, _CANCELLED, batch)  # for other processes that wait for it
                self._cancelled_calls.update(failures)
            elif failures and OVER_LIMIT in results.error_codes:
                self._over_limit[batch], self._queue.is_limited = len(failures), True
        return failures


OVER_LIMIT = "token_limit_exceeded"


class BatchQueue:
    """Keeps one model's batches within the tokens that its account may have queued at the provider.

    The limit cannot be asked for. Once it is met, batches go one at a time, and shrink until they fit.
    """

    def __init__(self, client: ModelClient, most_requests: int) -> None:
        self._client = client
        self.most_requests = most_requests
        self.is_limited = False
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._turn:
            while self._has_batches_out():
                await self._client.pause(5 * WAIT_SECONDS)
            yield

    def shrink_below(self, size: int) -> None:
        """Halves the batch size after the provider rejected a batch of this size that was sent alone."""
        if self._has_batches_out():  # another process's batch took the room
            return
        if size == 1:
            raise DriftBenchError(
                "The provider's batch queue has no room for even one request of model "
                f"{self._client.name!r} ({OVER_LIMIT}). Every reply is kept. Run again once the account's "
                "other batches have ended, have its limit raised, or remove `batch` from the run."
            )
        self.most_requests = size // 2

    def _has_batches_out(self) -> bool:
        """The limit is for the provider's model, whatever the study calls it and whichever process asks."""
        client = self._client
        with client.writer.ledger.reading() as connection:
            requests = ledger_claims.attended_batches(connection).values()
        return any(
            (request["endpoint"], json.loads(request["request"])["model"])
            == (client.endpoint, client.model.id)
            for request in requests
        )
