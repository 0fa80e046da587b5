"""Keeps the connections to Dagster's SQLite event log open while `run` reports to it.

Dagster makes a new SQLAlchemy engine for every statement, so each is compiled anew, and SQLite reads the
schema and checkpoints its log each time. That is most of what an event costs.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import dagster as dg
import sqlalchemy as sa

_BUSY_SECONDS = 30


@contextmanager
def kept_connections(instance: dg.DagsterInstance) -> Iterator[None]:
    from dagster._core.storage.event_log import SqliteEventLogStorage

    storage = instance.event_log_storage
    if type(storage) is not SqliteEventLogStorage:
        yield
        return
    engines: dict[str, sa.Engine] = {}

    def connect(run_id: str = "index") -> AbstractContextManager[sa.Connection]:
        """Each run has a file, and so has the index of all runs."""
        if run_id not in engines:
            with SqliteEventLogStorage.run_connection(storage, run_id):  # Dagster makes the tables.
                pass
            address = storage.conn_string_for_shard(run_id)
            engines[run_id] = sa.create_engine(address, connect_args={"timeout": _BUSY_SECONDS})
        return engines[run_id].begin()

    methods = {"run_connection": connect, "index_connection": connect, "has_table": cache(storage.has_table)}
    vars(storage).update(methods)
    try:
        yield
    finally:
        for name in methods:
            delattr(storage, name)
        for engine in engines.values():
            engine.dispose()
