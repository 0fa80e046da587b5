"""Finds calls about to be paid for that the ledger holds under another name for their model."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from driftbench_assets.llm import entries
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.providers.registry import make_provider
from driftbench_assets.llm.types import Call
from driftbench_assets.study.settings import StudySettings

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
