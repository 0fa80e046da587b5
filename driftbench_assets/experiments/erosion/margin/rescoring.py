"""The replies scored again, against centroids of other documents."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.margin.cohort import Cohort
from driftbench_assets.experiments.erosion.margin.panel import Panel, row_numbers
from driftbench_assets.stats.estimates import Floats


@dataclass(frozen=True)
class Replies:
    rows: Panel
    vectors: Floats

    def scored(self, toward: Floats, away: Floats) -> Panel:
        """Margins between the centroids of two sets of document vectors."""
        return self.rows.filled(self.vectors @ (unit(toward.sum(axis=0)) - unit(away.sum(axis=0))))


def replies_of(cohort: Cohort) -> Replies | None:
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
    return Replies(row_numbers(cohort, frame), vectors)


def documents(cohort: Cohort, corpus: str) -> tuple[list[str], Floats]:
    """Names and vectors, in name order, so that a seeded draw is the same on every run."""
    frame = cohort.corpus_vectors.filter(pl.col("corpus") == corpus).sort("document")
    return frame["document"].to_list(), _matrix(frame["vector"])


def unit(vectors: Floats) -> Floats:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, np.nan)


def _matrix(vectors: pl.Series) -> Floats:
    return vectors.list.to_array(len(vectors[0])).to_numpy().astype(np.float64)
