"""Read-only access to the published database."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from driftbench_assets.errors import InputError
from driftbench_assets.storage.formats import refuse_newer

DATABASE = "driftbench.duckdb"


@contextmanager
def open_database(warehouse: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    path = warehouse / DATABASE
    if not path.exists():
        raise InputError(f"There is no database at {path} yet. Make it with `driftbench run`.")
    try:
        # Without external access, COPY ... TO and ATTACH cannot write files either.
        connection = duckdb.connect(path.resolve(), read_only=True, config={"enable_external_access": False})
    except duckdb.Error as error:
        raise InputError(
            f"{path} cannot be opened: {error}. Delete it, and `driftbench run` rebuilds it."
        ) from None
    with connection:
        refuse_newer(path, connection.execute("SELECT max(version) FROM meta.format").fetchall()[0][0])
        yield connection


def query(warehouse: Path, sql: str) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Column names and rows."""
    try:
        with open_database(warehouse) as connection:
            if not connection.extract_statements(sql):
                raise InputError("The query is empty. Try: SELECT * FROM erosion_results")
            result = connection.execute(sql)
            return [column[0] for column in result.description or []], result.fetchall()
    except duckdb.Error as error:
        raise InputError(f"The query failed (the warehouse is read-only): {error}") from None
