"""Batches in the ledger. Each function runs inside `Ledger.writing`, unless it only reads."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from driftbench_assets.llm.ledger import claims as ledger_claims
from driftbench_assets.llm.ledger import owners as ledger_owners
from driftbench_assets.llm.ledger.claims import Claim, Settlement
from driftbench_assets.llm.ledger.schema import BATCHES, CLAIMS
from driftbench_assets.llm.types import Json

NOBODY = ""


def begin(connection: sa.Connection, owner: str, batch: str, requests: list[Json], at: datetime) -> None:
    """Ties granted claims to a batch, before it is sent, so that no restart can miss it."""
    row = {"batch": batch, "owner": owner, "size": len(requests), "submitted_at": at, "collected": False}
    connection.execute(BATCHES.insert(), row)
    tie = CLAIMS.update().where(CLAIMS.c.call_id == sa.bindparam("id")).values(batch=batch)
    connection.execute(tie, [{"id": each["call_id"], "entry": json.dumps(each)} for each in requests])


def read(connection: sa.Connection, batch: str) -> Mapping[Any, Any]:
    return connection.execute(BATCHES.select().filter_by(batch=batch)).one()._mapping


def provider_ids(connection: sa.Connection) -> set[str]:
    return set(connection.execute(sa.select(BATCHES.c.provider_id)).scalars())


def unattended(connection: sa.Connection) -> dict[str, Json]:
    """The uncollected batches that no living process waits for, each with one of its requests."""
    return _uncollected(connection, CLAIMS.c.owner.not_in(ledger_owners.living(connection)))


def attended(connection: sa.Connection) -> dict[str, Json]:
    return _uncollected(connection, CLAIMS.c.owner.in_(ledger_owners.living(connection)))


def _uncollected(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> dict[str, Json]:
    query = (
        sa.select(CLAIMS.c.batch, sa.func.min(CLAIMS.c.entry))
        .where(CLAIMS.c.batch.is_not(None), condition)
        .group_by(CLAIMS.c.batch)
    )
    return {batch: json.loads(entry) for batch, entry in connection.execute(query)}


def confirm(connection: sa.Connection, batch: str, provider_id: str) -> None:
    connection.execute(BATCHES.update().filter_by(batch=batch).values(provider_id=provider_id))


def disown(connection: sa.Connection, batch: str) -> None:
    """Says that nobody is submitting the batch any more, though the provider may have it."""
    connection.execute(BATCHES.update().filter_by(batch=batch).values(owner=NOBODY))


def adopt(connection: sa.Connection, owner: str, batch: str) -> None:
    """Gives the batch's reservations to a running process, so that other calls wait for them."""
    connection.execute(CLAIMS.update().filter_by(batch=batch).values(owner=owner))


def pending(connection: sa.Connection, batch: str) -> list[tuple[Claim, Json]]:
    rows = connection.execute(CLAIMS.select().filter_by(batch=batch))
    return [(Claim(row.call_id, row.reserved_usd), json.loads(row.entry)) for row in rows]


def finish(connection: sa.Connection, owner: str, batch: str, settlements: list[Settlement]) -> None:
    adopt(connection, owner, batch)
    ledger_claims.settle(connection, owner, settlements)
    connection.execute(BATCHES.update().filter_by(batch=batch).values(collected=True))
