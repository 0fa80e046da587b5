"""What is asked of every score, and which questions are primary."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from driftbench_assets.experiments.erosion.cells import DIAGNOSTIC_ARMS
from driftbench_assets.experiments.erosion.margin.pairs import further_pairs
from driftbench_assets.experiments.erosion.margin.panel import CONTROL, TREATMENT
from driftbench_assets.stats.estimates import Alternative


@dataclass(frozen=True)
class Question:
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
    def alternative(self) -> Alternative:
        if self.kind == "decay":
            return "less"
        return "greater" if self.kind == "context" or self.arms == [TREATMENT, CONTROL] else "two-sided"


def _contrasts(arm: str, reference: str) -> list[Question]:
    return [Question("level", arm, reference), Question("flattening", arm, reference)]


def primary_questions(arms: Sequence[str]) -> list[Question]:
    """The margin's three, as far as their arms exist; with no control, each deployable arm's decay."""
    if CONTROL not in arms:
        return [Question("decay", arm) for arm in arms if arm not in DIAGNOSTIC_ARMS]
    return [Question("decay", CONTROL), *(_contrasts(TREATMENT, CONTROL) if TREATMENT in arms else ())]


def all_questions(arms: Sequence[str], floor: str | None = None) -> list[Question]:
    pairs = [(TREATMENT, CONTROL)] if {TREATMENT, CONTROL} <= set(arms) else []
    contrasts = [question for pair in pairs + further_pairs(arms) for question in _contrasts(*pair)]
    contexts = [Question("context", arm, floor) for arm in arms if floor]
    return [*contexts, *(Question("decay", arm) for arm in arms), *contrasts]
