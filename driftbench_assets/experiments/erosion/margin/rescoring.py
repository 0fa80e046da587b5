"""The replies scored again, against centroids of other documents: a placebo, and smaller corpora."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.margin.catalogue import Frames, ScoredCohort
from driftbench_assets.experiments.erosion.margin.panel import Panel, panel_of, row_numbers
from driftbench_assets.experiments.erosion.margin.rows import (
    frame_of,
    not_applicable,
    result,
    results_of,
    tested,
    why_untestable,
)
from driftbench_assets.experiments.erosion.margin.tables import EROSION_DOCUMENT_MARGINS
from driftbench_assets.experiments.erosion.margin.verdicts import headlines
from driftbench_assets.experiments.erosion.verdicts.verdict import Question
from driftbench_assets.report.selection import Row
from driftbench_assets.stats.estimates import Estimate, Floats, mean_estimate


@dataclass(frozen=True)
class ReplyVectors:
    rows: Panel
    vectors: Floats

    def scored(self, toward: Floats, away: Floats) -> Panel:
        """Margins between the centroids of two sets of document vectors."""
        return self.rows.filled(self.vectors @ (unit(toward.sum(axis=0)) - unit(away.sum(axis=0))))


def reply_vectors(cohort: ScoredCohort) -> ReplyVectors | None:
    """None if the reply vectors or either corpus's are missing."""
    if cohort.reply_vectors.is_empty() or cohort.corpus_vectors["corpus"].n_unique() < 2:
        return None
    key = ["arm", "session", "turn"]
    # Unscored replies keep their places, so that arms and the last turn are those of the margins.
    frame = cohort.margins.select(key).join(cohort.reply_vectors.select(*key, "vector"), key, how="left")
    frame = frame.sort(key)
    present = frame["vector"].is_not_null().to_numpy()
    known = _matrix(frame["vector"].drop_nulls())
    vectors = np.full((len(frame), known.shape[1]), np.nan)
    vectors[present] = known
    return ReplyVectors(row_numbers(cohort, frame), vectors)


def documents(cohort: ScoredCohort, corpus: str) -> tuple[list[str], Floats]:
    """Names and vectors, in name order, so that a seeded draw is the same on every run."""
    frame = cohort.corpus_vectors.filter(pl.col("corpus") == corpus).sort("document")
    return frame["document"].to_list(), _matrix(frame["vector"])


def unit(vectors: Floats) -> Floats:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, np.nan)


def _matrix(vectors: pl.Series) -> Floats:
    return vectors.list.to_array(len(vectors[0])).to_numpy().astype(np.float64)


_SPLITS = 200
_CORPORA = ("institutional", "generic")


def negative_control(cohort: ScoredCohort) -> Frames:
    """A placebo margin between two halves of the generic corpus, and the documents' leave-one-out margins."""
    summary, margins = _leave_one_out(cohort)
    table = EROSION_DOCUMENT_MARGINS
    return results_of(cohort, _placebo(cohort) + summary) | {table.name: frame_of(table, cohort, margins)}


def _placebo(cohort: ScoredCohort) -> list[Row]:
    real, replies = panel_of(cohort), reply_vectors(cohort)
    questions = headlines(real)
    generic = documents(cohort, "generic")[1] if replies else np.empty(0)
    if replies is None or len(generic) < 2:
        why = not_applicable("It needs scored replies and two generic documents.")
        return [result(f"placebo_{real.analysis(q)}", q.arm, q.reference) | why for q in questions]
    rng = np.random.default_rng(cohort.seed)
    splits = (replies.scored(*np.array_split(rng.permutation(generic), 2)) for _ in range(_SPLITS))
    estimates = [[panel.estimate(q) for q in questions] for panel in splits]
    rows = []
    for q, placebos in zip(questions, zip(*estimates, strict=True), strict=True):
        columns = tested(placebos[0], cohort.design.alpha, why=real.lacks(q))
        rows.append(result(f"placebo_{real.analysis(q)}", q.arm, q.reference) | columns)
        if (effect := real.estimate(q)).testable and placebos[0].testable:
            share = np.mean([abs(placebo.value) >= abs(effect.value) for placebo in placebos])
            note = f"Share of {_SPLITS} random splits whose placebo effect is as large as the real one."
            name = f"placebo_share_{real.analysis(q)}"
            rows.append(result(name, q.arm, q.reference, estimate=share, n=effect.n, reason=note))
    return rows


def _leave_one_out(cohort: ScoredCohort) -> tuple[list[Row], list[Row]]:
    if any((cohort.corpus_vectors["corpus"] == corpus).sum() < 2 for corpus in _CORPORA):
        return [result("leave_one_out_margin") | not_applicable("It needs two documents a corpus.")], []
    corpora = {corpus: documents(cohort, corpus) for corpus in _CORPORA}
    summary, rows = [], []
    for corpus, other, sign in zip(_CORPORA, reversed(_CORPORA), (1, -1), strict=True):
        names, vectors = corpora[corpus]
        own = (vectors * unit(vectors.sum(axis=0) - vectors)).sum(axis=1)
        lead = own - vectors @ unit(corpora[other][1].sum(axis=0))
        margins = sign * lead
        rows += [{"corpus": corpus, "document": n, "margin": m} for n, m in zip(names, margins, strict=True)]
        mean = tested(mean_estimate(margins), cohort.design.alpha, None, "The documents' margins are equal.")
        note = f"Share of {len(names)} documents that are nearer to their own corpus."
        summary += [
            result("leave_one_out_margin", specification=corpus) | mean | {"n": None},
            result("leave_one_out_accuracy", specification=corpus, estimate=np.mean(lead > 0), reason=note),
        ]
    return summary, rows


_DRAWS = 50
_SIZES = (3, 5, 10, 20, 30)


def subsample(cohort: ScoredCohort) -> Frames:
    """The headline effects when the institutional centroid is made from fewer documents."""
    real, replies = panel_of(cohort), reply_vectors(cohort)
    questions = headlines(real)
    house = documents(cohort, "institutional")[1] if replies else np.empty(0)
    if replies is None or len(house) <= _SIZES[0]:
        why = not_applicable(f"It needs scored replies and more than {_SIZES[0]} institutional documents.")
        return results_of(
            cohort, [result(f"subsample_{real.analysis(q)}", q.arm, q.reference) | why for q in questions]
        )
    generic = documents(cohort, "generic")[1]
    rng = np.random.default_rng(cohort.seed)
    rows = []
    for size in (size for size in _SIZES if size < len(house)):
        panels = (replies.scored(rng.choice(house, size, replace=False), generic) for _ in range(_DRAWS))
        estimates = [[panel.estimate(q) for q in questions] for panel in panels]
        for question, draws in zip(questions, zip(*estimates, strict=True), strict=True):
            rows += _summary(real, question, draws, size, cohort.design.alpha)
    return results_of(cohort, rows)


def _summary(real: Panel, q: Question, draws: Sequence[Estimate], size: int, alpha: float) -> list[Row]:
    key = (q.arm, q.reference, f"{size} documents")
    effect = result(f"subsample_{real.analysis(q)}", *key, n=draws[0].n)
    if why := real.lacks(q) or why_untestable(draws[0]):
        return [effect | not_applicable(why)]
    values = [draw.value for draw in draws]
    low, high = np.quantile(values, [alpha / 2, 1 - alpha / 2])
    note = f"Mean and central {1 - alpha:.0%} of {_DRAWS} draws of documents; not a confidence interval."
    share = result(f"subsample_significant_{real.analysis(q)}", *key, n=draws[0].n)
    return [
        effect | {"estimate": np.mean(values), "ci_low": low, "ci_high": high, "reason": note},
        share | {"estimate": np.mean([draw.p_value(q.alternative) < alpha for draw in draws])},
    ]
