"""Raises the cost of recorded calls that were charged for fewer tokens than their raw replies show."""

import json

import sqlalchemy as sa

from driftbench_assets.llm import charges, entries, pricing, usage
from driftbench_assets.llm.ledger import claims as ledger_claims
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.ledger.schema import CALLS
from driftbench_assets.llm.types import Json, Provider
from driftbench_assets.study.settings import Model

_DONE = "repriced"
_RECORDED = CALLS.c["call_id", "cost_usd", "input_tokens", "output_tokens", "endpoint", "response"]


def reprice(ledger: Ledger, name: str, model: Model, provider: Provider) -> int:
    """Once for each priced model and ledger. Returns the most output that `max_tokens` did not bound."""
    subject = json.dumps([name, model.provider, model.id])
    if subject in ledger.recall(_DONE):
        return 0
    costs, overrun = {}, 0
    for call_id, raw in _undercharged(ledger, name, model, provider).items():
        with ledger.reading() as connection:
            body = json.loads(connection.scalar(sa.select(CALLS.c.request).filter_by(call_id=call_id)) or "")
        if body.get("model") != model.id or (completion := entries.parse(provider, raw)) is None:
            continue
        tokens = (0, charges.most_input_tokens(body)), (0, charges.output_limit(body))
        reserved = pricing.cost_range(model, *tokens)[1]
        costs[call_id] = charges.charge_usd(model, body, raw, completion, reserved, batch=False)
        if usage.reasons_beyond_limit(raw):
            overrun = max(overrun, charges.output_tokens(completion))
    if costs:
        with ledger.writing() as connection:
            ledger_claims.raise_costs(connection, costs)
    ledger.remember(_DONE, subject)
    return overrun


def _undercharged(ledger: Ledger, name: str, model: Model, provider: Provider) -> dict[str, Json]:
    """Raw replies whose counts read differently today, or that cost nothing though somebody billed them."""
    is_hosted = pricing.is_hosted(model.id)
    found = {}
    for row in ledger.scan(sa.select(*_RECORDED).filter_by(model=name)):
        raw = json.loads(row.response)
        was_misread = usage.recounted(raw).get("output_tokens", row.output_tokens) != row.output_tokens
        was_billed = row.input_tokens == 0 or (is_hosted and row.endpoint == provider.endpoint)
        if was_misread or (was_billed and not row.cost_usd):
            found[row.call_id] = raw
    return found
