"""Runs a coroutine to its end from plain code, also where an event loop is running, as in a notebook."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

_TICK_SECONDS = 0.2


def run_coroutine(work: Awaitable[T], meanwhile: Callable[[], None] = lambda: None) -> T:
    """In a thread of its own, so that Ctrl-C cancels it at an `await` instead of raising at any line.

    This thread calls `meanwhile` a few times a second.
    """
    loop = asyncio.new_event_loop()
    task = asyncio.ensure_future(work, loop=loop)

    async def outcome() -> T:
        return await task

    def run() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(outcome())

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run)
        try:
            while wait([running], _TICK_SECONDS).not_done:
                meanwhile()
        except BaseException:
            while not running.done():  # A second Ctrl-C cancels again, but the thread still gets to clean up.
                with suppress(RuntimeError):  # It has just ended, and its loop is closed.
                    loop.call_soon_threadsafe(task.cancel)
                with suppress(BaseException):
                    wait([running])
            raise
        return running.result()
