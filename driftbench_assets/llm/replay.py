"""Replies from the ledger alone. It needs no key and no SDK, and never pays."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from driftbench_assets.errors import DriftBenchError
from driftbench_assets.llm import entries, unusable
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.providers.registry import make_provider
from driftbench_assets.llm.types import Call, Provider, Reply
from driftbench_assets.study.settings import StudySettings


class Asker(Protocol):
    """A `Caller` or a `Replay`, so that one function both makes a step's calls and reads their replies."""

    async def ask(self, call: Call) -> Reply: ...

    async def ask_many(self, calls: Iterable[Call], batch: bool = False) -> list[Reply]: ...


class Replay:
    def __init__(self, study: StudySettings, ledger: Ledger | None) -> None:
        self._study, self._ledger = study, ledger
        self._providers: dict[str, Provider] = {}

    def recorded(self, call: Call) -> Reply | None:
        return self.recorded_many([call])[0]

    def recorded_many(self, calls: Sequence[Call]) -> list[Reply | None]:
        if self._ledger is None:
            return [None] * len(calls)
        keys = list(map(self._key, calls))
        rows = self._ledger.stored(keys)
        return [
            entries.to_reply(rows[key], self._providers[call.model]) if key in rows else None
            for key, call in zip(keys, calls, strict=True)
        ]

    def by_id(self, model: str, call_ids: Sequence[str]) -> dict[str, Reply]:
        """The replies that a table's rows refer to."""
        rows = self._ledger.stored(call_ids) if self._ledger else {}
        if lacking := len(set(call_ids) - rows.keys()):
            raise DriftBenchError(f"The ledger lacks {lacking:,} replies of model {model!r}. Restore it.")
        provider = make_provider(self._study.models[model])
        return {call_id: entries.to_reply(row, provider) for call_id, row in rows.items()}

    def unusable(self) -> set[str]:
        """The ids of the calls whose replies got their model stopped."""
        return set(" ".join(self._ledger.recall(unusable.NOTE)).split()) if self._ledger else set()

    async def ask(self, call: Call) -> Reply:
        return (await self.ask_many([call]))[0]

    async def ask_many(self, calls: Iterable[Call], batch: bool = False) -> list[Reply]:
        listed = list(calls)
        replies = self.recorded_many(listed)
        if None in replies:
            call = listed[replies.index(None)]
            ledger = f"The ledger {self._ledger.label}" if self._ledger else "The ledger"
            raise DriftBenchError(
                f"{ledger} has no reply of model {call.model!r} for cell {call.cell}, "
                f"replicate {call.replicate}. Run without --offline to call the model."
            )
        return [reply for reply in replies if reply]

    def _key(self, call: Call) -> str:
        model = self._study.models[call.model]
        if call.model not in self._providers:
            self._providers[call.model] = make_provider(model)
        return entries.prepare(call, model, self._providers[call.model], self._study.seed).call_id


_CALLS_PER_CELL = 50


def renamed_models(study: StudySettings, ledger: Ledger, missing: Iterable[Call]) -> list[str]:
    """A warning for each renamed model. `missing` is read only if the ledger has a name that the study lacks.

    Two names that the study holds at once are deliberate.
    """
    counts = {name: count for name, count in ledger.calls_by_model().items() if name not in study.models}
    if not counts:
        return []
    samples: dict[str, list[Call]] = {}
    taken: Counter[str] = Counter()
    for call in missing:
        taken[call.cell] += 1
        if taken[call.cell] <= _CALLS_PER_CELL:
            samples.setdefault(call.model, []).append(call)
    return [
        f"Model {name!r} ({study.models[name].id}) is about to be asked what it has answered under the name "
        f"{old!r}, which has {counts[old]:,} recorded replies. A model's name is part of the ledger's keys, "
        f"so they would be paid for again. To keep them, name the model {old!r} again."
        for name, calls in samples.items()
        for old in sorted(counts)
        if _holds_any(study, ledger, calls, old)
    ]


def _holds_any(study: StudySettings, ledger: Ledger, calls: list[Call], old: str) -> bool:
    """An equal key proves the same provider, id, request and seed."""
    model = study.models[calls[0].model]
    provider = make_provider(model)
    keys = [entries.prepare(replace(call, model=old), model, provider, study.seed).call_id for call in calls]
    return bool(ledger.stored(keys))
