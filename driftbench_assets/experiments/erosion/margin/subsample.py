"""The headline effects when the institutional centroid is made from fewer documents."""

from collections.abc import Sequence

import numpy as np

from driftbench_assets.experiments.erosion.margin.cohort import Cohort, Frames
from driftbench_assets.experiments.erosion.margin.panel import panel_of
from driftbench_assets.experiments.erosion.margin.rescoring import documents, replies_of
from driftbench_assets.experiments.erosion.margin.rows import (
    Row,
    not_applicable,
    result,
    results_of,
    why_untestable,
)
from driftbench_assets.experiments.erosion.margin.verdicts import Question, headlines
from driftbench_assets.stats.estimates import Estimate

_DRAWS = 50
_SIZES = (3, 5, 10, 20, 30)


def run(cohort: Cohort) -> Frames:
    real, replies = panel_of(cohort), replies_of(cohort)
    questions = headlines(real)
    house = documents(cohort, "institutional")[1] if replies else np.empty(0)
    if replies is None or len(house) <= _SIZES[0]:
        why = not_applicable(f"It needs scored replies and more than {_SIZES[0]} institutional documents.")
        return results_of(
            cohort, [result(f"subsample_{q.analysis}", q.arm, q.reference) | why for q in questions]
        )
    generic = documents(cohort, "generic")[1]
    rng = np.random.default_rng(cohort.design.seed)
    rows = []
    for size in (size for size in _SIZES if size < len(house)):
        panels = (replies.scored(rng.choice(house, size, replace=False), generic) for _ in range(_DRAWS))
        estimates = [[q.estimate(panel) for q in questions] for panel in panels]
        for question, draws in zip(questions, zip(*estimates, strict=True), strict=True):
            rows += _summary(question, draws, size, cohort.design.alpha, question.absent(real))
    return results_of(cohort, rows)


def _summary(q: Question, draws: Sequence[Estimate], size: int, alpha: float, why: str | None) -> list[Row]:
    key = (q.arm, q.reference, f"{size} documents")
    effect = result(f"subsample_{q.analysis}", *key, n=draws[0].n)
    if why := why or why_untestable(draws[0]):
        return [effect | not_applicable(why)]
    values = [draw.value for draw in draws]
    low, high = np.quantile(values, [alpha / 2, 1 - alpha / 2])
    note = f"Mean and central {1 - alpha:.0%} of {_DRAWS} draws of documents; not a confidence interval."
    share = result(f"subsample_significant_{q.analysis}", *key, n=draws[0].n)
    return [
        effect | {"estimate": np.mean(values), "ci_low": low, "ci_high": high, "reason": note},
        share | {"estimate": np.mean([draw.p_value(q.alternative) < alpha for draw in draws])},
    ]
