"""The one test of the winner against the baseline, on the held-out prompts."""

from collections.abc import Collection, Mapping, Sequence

from driftbench_assets.experiments.schema.analysis.choices import choice_rows
from driftbench_assets.experiments.schema.tables import SCHEMA_TUNING
from driftbench_assets.llm.types import Json
from driftbench_assets.stats.estimates import Floats

Pair = tuple[Floats, Floats]
"""The baseline's and the winner's share of right answers to each prompt."""


def confirmation_rows(
    overall: Pair, parts: Mapping[tuple[str, str], Pair], bound: float, alpha: float, earlier: int
) -> list[Json]:
    """Only the overall row can recommend. A part, which is one model and field, can only forbid it."""

    def judged(pairs: Sequence[Pair]) -> list[Json]:
        scores = {str(i): {"baseline": before, "tuned": after} for i, (before, after) in enumerate(pairs)}
        rows = choice_rows(scores, bound, alpha)
        return [{key: value for key, value in row.items() if key in SCHEMA_TUNING.schema} for row in rows]

    whole = judged([overall])[0] | {"field": None}
    found = zip(parts, judged(list(parts.values())), strict=True)
    each = [row | {"model": model, "field": field} for (model, field), row in found]
    is_better = whole["verdict"] == "better" and all(row["verdict"] != "worse" for row in each)
    shared = {"recommended": is_better and not earlier, "earlier_tests": earlier}
    return [row | shared for row in (whole, *each)]


def earlier_tests(calls: Sequence[tuple[str, str]], test: str, fingerprints: Collection[str]) -> int:
    """From the ledger's test calls, oldest first, so that deleting the warehouse resets nothing."""
    cells = (cell for cell, replicate in calls if replicate.partition("#")[0] in fingerprints)
    return [*dict.fromkeys(cells), test].index(test)
