"""Makes Dagster's SQLite storage cheap enough for a run per partition. Its files stay the same.

Dagster opens, syncs and closes a database for every statement, and builds each run's tables anew.
That is most of the cost of a small run, and no setting changes it.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import dagster as dg
import sqlalchemy as sa
from dagster._core.storage.event_log.sqlite.sqlite_event_log import INDEX_SHARD_NAME, SqliteEventLogStorage
from dagster._core.storage.runs.sqlite.sqlite_run_storage import SqliteRunStorage

from driftbench_assets.atomic import write_atomically

_BUSY_SECONDS = 60


class _OpenShard:
    """One database at a time, through one engine, which keeps its compiled statements."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self.engine = sa.create_engine("sqlite://", creator=self._open, poolclass=sa.QueuePool)

    def _open(self) -> sqlite3.Connection:
        connection = sqlite3.connect(str(self.path), timeout=_BUSY_SECONDS, check_same_thread=False)
        # A power cut may lose the last events. Results and replies are stored elsewhere.
        connection.execute("PRAGMA synchronous = NORMAL")
        return connection


@contextmanager
def kept_open(instance: dg.DagsterInstance) -> Iterator[None]:
    """For an instance that one thread uses."""
    with ExitStack() as stack:
        if isinstance(events := instance.event_log_storage, SqliteEventLogStorage):
            stack.enter_context(_events_kept_open(events))
        if isinstance(runs := instance.run_storage, SqliteRunStorage):
            stack.enter_context(_runs_kept_open(runs))
        yield


@contextmanager
def _replaced(storage: object, **methods: object) -> Iterator[None]:
    vars(storage).update(methods)
    try:
        yield
    finally:
        for name in methods:
            del vars(storage)[name]


@contextmanager
def _runs_kept_open(storage: SqliteRunStorage) -> Iterator[None]:
    runs = _OpenShard()
    runs.path = Path(str(sa.make_url(storage._conn_string).database))
    try:
        with _replaced(
            storage,
            connect=runs.engine.begin,
            has_run_stats_index_cols=cache(storage.has_run_stats_index_cols),
        ):
            yield
    finally:
        runs.engine.dispose()


@contextmanager
def _events_kept_open(storage: SqliteEventLogStorage) -> Iterator[None]:
    connect_afresh, index, run, blank = storage._connect, _OpenShard(), _OpenShard(), b""

    def create(shard: str, path: Path) -> None:
        nonlocal blank
        if blank:
            write_atomically(path, blank)
        else:
            with connect_afresh(shard):
                pass
            blank = path.read_bytes()

    @contextmanager
    def connect(shard: str) -> Iterator[sa.Connection]:
        held, path = index if shard == INDEX_SHARD_NAME else run, Path(storage.path_for_shard(shard))
        if held.path != path:
            held.engine.dispose()
            held.path = path
            if not path.exists():
                create(shard, path)
        with held.engine.begin() as connection:
            yield connection

    try:
        with _replaced(storage, _connect=connect, has_table=cache(storage.has_table)):
            yield
    finally:
        index.engine.dispose()
        run.engine.dispose()
