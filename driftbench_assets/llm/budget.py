"""What one model's calls reserve of the budget before they are sent, and what they are charged after."""

from driftbench_assets.errors import RefusedError
from driftbench_assets.llm import entries, pricing, readiness
from driftbench_assets.llm.clerk import Clerk
from driftbench_assets.llm.entries import Entry
from driftbench_assets.llm.ledger_claims import Claim, Verdict
from driftbench_assets.llm.types import Json, Provider
from driftbench_assets.study.spec import Model


class Budget:
    def __init__(self, name: str, model: Model, provider: Provider, clerk: Clerk) -> None:
        self._name, self._model, self._provider, self._clerk = name, model, provider, clerk
        self._overrun_usd = 0.0

    def claim_for(self, entry: Entry, batch: bool = False) -> Claim:
        request = entry.call.request
        tokens = (0, readiness.most_tokens(self._model, request)), (0, request.max_tokens)
        most = pricing.cost_range(self._model, *tokens, batch)[1]
        return Claim(entry.call_id, max(most, self._overrun_usd))

    async def claim(self, entry: Entry) -> tuple[Claim, Verdict]:
        claim = self.claim_for(entry)
        return claim, await self._clerk.claim(claim)

    def reply_columns(self, entry: Entry, claim: Claim, raw: Json) -> Json:
        columns = entries.reply_columns(raw, self._model, self._provider, claim.reserved_usd)
        if columns["cost_usd"] > claim.reserved_usd:  # the server ignores max_tokens: allow for it
            self._overrun_usd = max(self._overrun_usd, columns["cost_usd"])
        return columns

    def refusal(self, claim: Claim, verdict: Verdict) -> RefusedError:
        lost = self._clerk.ledger.presumed_usd()
        doubt = f" (${lost:.4f} of it for attempts that were killed or never answered)" if lost else ""
        return RefusedError(
            f"The budget of ${self._clerk.budget_usd:g} is reached: ${verdict.committed_usd:.4f} is "
            f"used{doubt}, and the next call to {self._name!r} could cost ${claim.reserved_usd:.4f}. "
            "Every reply is kept. Raise budget_usd and run again to go on."
        )
