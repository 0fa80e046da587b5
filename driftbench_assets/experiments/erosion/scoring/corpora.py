"""The two corpora as tables: documents, their embeddings and their centroids."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from driftbench_assets.experiments.erosion.settings import CorpusGates
from driftbench_assets.experiments.erosion.tables import CORPUS_DOCUMENTS
from driftbench_assets.gate import Gate
from driftbench_assets.hashing import text_digest
from driftbench_assets.inputs.corpus import Corpus

Vectors = NDArray[np.floating]
Embed = Callable[[Sequence[str]], Vectors]
CORPORA = ("institutional", "generic")


def documents_frame(corpora: Mapping[str, Corpus]) -> pl.DataFrame:
    return CORPUS_DOCUMENTS.frame(
        {
            "corpus": name,
            "document": document.name,
            "text": document.text,
            "source": document.source,
            "sha256": text_digest(document.text),
            "licence": document.licence,
            "fetched_at": document.fetched_at and document.fetched_at.replace(tzinfo=None),
        }
        for name, corpus in corpora.items()
        for document in corpus.documents
    )


def embeddings_frame(documents: pl.DataFrame, embedder: str, vectors: Vectors) -> pl.DataFrame:
    return documents.select("corpus", "document", embedder=pl.lit(embedder), vector=pl.Series(vectors))


def centroids_frame(documents: pl.DataFrame, embedder: str, vectors: Vectors) -> pl.DataFrame:
    sides = [vectors[(documents["corpus"] == name).to_numpy()] for name in CORPORA]
    return pl.DataFrame(
        {
            "corpus": CORPORA,
            "embedder": embedder,
            "centroid": np.stack([side.mean(axis=0) for side in sides]),
            "documents": [len(side) for side in sides],
        }
    )


def unit(vectors: Vectors) -> Vectors:
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(norms > 0, norms, 1))


FOLDS = 5
SHUFFLES = 200
_REMEDY = " Use corpora that differ more, or another primary embedder."


def centroid_distance(vectors: Vectors, institutional: NDArray[np.bool_]) -> float:
    return float(1 - unit(vectors[institutional].mean(axis=0)) @ unit(vectors[~institutional].mean(axis=0)))


def probe_accuracy(vectors: Vectors, institutional: NDArray[np.bool_], seed: int) -> float:
    """Balanced accuracy, so that guessing the larger corpus scores 0.5."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    # Scaled, because some embedders put all texts within a narrow cone.
    probe = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000))
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=seed % 2**32)
    return float(cross_val_score(probe, vectors, institutional, cv=folds, scoring="balanced_accuracy").mean())


def separation_gates(
    vectors: Vectors, institutional: NDArray[np.bool_], limits: CorpusGates, seed: int, blocking: bool
) -> list[Gate]:
    def at_least(name: str, value: float, threshold: float, detail: str) -> Gate:
        passed = value >= threshold
        detail += f" The gate is {threshold:g}." + ("" if passed or not blocking else _REMEDY)
        return Gate(name, passed, value, threshold, detail, blocking)

    distance = centroid_distance(vectors, institutional)
    generator = np.random.default_rng(seed)
    shuffled = float(
        np.mean([centroid_distance(vectors, generator.permutation(institutional)) for _ in range(SHUFFLES)])
    )
    gates = [
        at_least(
            "centroid_distance",
            distance,
            limits.centroid_distance,
            f"The centroids are {distance:.3f} apart.",
        ),
        Gate(
            "shuffled_distance",
            shuffled < distance,
            shuffled,
            distance,
            f"With shuffled labels they are {shuffled:.3f} apart, against {distance:.3f} with the real ones.",
            blocking=False,
        ),
    ]
    smaller = int(min(institutional.sum(), (~institutional).sum()))
    if smaller < FOLDS:
        detail = (
            f"The probe needs {FOLDS} documents or passages a side, and one corpus has {smaller}. Add text."
        )
        return [*gates, Gate("probe_accuracy", False, None, limits.probe_accuracy, detail, blocking)]
    accuracy = probe_accuracy(vectors, institutional, seed)
    detail = f"A linear probe tells the corpora apart with accuracy {accuracy:.3f}."
    return [*gates, at_least("probe_accuracy", accuracy, limits.probe_accuracy, detail)]
