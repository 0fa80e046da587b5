"""From the evidence on a question to its verdict, with the grounds in words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from driftbench_assets.experiments.erosion.cells import DIAGNOSTIC_ARMS, NO_CONTEXT
from driftbench_assets.experiments.erosion.margin.panel import CONTROL, TREATMENT
from driftbench_assets.experiments.erosion.verdicts.evidence import Evidence, Trial
from driftbench_assets.stats.estimates import Alternative, t_quantile


def further_pairs(arms: Sequence[str]) -> list[tuple[str, str]]:
    """Each further arm against control and treatment, and every arm against `no_context`."""
    further = [arm for arm in arms if arm not in (CONTROL, TREATMENT, NO_CONTEXT)]
    references = [arm for arm in (CONTROL, TREATMENT) if arm in arms] or further[:1]
    pairs = [(arm, reference) for arm in further for reference in references if arm != reference]
    return pairs + [(arm, NO_CONTEXT) for arm in arms if arm != NO_CONTEXT and NO_CONTEXT in arms]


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


Row = dict[str, Any]


def decide(
    question: Question,
    found: Evidence,
    p_adjusted: float,
    tests: int,
    bound: float,
    alpha: float,
    unit_chats: int = 1,
) -> Row:
    """`tests` is the size of the family over which the p-value was adjusted."""
    row: Row = {"question": question.name, "arm": question.arm, "reference": question.reference}
    row |= {"estimate": found.estimate, "bound": bound, "n": found.n * unit_chats}
    if math.isnan(found.p_value):
        return row | {"verdict": "not_applicable", "reason": _why_untested(question, found)}
    within = -bound < found.low and found.high < bound
    row |= {"ci_low": found.low, "ci_high": found.high, "p_value": found.p_value, "p_adjusted": p_adjusted}
    row |= {"within_bound": within, "opposite": found.opposite}
    size = f"{100 * bound:g} percentage points" if found.trials[0].is_share else f"{bound:g}"
    if p_adjusted < alpha:
        reason = "The effect is significant" + (f", though smaller than {size}." if within else ".")
        if not any(trial.varies for trial in found.trials):
            reason += " It is the same in every chat, so the test counts the chats that agree."
        return row | {"verdict": "effect", "reason": reason}
    note = _note(found, alpha)
    if within:
        note += " It runs significantly the other way." if found.opposite else ""
        return row | {"verdict": "no_effect", "reason": f"Any effect is smaller than {size}.{note}"}
    tails = tests * (2 if question.alternative == "two-sided" else 1)
    each = found.n / len(question.arms)
    needed = unit_chats * max(_units_needed(trial, each, bound, alpha, tails) for trial in found.trials)
    if found.opposite:
        reason = "The hypothesis is not supported: the effect runs significantly the other way."
    else:
        labels = ", and labels in proportion," if found.corrected else ""
        reason = f"Neither an effect nor one smaller than {size} is shown.{note}"
        reason += f" A new study needs about {needed:,} chats an arm{labels} to decide at that size."
    return row | {"verdict": "inconclusive", "sessions_needed": needed, "reason": reason}


def _why_untested(question: Question, found: Evidence) -> str:
    if not found.n:
        return "No reply has this score."
    if all(math.isfinite(trial.estimate.std_error) for trial in found.trials):
        return "The chats do not vary, so there is no error to estimate."
    if found.corrected:
        return "Too few of the labelled replies are ones to which the rule applies."
    if question.kind in ("level", "context"):
        return "It needs two chats an arm that have this score."
    return "It needs two chats an arm that have this score at more than one turn."


def _note(found: Evidence, alpha: float) -> str:
    if found.p_value < alpha:
        return " It is significant before Holm's adjustment, but not after."
    if found.disputed:
        return " Only one of the tests within chats and over all replies finds it, and it takes both."
    return ""


def _units_needed(trial: Trial, present: float, bound: float, alpha: float, tails: int) -> int:
    """For 80% power both to find an effect at the bound, at Holm's strictest level, and to rule one out."""

    def z(probability: float) -> float:
        return t_quantile(probability, math.inf)

    variance = trial.estimate.std_error**2 * present
    unseen = z(1 - alpha / 2) ** 2 * bound * max(trial.extreme - bound, 0) if trial.is_share else 0.0
    unseen *= present / max(trial.observed, 1)
    to_find = (z(1 - alpha / tails) + z(0.8)) ** 2 * variance
    to_rule_out = (z(1 - alpha / 2) + z(0.9)) ** 2 * variance + unseen
    # The 2 makes up for using z in place of t.
    return max(math.ceil(max(to_find, to_rule_out) / bound**2) + 2, math.floor(present) + 1)
