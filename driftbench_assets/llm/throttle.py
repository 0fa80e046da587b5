"""One model's concurrency: shared fairly between cells, halved on a rate limit, and regained with success."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_GAIN_PER_SUCCESS = 0.25


class Throttle:
    def __init__(self, most: int) -> None:
        self.most = most
        self._limit = float(most)
        self._active = 0
        self._lowered_at = 0.0
        self._queues: dict[str, deque[asyncio.Future[None]]] = {}

    @asynccontextmanager
    async def slot(self, queue: str) -> AsyncIterator[None]:
        """Queues are served in turn, and each in order."""
        loop = asyncio.get_running_loop()
        self._queues.setdefault(queue, deque()).append(turn := loop.create_future())
        loop.call_soon(self._admit)  # not at once, or the first cell to start would take every slot
        try:
            await turn
            yield
        finally:
            if turn.done() and not turn.cancelled():
                self._active -= 1
                self._admit()

    def _admit(self) -> None:
        while self._queues and self._active < int(self._limit):
            name = next(iter(self._queues))
            waiting = self._queues.pop(name)
            turn = waiting.popleft()
            if waiting:
                self._queues[name] = waiting
            if not turn.done():
                self._active += 1
                turn.set_result(None)

    def succeeded(self) -> None:
        self._limit = min(self._limit + _GAIN_PER_SUCCESS, self.most)

    def rate_limited(self, sent_at: float) -> None:
        """Requests sent before the last fall say nothing about the new limit."""
        if sent_at > self._lowered_at:
            self._limit = max(self._limit / 2, 1.0)
            self._lowered_at = time.monotonic()
