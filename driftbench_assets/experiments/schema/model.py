"""The schema experiment's results as records. Their fields are the columns that `tables.py` describes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar

GainVerdict = Literal["better", "worse", "same", "inconclusive"]
ChangeVerdict = Literal["effect", "no_effect", "inconclusive", "not_applicable"]
Record = TypeVar("Record", "Statistic", "Change", "Gain", "Choice")


@dataclass(frozen=True)
class Statistic:
    """The values of a row of `schema_results`."""

    estimate: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    n: int = 0
    p_value: float | None = None
    p_adjusted: float | None = None
    status: Literal["ok", "not_applicable"] = "ok"
    reason: str | None = None
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class Change:
    """Whether a variant changes a field's answers: a row of `schema_verdicts`."""

    variant: str
    field: str
    verdict: ChangeVerdict
    reason: str
    caveat: str | None
    estimate: float | None
    ci_low: float | None
    ci_high: float | None
    p_adjusted: float | None
    bound: float
    n: int
    prompts_needed: int | None = None
    role: str = "exploratory"


@dataclass(frozen=True, kw_only=True)
class Gain:
    """A wording's accuracy against the baseline's, on the same prompts."""

    verdict: GainVerdict
    estimate: float
    ci_low: float
    ci_high: float
    p_adjusted: float
    accuracy: float
    baseline_accuracy: float
    n: int
    extra_tokens: float | None = None
    # `schema_tuning` does not store the rest.
    extra_output_tokens: float | None = None
    p_value: float = math.nan
    bound: float = math.nan
    prompts_needed: int | None = None


@dataclass(frozen=True, kw_only=True)
class Choice(Gain):
    """A variant's gain on one field: a row of `schema_choices`."""

    field: str
    variant: str
    recommended: bool = False
    role: str = "exploratory"


@dataclass(frozen=True)
class Confirmation:
    """The test of `tune`'s winner on the held-out prompts: the rows of `schema_tuning`."""

    overall: Gain
    parts: Mapping[tuple[str, str], Gain]
    """By model and field."""
    earlier_tests: int

    @property
    def losses(self) -> list[tuple[str, str]]:
        return [place for place, gain in self.parts.items() if gain.verdict == "worse"]

    @property
    def recommended(self) -> bool:
        """Only the overall gain can recommend the winner. A part can only forbid it."""
        return self.overall.verdict == "better" and not self.losses and not self.earlier_tests


def from_row(kind: type[Record], row: Mapping[str, Any]) -> Record:
    """Leaves out the row's other columns, such as its cohort's."""
    return kind(**{each.name: row[each.name] for each in fields(kind) if each.name in row})
