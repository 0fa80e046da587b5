"""The headline effects with reply length (A8) or echoed words held equal."""

from dataclasses import replace

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.margin.cohort import Cohort, Frames
from driftbench_assets.experiments.erosion.margin.panel import Panel, panel_of, samples, units
from driftbench_assets.experiments.erosion.margin.rows import result, results_of, tested
from driftbench_assets.experiments.erosion.margin.verdicts import Question, headlines
from driftbench_assets.stats.estimates import Estimate
from driftbench_assets.stats.regression import clustered_least_squares

LOG_LENGTH = pl.col("reply_words").cast(pl.Float64).log1p()
_COVARIATES = {"length": LOG_LENGTH, "echo": pl.col("echo")}
_WHY = "There are too few sessions, or the margin or the covariate does not vary between them."


def run(cohort: Cohort) -> Frames:
    margins, alpha = panel_of(cohort), cohort.design.alpha
    rows = []
    for name, expression in _COVARIATES.items():
        covariate = panel_of(cohort, pl.when(pl.col("margin").is_not_null()).then(expression))
        for q in headlines(margins):
            adjusted = Estimate() if q.absent(margins) else _adjusted(q, margins, covariate)
            rows += [
                result(f"{name}_{q.analysis}", q.arm, q.reference)
                | tested(q.estimate(covariate), alpha, why=q.absent(margins)),
                result(f"{name}_adjusted_{q.analysis}", q.arm, q.reference)
                | tested(adjusted, alpha, q.alternative, q.absent(margins) or _WHY),
            ]
    return results_of(cohort, rows)


def _adjusted(question: Question, margins: Panel, covariate: Panel) -> Estimate:
    """Regresses each unit's summary of the margin on the same summary of the covariate."""
    arms = [question.arm] if question.reference is None else [question.arm, question.reference]
    groups = [np.column_stack([question.summary(p, arm) for p in (margins, covariate)]) for arm in arms]
    if question.reference is None:
        groups = [units(margins, question.arm, groups[0])[1]]
    else:
        groups = list(samples(margins, question.arm, question.reference, *groups))
    sessions = sum(map(len, groups)) * margins.unit_chats
    if len(groups) == 2 and margins.paired:
        groups = [groups[0] - groups[1]]
    outcome, held = np.vstack(groups).T
    in_arm = np.arange(len(outcome)) < len(groups[0])
    # The first coefficient is the effect: the intercept for one sample, else the difference between arms.
    design = np.column_stack([in_arm, held, np.ones(len(held))])[:, : len(groups) + 1]
    fit = clustered_least_squares(design, outcome, np.arange(len(outcome)))
    return replace(fit[0], n=sessions)
