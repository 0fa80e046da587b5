"""Texts to unit vectors, through a cache. The model is loaded only for texts that the cache lacks."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from driftbench_assets.embedding import cache, files
from driftbench_assets.errors import InputError
from driftbench_assets.hashing import digest, text_digest
from driftbench_assets.study.settings import Embedder

TEXTS_PER_SHARD = 512
# Raise this when chunking, pooling or a default prefix changes, so that old vectors are not reused.
ENCODING_VERSION = 1


def embed_texts(embedder: Embedder, texts: Sequence[str], cache_dir: Path) -> np.ndarray:
    """One float32 unit row per text. With no texts the shape is (0, 0)."""
    if len(texts) == 0:
        return np.empty((0, 0), np.float32)
    keys = [text_digest(text) for text in texts]
    folder = cache_dir / digest([ENCODING_VERSION, embedder.id, embedder.long_text, embedder.prefix])[:16]
    version = weights_version(embedder)
    vectors = cache.read(folder, version, set(keys))
    if any(key not in vectors for key in keys):
        from driftbench_assets.embedding import encoding

        missing = iter(
            {key: text for key, text in zip(keys, texts, strict=True) if key not in vectors}.items()
        )
        while shard := dict(islice(missing, TEXTS_PER_SHARD)):
            encoded = encoding.encode(embedder, list(shard.values()))
            cache.write(folder, version, list(shard), encoded)
            vectors.update(zip(shard, encoded, strict=True))
    return np.stack([vectors[key] for key in keys])


def _download(embedder: Embedder) -> None:
    from driftbench_assets.embedding import encoding

    encoding.load(embedder.id)


def weights_version(embedder: Embedder) -> str | None:
    """Changes when the model does. Downloads it first, if it is not on this machine."""
    if files.version(embedder.id) is None:
        _download(embedder)
    return files.version(embedder.id)


def file_hashes(embedder: Embedder) -> dict[str, str]:
    """Downloads the model first, if it is not on this machine."""
    if not files.file_hashes(embedder.id):
        _download(embedder)
    if hashes := files.file_hashes(embedder.id):
        return hashes
    raise InputError(
        f"Cannot find the weight files of the embedding model {embedder.id!r}. "
        "Save it with sentence-transformers' `save`, and give that folder."
    )


def revision(embedder: Embedder) -> str | None:
    """The downloaded model's commit hash. None for a folder, or before the download."""
    return files.commit(embedder.id)
