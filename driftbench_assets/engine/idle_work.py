"""Work for the later steps, done while `run` waits for its calls."""

import sys
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from driftbench_assets.engine.step import Step
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.llm.types import Call, Reply

_SMALLEST_PREFETCH = 48
_BUSY = 0.3
"""Calls that use more than this share of a core would be slowed by any other work."""
_WATCH_SECONDS = 1.0


@contextmanager
def _frequent_thread_switches() -> Iterator[None]:
    """The calls' thread needs the interpreter many times a call, and by default waits 5 ms each time."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(0.0002)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


class IdleWork:
    def __init__(self, workspace: Workspace, steps: Collection[Step]) -> None:
        self._tasks: deque[Callable[[], object]] = deque(step.warm_up for step in steps if step.warm_up)
        self._prefetches = [partial(step.prefetch, workspace) for step in steps if step.prefetch]
        self._arrived: deque[tuple[Call, Reply]] = deque()
        self._replies = 0
        self._watched_from = time.monotonic(), time.process_time()

    def note(self, call: Call, reply: Reply) -> None:
        self._replies += 1
        if self._prefetches:
            self._arrived.append((call, reply))

    def advance(self, calls_remain: Callable[[], bool]) -> None:
        started, used = self._watched_from
        if (watched := time.monotonic() - started) < _WATCH_SECONDS:
            return
        if time.process_time() - used < _BUSY * watched:
            self._queue_prefetches()
            while self._tasks and calls_remain():
                # The step itself reports what is wrong.
                with suppress(Exception), _frequent_thread_switches():
                    self._tasks.popleft()()
        self._watched_from = time.monotonic(), time.process_time()

    def _queue_prefetches(self) -> None:
        """In batches that grow with the run, so that a cache is not left in many small pieces."""
        if len(self._arrived) >= max(_SMALLEST_PREFETCH, self._replies // 10):
            batch = [self._arrived.popleft() for _ in range(len(self._arrived))]
            self._tasks += (partial(prefetch, batch) for prefetch in self._prefetches)
