"""Keeps one model's batches within the tokens that its account may have queued at the provider."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from driftbench_assets.errors import DriftBenchError
from driftbench_assets.llm.client import WAIT_SECONDS, ModelClient
from driftbench_assets.llm.ledger import batches as ledger_batches

OVER_LIMIT = "token_limit_exceeded"


class BatchQueue:
    """The limit cannot be asked for. Once it is met, batches go one at a time, and shrink until they fit."""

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
            requests = ledger_batches.attended(connection).values()
        return any(
            (request["endpoint"], json.loads(request["request"])["model"])
            == (client.endpoint, client.model.id)
            for request in requests
        )
