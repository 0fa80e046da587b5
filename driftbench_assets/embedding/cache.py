"""Vectors in shard files that never change once named, so readers and writers need no lock."""

import io
import uuid
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from driftbench_assets.atomic import write_atomically
from driftbench_assets.errors import DriftBenchError


def read(folder: Path, version: str | None, keys: set[str]) -> dict[str, np.ndarray]:
    """The cached vectors among `keys`, all from one version of the weights: by default the latest used."""
    if version is None:
        latest = max(folder.glob("*.npz"), key=lambda path: path.stat().st_mtime, default=None)
        if latest is None:
            return {}
        version = latest.name.partition("-")[0]
    found: dict[str, np.ndarray] = {}
    # In a fixed order, so that all processes agree on a text that two of them embedded.
    for path in sorted(folder.glob(f"{version}-*.npz")):
        if len(found) == len(keys):
            break
        # A damaged shard fails its checksum, and its texts are embedded again.
        with (
            suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile),
            path.open("rb") as file,
            np.load(file) as shard,
        ):
            stored = shard["keys"].astype(str).tolist()
            rows = {key: row for row, key in enumerate(stored) if key in keys and key not in found}
            if rows:
                found.update(zip(rows, shard["vectors"][list(rows.values())], strict=True))
    return found


def write(folder: Path, version: str | None, keys: list[str], vectors: np.ndarray) -> None:
    shard = io.BytesIO()
    np.savez(shard, keys=np.array(keys, dtype="S"), vectors=vectors)
    try:
        write_atomically(folder / f"{version}-{uuid.uuid4().hex}.npz", shard.getvalue())
    except OSError as error:
        raise DriftBenchError(
            f"Cannot write the embedding cache in {folder}: {error.strerror}. "
            "Free some space or fix the folder's permissions, then run again."
        ) from error
