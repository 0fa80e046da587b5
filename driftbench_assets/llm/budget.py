"""What one model's calls reserve of the budget before they are sent, and what they are charged after."""

from driftbench_assets.errors import RefusedError
from driftbench_assets.llm import charges, declined, endpoints, entries, pricing, requirements, usage
from driftbench_assets.llm.entries import Entry
from driftbench_assets.llm.ledger.claims import Claim, Settlement, Verdict
from driftbench_assets.llm.ledger.writer import LedgerWriter
from driftbench_assets.llm.types import Json, Provider
from driftbench_assets.study.settings import Model

MARGIN_TOKENS = 32_768
"""Kept free for each call to a server that may bill output beyond `max_tokens`."""
_REPLIES_TO_HALVE_MARGIN = 4
_OVERRUN_FACTOR = 2  # the next reply may reason for longer than any so far


def _keeps_to_max_tokens(model: Model) -> bool:
    server = model.habits.server
    return model.habits.keeps_to_max_tokens and (not server or endpoints.public_url(model) == server.url)


class Budget:
    def __init__(self, name: str, model: Model, provider: Provider, writer: LedgerWriter) -> None:
        self._name, self._model, self._provider, self._writer = name, model, provider, writer
        # Not by name or address, so that neither a renamed model nor a moved gateway has to overrun again.
        self._note = f"overrun of {model.provider} {model.id}"
        self._overrun_tokens = 0
        """The most output seen in a reply that `max_tokens` did not bound."""
        self._bounded_replies = 0
        self._has_read_ledger = False

    def claim_for(self, entry: Entry, batch: bool = False) -> Claim:
        if pricing.is_free(self._model):
            return Claim(entry.call_id, 0.0)
        if not self._has_read_ledger:
            self._recall()
            self._has_read_ledger = True
        request = entry.call.request
        output = max(request.max_tokens, charges.output_limit(entry.body))
        output += _OVERRUN_FACTOR * self._overrun_tokens
        prompt = (0, requirements.most_tokens(self._model, request))
        reserved = pricing.cost_range(self._model, prompt, (0, output), batch)[1]
        margin = pricing.cost_range(self._model, (0, 0), (0, self._margin_tokens()), batch)[1]
        return Claim(entry.call_id, reserved, margin)

    def _margin_tokens(self) -> int:
        if self._overrun_tokens:
            return MARGIN_TOKENS
        if _keeps_to_max_tokens(self._model):
            return 0
        return MARGIN_TOKENS >> self._bounded_replies // _REPLIES_TO_HALVE_MARGIN

    async def claim(self, entry: Entry) -> tuple[Claim, Verdict]:
        while True:
            claim, known = self.claim_for(entry), self._overrun_tokens
            verdict = await self._writer.claim(claim)
            if verdict.kind == "granted" and claim.margin_usd:
                self._recall()
            if verdict.kind != "granted" or self._overrun_tokens == known:
                return claim, verdict
            # An overrun was seen meanwhile, here or in another process: the claim is too small.
            await self._writer.settle(Settlement(claim))

    def reply_columns(self, body: Json, claim: Claim, raw: Json, batch: bool = False) -> Json:
        completion = entries.parse(self._provider, raw)
        cost = charges.charge_usd(self._model, body, raw, completion, claim.reserved_usd, batch)
        if completion and cost and declined.KEY not in raw:
            output = charges.output_tokens(completion)
            is_over = output > charges.output_limit(body) if completion.output_tokens else False
            if is_over or cost > claim.reserved_usd or usage.reasons_beyond_limit(raw):
                self._learn(output)
            else:
                self._bounded_replies += 1
        return entries.reply_columns(raw, completion, cost)

    def _learn(self, tokens: int) -> None:
        if tokens > self._overrun_tokens:
            self._overrun_tokens = tokens
            self._writer.remember(self._note, str(tokens))

    def _recall(self) -> None:
        self._overrun_tokens = max([self._overrun_tokens, *map(int, self._writer.ledger.recall(self._note))])

    def refusal(self, claim: Claim, verdict: Verdict) -> RefusedError:
        lost = self._writer.ledger.presumed_usd()
        doubt = f" (${lost:.4f} of it for attempts that were killed or never answered)" if lost else ""
        why = ""
        if self._overrun_tokens:
            why = (
                f", since max_tokens does not bound its output ({self._overrun_tokens:,} tokens in one reply)"
            )
        return RefusedError(
            f"The budget of ${self._writer.budget_usd:g} is reached: ${verdict.committed_usd:.4f} is "
            f"used{doubt}, and the next call to {self._name!r} could cost ${claim.reserved_usd:.4f}{why}. "
            "Every reply is kept. Raise budget_usd and run again to go on."
        )
