"""The `Verdict` type: one record for every question, whether of a rule, a scorer or the margin."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Literal

import polars as pl

from driftbench_assets.experiments.erosion.verdicts.tables import EROSION_SCORE_VERDICTS


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """A row of `erosion_score_verdicts`, which describes each field."""

    model: str | None = None
    temperature: float | None = None
    score: str = ""
    source: str = "turns"
    question: str
    verdict: Literal["effect", "no_effect", "inconclusive", "not_applicable"]
    arm: str
    reference: str | None = None
    estimate: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    bound: float
    p_value: float | None = None
    p_adjusted: float | None = None
    within_bound: bool | None = None
    opposite: bool | None = None
    sessions_needed: int | None = None
    n: int = 0
    split_turn: int | None = None
    before_split: float | None = None
    from_split: float | None = None
    basis: str | None = None
    family: str | None = None
    role: str = "exploratory"
    scope: str | None = None
    reason: str

    @property
    def kind(self) -> str:
        """`decay`, `level`, `flattening` or `context`."""
        return self.question.partition(":")[0]

    @property
    def arms(self) -> list[str]:
        return [self.arm] if self.reference is None else [self.arm, self.reference]


def verdicts_in(rows: pl.DataFrame) -> list[Verdict]:
    """From rows of `erosion_score_verdicts`, or of `erosion_verdicts`, which lacks some of the columns."""
    names = [field.name for field in fields(Verdict) if field.name in rows.columns]
    return [Verdict(**row) for row in rows.select(names).iter_rows(named=True)]


def verdicts_frame(verdicts: Iterable[Verdict]) -> pl.DataFrame:
    """As rows of `erosion_score_verdicts`."""
    return EROSION_SCORE_VERDICTS.conform(EROSION_SCORE_VERDICTS.frame(map(vars, verdicts)))
