"""Calls under way: their claims, the processes that own them, and the batches that they are in.

Each function that writes runs inside `Ledger.writing`, so processes never interleave.
"""

import json
import os
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa

from driftbench_assets.llm.ledger import parts
from driftbench_assets.llm.ledger.schema import BATCHES, CALLS, CLAIMS, LOST_ATTEMPTS, OWNERS, STATE
from driftbench_assets.llm.types import Json

_IDS: sa.BindParameter[list[str]] = sa.bindparam("ids", expanding=True)
_RECORDED = sa.select(CALLS.c.call_id).where(CALLS.c.call_id.in_(_IDS))
_HELD = sa.select(CLAIMS.c.call_id, CLAIMS.c.batch).where(CLAIMS.c.call_id.in_(_IDS))
_RELEASE = CLAIMS.delete().where(CLAIMS.c.call_id.in_(_IDS), CLAIMS.c.owner == sa.bindparam("holder"))
_RESERVED = sa.select(CLAIMS.c.owner, sa.func.sum(CLAIMS.c.reserved_usd)).group_by(CLAIMS.c.owner)
_CHARGED = sa.select(STATE.c.charged_usd)
_CHARGE = STATE.update().values(charged_usd=STATE.c.charged_usd + sa.bindparam("usd"))
_ADD_CALLS, _ADD_CLAIMS = CALLS.insert(), CLAIMS.insert()
_MARGIN = "margin of "  # a margin is a claim of its own, under this prefix and its call's id
_IS_MARGIN = CLAIMS.c.call_id.startswith(_MARGIN)
_ANY_MARGIN = sa.select(CLAIMS.c.call_id).where(_IS_MARGIN).limit(1)
_RELEASE_MARGINS = CLAIMS.delete().where(CLAIMS.c.call_id.in_(_IDS))


@dataclass(frozen=True)
class Claim:
    call_id: str
    reserved_usd: float
    margin_usd: float = 0.0
    """Kept free in case the call costs more, and never charged. One call at a time may go with less."""


@dataclass(frozen=True)
class ClaimOutcome:
    kind: Literal["granted", "recorded", "in_batch", "wait", "over_budget"]
    """`wait`: another process has the call, or calls under way hold the rest of the budget."""
    batch: str = ""
    committed_usd: float = 0.0


@dataclass(frozen=True)
class Settlement:
    """Ends a claim: with the call's row, as an attempt that may have been billed, or else free."""

    claim: Claim
    row: Json | None = None
    lost: str | None = None


def claim(
    connection: sa.Connection, owner: str, claims: Sequence[Claim], budget_usd: float | None
) -> list[ClaimOutcome]:
    reserved: dict[str, float] = dict(iter(connection.execute(_RESERVED).all()))
    stranded = 0.0  # reserved for batches that no living process will settle, so not worth waiting for
    if reserved.keys() - {owner}:
        for dead in reserved.keys() - living_owners(connection) - {owner}:
            stranded += reserved.pop(dead) - forfeit(connection, dead, "its process ended during the call")
    ids = {"ids": [each.call_id for each in claims]}
    recorded = set(connection.execute(_RECORDED, ids).scalars())
    held: dict[str, str | None] = dict(iter(connection.execute(_HELD, ids).all()))
    committed = connection.execute(_CHARGED).scalar_one() + stranded
    under_way = sum(reserved.values())
    has_margins = any(each.margin_usd for each in claims) and bool(connection.execute(_ANY_MARGIN).first())
    outcomes, granted = [], []
    for each in claims:
        room = budget_usd - committed if budget_usd is not None and each.reserved_usd else float("inf")
        if each.call_id in recorded:
            outcomes.append(ClaimOutcome("recorded"))
        elif batch := held.get(each.call_id):
            outcomes.append(ClaimOutcome("in_batch", batch))
        elif each.call_id in held or room - under_way < each.reserved_usd <= room:
            outcomes.append(ClaimOutcome("wait"))
        elif each.reserved_usd > room:
            outcomes.append(ClaimOutcome("over_budget", committed_usd=committed))
        elif each.margin_usd and has_margins and each.reserved_usd + each.margin_usd > room - under_way:
            outcomes.append(ClaimOutcome("wait"))
        else:
            outcomes.append(ClaimOutcome("granted"))
            granted.append({"call_id": each.call_id, "owner": owner, "reserved_usd": each.reserved_usd})
            held[each.call_id] = None
            under_way += each.reserved_usd
            if each.margin_usd:
                margin = min(each.margin_usd, room - under_way)
                granted.append({"call_id": _MARGIN + each.call_id, "owner": owner, "reserved_usd": margin})
                under_way, has_margins = under_way + margin, True
    if granted:
        connection.execute(_ADD_CLAIMS, granted)
    return outcomes


def settle(connection: sa.Connection, owner: str, settlements: Sequence[Settlement]) -> set[str]:
    """Returns the calls that were recorded already: another process took over while this one was frozen."""
    ids = [each.claim.call_id for each in settlements]
    recorded = set(connection.execute(_RECORDED, {"ids": ids}).scalars())
    rows, lost = [], []
    for each in settlements:
        if each.row is not None and each.claim.call_id not in recorded:
            rows.append(each.row)
        elif each.row is not None:
            lost.append(_lost(each.claim.call_id, 0.0, f"a second reply: {each.row['response']}"))
        elif each.lost is not None:
            lost.append(_lost(each.claim.call_id, each.claim.reserved_usd, each.lost))
    connection.execute(_RELEASE, {"ids": ids, "holder": owner})
    if margins := [_MARGIN + each.claim.call_id for each in settlements if each.claim.reserved_usd]:
        connection.execute(_RELEASE_MARGINS, {"ids": margins})
    if rows:
        connection.execute(_ADD_CALLS, parts.store(connection, rows))
    if lost:
        connection.execute(LOST_ATTEMPTS.insert(), lost)
    if usd := sum(row["cost_usd"] for row in rows) + sum(row["presumed_usd"] for row in lost):
        connection.execute(_CHARGE, {"usd": usd})
    return recorded


def forfeit(connection: sa.Connection, owner: str, reason: str) -> float:
    """Frees an owner's direct calls and charges the most they may have cost. Its batches run on."""
    query = sa.select(CLAIMS.c.call_id, CLAIMS.c.reserved_usd).filter_by(owner=owner, batch=None)
    claims = [Claim(*row) for row in connection.execute(query)]
    if claims:
        settlements = [Settlement(c, lost=None if c.call_id.startswith(_MARGIN) else reason) for c in claims]
        settle(connection, owner, settlements)
    return sum(each.reserved_usd for each in claims)


def _lost(call_id: str, presumed_usd: float, reason: str) -> Json:
    return {"call_id": call_id, "presumed_usd": presumed_usd, "reason": json.dumps(reason)}


HEARTBEAT_SECONDS = 5.0
LEASE_SECONDS = 45.0


@cache
def _this_host() -> str:
    """Names the space in which our process ids mean something; containers may share a host name."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()


def _now(connection: sa.Connection) -> float:
    """The database's clock, since the hosts' clocks may disagree."""
    if connection.dialect.name == "sqlite":
        return time.time()
    return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())


def _has_ended(pid: int) -> bool:
    if os.name != "posix":
        return False
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except ProcessLookupError:
        return True
    except OSError:
        return False


def note_alive(connection: sa.Connection, owner: str) -> None:
    now = _now(connection)
    if not connection.execute(OWNERS.update().filter_by(owner=owner).values(seen_at=now)).rowcount:
        connection.execute(
            OWNERS.insert().values(owner=owner, host=_this_host(), pid=os.getpid(), seen_at=now)
        )


def living_owners(connection: sa.Connection) -> set[str]:
    expired = _now(connection) - LEASE_SECONDS
    return {
        row.owner
        for row in connection.execute(OWNERS.select())
        if row.seen_at > expired and not (row.host == _this_host() and _has_ended(row.pid))
    }


def remove_owner(connection: sa.Connection, owner: str) -> None:
    connection.execute(OWNERS.delete().filter_by(owner=owner))


NOBODY = ""


def begin_batch(
    connection: sa.Connection, owner: str, batch: str, requests: list[Json], at: datetime
) -> None:
    """Ties granted claims to a batch, before it is sent, so that no restart can miss it."""
    row = {"batch": batch, "owner": owner, "size": len(requests), "submitted_at": at, "collected": False}
    connection.execute(BATCHES.insert(), row)
    tie = CLAIMS.update().where(CLAIMS.c.call_id == sa.bindparam("id")).values(batch=batch)
    stored = parts.store(connection, requests)
    connection.execute(tie, [{"id": each["call_id"], "entry": json.dumps(each)} for each in stored])


def _entry(stored: str, reader: parts.RequestReader) -> Json:
    entry: Json = json.loads(stored)
    return entry | {"request": reader.whole(entry["request"])}


def read_batch(connection: sa.Connection, batch: str) -> Mapping[Any, Any]:
    return connection.execute(BATCHES.select().filter_by(batch=batch)).one()._mapping


def batch_provider_ids(connection: sa.Connection) -> set[str]:
    return set(connection.execute(sa.select(BATCHES.c.provider_id)).scalars())


def unattended_batches(connection: sa.Connection) -> dict[str, Json]:
    """The uncollected batches that no living process waits for, each with one of its requests."""
    return _uncollected(connection, CLAIMS.c.owner.not_in(living_owners(connection)))


def attended_batches(connection: sa.Connection) -> dict[str, Json]:
    return _uncollected(connection, CLAIMS.c.owner.in_(living_owners(connection)))


def _uncollected(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> dict[str, Json]:
    query = (
        sa.select(CLAIMS.c.batch, sa.func.min(CLAIMS.c.entry))
        .where(CLAIMS.c.batch.is_not(None), condition)
        .group_by(CLAIMS.c.batch)
    )
    reader = parts.RequestReader(connection)
    return {batch: _entry(entry, reader) for batch, entry in connection.execute(query).all()}


def confirm_batch(connection: sa.Connection, batch: str, provider_id: str) -> None:
    connection.execute(BATCHES.update().filter_by(batch=batch).values(provider_id=provider_id))


def disown_batch(connection: sa.Connection, batch: str) -> None:
    """Says that nobody is submitting the batch any more, though the provider may have it."""
    connection.execute(BATCHES.update().filter_by(batch=batch).values(owner=NOBODY))


def adopt_batch(connection: sa.Connection, owner: str, batch: str) -> None:
    """Gives the batch's reservations to a running process, so that other calls wait for them."""
    connection.execute(CLAIMS.update().filter_by(batch=batch).values(owner=owner))


def claims_in_batch(connection: sa.Connection, batch: str) -> list[tuple[Claim, Json]]:
    rows = connection.execute(CLAIMS.select().filter_by(batch=batch)).all()
    reader = parts.RequestReader(connection)
    return [(Claim(row.call_id, row.reserved_usd), _entry(row.entry, reader)) for row in rows]


def finish_batch(connection: sa.Connection, owner: str, batch: str, settlements: list[Settlement]) -> None:
    adopt_batch(connection, owner, batch)
    settle(connection, owner, settlements)
    connection.execute(BATCHES.update().filter_by(batch=batch).values(collected=True))
