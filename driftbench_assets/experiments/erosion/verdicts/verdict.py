"""What is asked of every score, under which design, and the `Verdict` that records the outcome."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Literal

import polars as pl

from driftbench_assets.experiments.erosion.cells import CONTROL, DIAGNOSTIC_ARMS, NO_CONTEXT, TREATMENT
from driftbench_assets.experiments.erosion.verdicts.tables import EROSION_SCORE_VERDICTS


@dataclass(frozen=True)
class Question:
    """Does an arm's score fall, end or change unlike another's, or differ from the floor's at depth 0?"""

    kind: Literal["decay", "level", "flattening", "context"]
    arm: str
    reference: str | None = None

    @property
    def arms(self) -> list[str]:
        return [self.arm] if self.reference is None else [self.arm, self.reference]

    @property
    def name(self) -> str:
        return ":".join([self.kind, *(self.arms[:1] if self.kind == "context" else self.arms)])

    @property
    def alternative(self) -> Literal["less", "greater", "two-sided"]:
        if self.kind == "decay":
            return "less"
        return "greater" if self.kind == "context" or self.arms == [TREATMENT, CONTROL] else "two-sided"


def contrasts(arm: str, reference: str) -> list[Question]:
    return [Question("level", arm, reference), Question("flattening", arm, reference)]


def further_pairs(arms: Sequence[str]) -> list[tuple[str, str]]:
    """Each further arm against control and treatment, and every arm against `no_context`."""
    further = [arm for arm in arms if arm not in (CONTROL, TREATMENT, NO_CONTEXT)]
    references = [arm for arm in (CONTROL, TREATMENT) if arm in arms] or further[:1]
    pairs = [(arm, reference) for arm in further for reference in references if arm != reference]
    return pairs + [(arm, NO_CONTEXT) for arm in arms if arm != NO_CONTEXT and NO_CONTEXT in arms]


def primary_questions(arms: Sequence[str]) -> list[Question]:
    """The margin's three, as far as their arms exist; with no control, each deployable arm's decay."""
    if CONTROL not in arms:
        return [Question("decay", arm) for arm in arms if arm not in DIAGNOSTIC_ARMS]
    return [Question("decay", CONTROL), *(contrasts(TREATMENT, CONTROL) if TREATMENT in arms else ())]


def all_questions(arms: Sequence[str], floor: str | None = None) -> list[Question]:
    pairs = [(TREATMENT, CONTROL)] if {TREATMENT, CONTROL} <= set(arms) else []
    between = [question for pair in pairs + further_pairs(arms) for question in contrasts(*pair)]
    contexts = [Question("context", arm, floor) for arm in arms if floor]
    return [*contexts, *(Question("decay", arm) for arm in arms), *between]


@dataclass(frozen=True)
class Design:
    """How one score's questions are tested."""

    alpha: float
    bound: float
    """The smallest change that matters."""
    paired: bool = False
    """Units with the same number in two arms share an order of questions, or a goal."""
    unit_chats: int = 1
    """Chats in one independent unit: 2 under mirrored orders, for sessions 2k - 1 and 2k."""
    is_share: bool = False
    tost: bool = False
    """Whether two one-sided tests rule out the bound, as locks have it for the margin. Otherwise the whole
    two-sided interval must lie within it."""
    bands: Literal["turns", "depths"] | None = None
    """What a decay is also tested by, part by part. The margin has its line alone."""
    recorded: bool = False
    """Whether the chats come from a log, where a break may be what ended a chat."""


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
    split_end: int | None = None
    band: str | None = None
    holds_to: int | None = None
    unchecked: bool | None = None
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


def scope(recorded: bool, paired: bool, simulated: bool = False) -> str:
    """What a verdict on the chats' own turns is about."""
    if simulated:
        return "on these goals"
    if recorded:
        return "observational"
    return "across question orders" if paired else "on this script"
