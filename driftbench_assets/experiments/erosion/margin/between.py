"""The same question put to two cohorts."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from driftbench_assets.experiments.erosion.margin.cohort import Cohort
from driftbench_assets.experiments.erosion.margin.panel import Panel, estimate_of
from driftbench_assets.experiments.erosion.margin.verdicts import Question
from driftbench_assets.stats.estimates import Estimate, difference


def groups(cohorts: Sequence[Cohort], shared: Callable[[Cohort], Hashable]) -> Iterator[list[Cohort]]:
    """The cohorts that agree on `shared`. Their order does not depend on the order given."""
    found: dict[Hashable, list[Cohort]] = {}
    for cohort in sorted(cohorts, key=lambda c: (c.model, c.temperature or 0, not c.primary, c.embedder)):
        found.setdefault(shared(cohort), []).append(cohort)
    yield from found.values()


def cohort_difference(question: Question, first: Panel, second: Panel) -> Estimate:
    """First minus second. Contrasts between arms are independent; one arm's sessions pair if orders do."""
    if question.reference is not None or question.absent(first) or question.absent(second):
        return difference(question.estimate(first), question.estimate(second))
    sides = {"first": first, "second": second}
    both = replace(
        first,
        sessions={side: panel.sessions[question.arm] for side, panel in sides.items()},
        chats={side: panel.chats[question.arm] for side, panel in sides.items()},
    )
    return estimate_of(both, lambda _, side: question.summary(sides[side], question.arm), "first", "second")
