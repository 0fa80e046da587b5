"""The two corpora as tables: documents, their embeddings and their centroids."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from driftbench_assets.experiments.erosion.tables import CORPUS_DOCUMENTS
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
