"""Queries over a whole ledger."""

import json

import sqlalchemy as sa

from driftbench_assets.llm.declined import IS_WITHDRAWN
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.ledger.schema import CALLS, LOST_ATTEMPTS, NOTES


def call_ids(ledger: Ledger) -> set[str]:
    """The calls that the ledger accounts for. A withdrawn record is among them, since it was not lost."""
    withdrawn = sa.select(LOST_ATTEMPTS.c.call_id).where(IS_WITHDRAWN)
    with ledger.reading() as connection:
        return set(connection.execute(sa.select(CALLS.c.call_id).union_all(withdrawn)).scalars())


def recall_all(ledger: Ledger, prefix: str) -> list[str]:
    """The values of every kind of note that starts with `prefix`, oldest first."""
    query = sa.select(NOTES.c.value).where(NOTES.c.kind.startswith(prefix)).order_by(NOTES.c.position)
    with ledger.reading() as connection:
        return [json.loads(value) for value in connection.execute(query).scalars()]


def calls_of_cells(ledger: Ledger, prefix: str) -> list[tuple[str, str]]:
    """The cell and replicate of each call whose cell starts with `prefix`, oldest first."""
    query = sa.select(CALLS.c.cell, CALLS.c.replicate).where(CALLS.c.cell.startswith(prefix, autoescape=True))
    with ledger.reading() as connection:
        return [
            (cell, replicate) for cell, replicate in connection.execute(query.order_by(CALLS.c.called_at))
        ]
