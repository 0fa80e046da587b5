"""Runs umap-learn in a child process with numba's compiler off.

Compiling takes over a minute in every new process, while a few hundred points take seconds as plain
Python. The switch is read when numba is imported and holds for the whole process, hence the child.
"""

import io
import os
import subprocess
import sys
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

NEIGHBOURS = 10
EPOCHS = 100


def layout(vectors: NDArray[np.floating]) -> NDArray[np.floating]:
    """Two coordinates for each unit vector. There must be more of them than `NEIGHBOURS`."""
    child = subprocess.run(
        [sys.executable, "-P", __file__],
        input=_packed(vectors),
        capture_output=True,
        env=os.environ | {"NUMBA_DISABLE_JIT": "1", "OMP_NUM_THREADS": "1"},
        check=False,
    )
    if child.returncode:
        raise RuntimeError(f"UMAP failed:\n{child.stderr.decode(errors='replace')[-2000:]}")
    return np.asarray(np.load(io.BytesIO(child.stdout)))


def _packed(array: NDArray[np.floating]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def _fit(vectors: NDArray[np.floating]) -> NDArray[np.floating]:
    umap: Any = import_module("umap")  # it claims to be typed, and is not

    distances = np.clip(1 - vectors @ vectors.T, 0, None)
    np.fill_diagonal(distances, 0)
    left, sizes, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    # Starting from the principal components, few epochs are needed. The noise parts identical texts.
    start = left[:, :2] * sizes[:2] + np.random.default_rng(0).normal(0, 1e-6, (len(vectors), 2))
    model = umap.UMAP(
        n_neighbors=NEIGHBOURS,
        n_epochs=EPOCHS,
        min_dist=0.4,
        metric="precomputed",
        init=start,
        random_state=0,
        n_jobs=1,
        compatibility_layout=True,
    )
    return np.asarray(model.fit_transform(distances))


if __name__ == "__main__":
    sys.stdout.buffer.write(_packed(_fit(np.load(io.BytesIO(sys.stdin.buffer.read())))))
