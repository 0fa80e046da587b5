"""Loads an application's function, and runs it where it can block neither the other calls nor the exit."""

import asyncio
import inspect
import os
import sys
import threading
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from driftbench_assets.errors import InputError
from driftbench_assets.failures import keep_secret, redact
from driftbench_assets.hashing import text_digest
from driftbench_assets.inputs.text import read_text
from driftbench_assets.inputs.user_code import load_object, split_source
from driftbench_assets.inputs.user_modules import UserModules, hashes_now
from driftbench_assets.study.settings import Model


class Function(NamedTuple):
    call: Callable[..., object]
    file: Path
    file_hash: str
    modules: UserModules
    environment: dict[str, str]
    """What it was loaded under."""
    variables: dict[str, str]
    """What loading it set, as with `load_dotenv`. They are in the environment only during its calls."""


_loaded: dict[tuple[Path, str, str | None], Function] = {}


def file_hash(model: Model) -> str:
    return text_digest(read_text(split_source(model.source)[0]))[:8]


def load(model: Model) -> Function:
    """Once for each version, state of its code and environment, since it may take long to start."""
    key = (model.source, file_hash(model), model.version)
    known = _loaded.get(key)
    if (
        not known
        or known.environment != dict(os.environ)
        or (then := known.modules.hashes()) != hashes_now(known.file, then)
    ):
        known = _loaded[key] = _load(*key[:2])
    return known


def _load(source: Path, hashed: str) -> Function:
    environment = dict(os.environ)
    try:
        found, modules = load_object(source)
    finally:
        variables = dict(os.environ.items() - environment.items())
        keep_secret(variables.values())
        _restore(variables, environment)
    if not callable(found) or isinstance(found, type):
        raise InputError(f"{source} must be a function, as in `def reply(messages, session)`.")
    try:
        inspect.signature(found).bind([], "")
    except TypeError as error:
        raise InputError(f"{source} must take the arguments (messages, session): {error}.") from None
    return Function(found, split_source(source)[0], hashed, modules, environment, variables)


def _restore(names: Iterable[str], environment: dict[str, str]) -> None:
    for name in names:
        if name in environment:
            os.environ[name] = environment[name]
        else:
            os.environ.pop(name, None)


class _Environment:
    """A process has one environment, so applications that set different variables take turns."""

    def __init__(self) -> None:
        self._queue, self._idle = asyncio.Lock(), asyncio.Event()
        self._calls = 0
        self._variables: dict[str, str] = {}
        self._before: dict[str, str] = {}

    @asynccontextmanager
    async def holding(self, variables: dict[str, str]) -> AsyncIterator[None]:
        async with self._queue:
            if self._calls and variables != self._variables:
                await self._idle.wait()
            if not self._calls:
                self._variables, self._before = variables, dict(os.environ)
                os.environ.update(variables)
                self._idle.clear()
            self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1
            if not self._calls:
                _restore(variables, self._before)
                self._idle.set()


@lru_cache(maxsize=1)
def shared_environment(loop: asyncio.AbstractEventLoop) -> _Environment:
    """One for each run, since a lock belongs to one event loop."""
    return _Environment()


def forget_loaded() -> None:
    """After a failure, so that a notebook's next run sees a fix in any of the application's files."""
    _loaded.clear()


class _DaemonThreads(ThreadPoolExecutor):
    """A thread for each call. A pool's own threads are waited for at exit, however long they hang."""

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=run, name="application", daemon=True).start()
        return future


_THREADS = _DaemonThreads()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for the whole process, since an application's async clients are bound to their first loop."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_THREADS)
    _THREADS.submit(loop.run_forever)
    return loop


class Invocation:
    """One call. Whatever the function raises, even `SystemExit`, is kept in `error`."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._thread: int | None = None
        self.returned: object = None
        self.error: BaseException | None = None

    async def run(self, *arguments: object) -> None:
        await asyncio.wrap_future(_THREADS.submit(self._call, arguments))
        if inspect.isawaitable(self.returned):
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._await(self.returned), _loop()))

    def _call(self, arguments: tuple[object, ...]) -> None:
        self._thread = threading.get_ident()
        try:
            self._function.modules.put_in_place()
            self.returned = self._function.call(*arguments)
        except BaseException as error:
            self.error = error
        self._thread = None

    async def _await(self, pending: Awaitable[object]) -> None:
        try:
            self.returned = await pending
        except BaseException as error:
            self.error = error

    def line(self) -> str:
        """The application's own line where it failed, or where it is now."""
        if self.error:
            frames = traceback.extract_tb(self.error.__traceback__)
        else:
            frame = sys._current_frames().get(self._thread or 0) or getattr(self.returned, "cr_frame", None)
            frames = traceback.extract_stack(frame) if frame else traceback.StackSummary()
        file = self._function.file
        own = [
            each
            for each in frames
            if (path := Path(each.filename)).is_relative_to(file.parent)
            and "site-packages" not in path.relative_to(file.parent).parts
            and not path.is_relative_to(Path(__file__).parents[3])
        ]
        return (
            f"{own[-1].filename}, line {own[-1].lineno} (`{redact(own[-1].line or '')}`)"
            if own
            else str(file)
        )
