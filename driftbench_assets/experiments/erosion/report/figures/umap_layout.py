"""Runs umap-learn in a child process with numba's compiler off.

Compiling takes over a minute in every new process, while a few hundred points take seconds as plain
Python. The switch is read when numba is imported and holds for the whole process, hence the child.
"""

import io
import os
import subprocess
import sys
from importlib import import_module
from subprocess import PIPE
from typing import Any

import numpy as np
from numpy.typing import NDArray

NEIGHBOURS = 10
EPOCHS = 30
NEGATIVE_SAMPLES = 3
"""With the epochs, a fifth of the work of 100 and 5, for a trustworthiness of 0.974 against 0.980."""


_waiting: list[subprocess.Popen[bytes]] = []


def _start() -> subprocess.Popen[bytes]:
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "OMP_NUM_THREADS": "1"}
    # A session of its own, so that Ctrl-C passes it by. It ends when its standard input does.
    return subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        env=environment,
        start_new_session=True,
    )


def start_early() -> None:
    """The child's imports take longer than its work."""
    if not _waiting:
        _waiting.append(_start())


def layout(vectors: NDArray[np.floating]) -> NDArray[np.floating]:
    """Two coordinates for each unit vector. There must be more of them than `NEIGHBOURS`."""
    with _waiting.pop() if _waiting else _start() as child:
        places, errors = child.communicate(_packed(vectors))
    if child.returncode:
        raise RuntimeError(f"UMAP failed:\n{errors.decode(errors='replace')[-2000:]}")
    return np.asarray(np.load(io.BytesIO(places)))


def _packed(array: NDArray[np.floating]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def _fit(umap: Any, vectors: NDArray[np.floating]) -> NDArray[np.floating]:
    distances = np.clip(1 - vectors @ vectors.T, 0, None)
    np.fill_diagonal(distances, 0)
    left, sizes, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    # Starting from the principal components, few epochs are needed. The noise parts identical texts.
    start = left[:, :2] * sizes[:2] + np.random.default_rng(0).normal(0, 1e-6, (len(vectors), 2))
    model = umap.UMAP(
        n_neighbors=NEIGHBOURS,
        n_epochs=EPOCHS,
        negative_sample_rate=NEGATIVE_SAMPLES,
        min_dist=0.4,
        metric="precomputed",
        init=start,
        random_state=0,
        n_jobs=1,
        compatibility_layout=True,
    )
    return np.asarray(model.fit_transform(distances))


if __name__ == "__main__":
    library = import_module("umap")  # It claims to be typed, and is not.
    _fit(library, np.eye(NEIGHBOURS + 2))  # The first fit imports more.
    if given := sys.stdin.buffer.read():
        sys.stdout.buffer.write(_packed(_fit(library, np.load(io.BytesIO(given)))))
