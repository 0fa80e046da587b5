"""Claiming and settling calls. Each function runs inside `Ledger.writing`, so processes never interleave."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from driftbench_assets.llm.ledger import owners as ledger_owners
from driftbench_assets.llm.ledger.schema import CALLS, CLAIMS, LOST_ATTEMPTS, STATE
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
class Verdict:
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
) -> list[Verdict]:
    reserved: dict[str, float] = dict(iter(connection.execute(_RESERVED).all()))
    stranded = 0.0  # reserved for batches that no living process will settle, so not worth waiting for
    if reserved.keys() - {owner}:
        for dead in reserved.keys() - ledger_owners.living(connection) - {owner}:
            stranded += reserved.pop(dead) - forfeit(connection, dead, "its process ended during the call")
    ids = {"ids": [each.call_id for each in claims]}
    recorded = set(connection.execute(_RECORDED, ids).scalars())
    held: dict[str, str | None] = dict(iter(connection.execute(_HELD, ids).all()))
    committed = connection.execute(_CHARGED).scalar_one() + stranded
    under_way = sum(reserved.values())
    has_margins = any(each.margin_usd for each in claims) and bool(connection.execute(_ANY_MARGIN).first())
    verdicts, granted = [], []
    for each in claims:
        room = budget_usd - committed if budget_usd is not None and each.reserved_usd else float("inf")
        if each.call_id in recorded:
            verdicts.append(Verdict("recorded"))
        elif batch := held.get(each.call_id):
            verdicts.append(Verdict("in_batch", batch))
        elif each.call_id in held or room - under_way < each.reserved_usd <= room:
            verdicts.append(Verdict("wait"))
        elif each.reserved_usd > room:
            verdicts.append(Verdict("over_budget", committed_usd=committed))
        elif each.margin_usd and has_margins and each.reserved_usd + each.margin_usd > room - under_way:
            verdicts.append(Verdict("wait"))
        else:
            verdicts.append(Verdict("granted"))
            granted.append({"call_id": each.call_id, "owner": owner, "reserved_usd": each.reserved_usd})
            held[each.call_id] = None
            under_way += each.reserved_usd
            if each.margin_usd:
                margin = min(each.margin_usd, room - under_way)
                granted.append({"call_id": _MARGIN + each.call_id, "owner": owner, "reserved_usd": margin})
                under_way, has_margins = under_way + margin, True
    if granted:
        connection.execute(_ADD_CLAIMS, granted)
    return verdicts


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
        connection.execute(_ADD_CALLS, rows)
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
