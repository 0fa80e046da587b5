"""A placebo margin between two halves of the generic corpus, and the documents' leave-one-out margins."""

import numpy as np

from driftbench_assets.experiments.erosion.margin.cohort import Cohort, Frames
from driftbench_assets.experiments.erosion.margin.panel import panel_of
from driftbench_assets.experiments.erosion.margin.rescoring import documents, replies_of, unit
from driftbench_assets.experiments.erosion.margin.rows import (
    Row,
    frame_of,
    not_applicable,
    result,
    results_of,
    tested,
)
from driftbench_assets.experiments.erosion.margin.tables import EROSION_DOCUMENT_MARGINS
from driftbench_assets.experiments.erosion.margin.verdicts import headlines
from driftbench_assets.stats.estimates import mean_estimate

_SPLITS = 200
_CORPORA = ("institutional", "generic")


def run(cohort: Cohort) -> Frames:
    summary, margins = _leave_one_out(cohort)
    table = EROSION_DOCUMENT_MARGINS
    return results_of(cohort, _placebo(cohort) + summary) | {table.name: frame_of(table, cohort, margins)}


def _placebo(cohort: Cohort) -> list[Row]:
    real, replies = panel_of(cohort), replies_of(cohort)
    questions = headlines(real)
    generic = documents(cohort, "generic")[1] if replies else np.empty(0)
    if replies is None or len(generic) < 2:
        why = not_applicable("It needs scored replies and two generic documents.")
        return [result(f"placebo_{q.analysis}", q.arm, q.reference) | why for q in questions]
    rng = np.random.default_rng(cohort.design.seed)
    splits = (replies.scored(*np.array_split(rng.permutation(generic), 2)) for _ in range(_SPLITS))
    estimates = [[q.estimate(panel) for q in questions] for panel in splits]
    rows = []
    for q, placebos in zip(questions, zip(*estimates, strict=True), strict=True):
        columns = tested(placebos[0], cohort.design.alpha, why=q.absent(real))
        rows.append(result(f"placebo_{q.analysis}", q.arm, q.reference) | columns)
        if (effect := q.estimate(real)).testable and placebos[0].testable:
            share = np.mean([abs(placebo.value) >= abs(effect.value) for placebo in placebos])
            note = f"Share of {_SPLITS} random splits whose placebo effect is as large as the real one."
            name = f"placebo_share_{q.analysis}"
            rows.append(result(name, q.arm, q.reference, estimate=share, n=effect.n, reason=note))
    return rows


def _leave_one_out(cohort: Cohort) -> tuple[list[Row], list[Row]]:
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
