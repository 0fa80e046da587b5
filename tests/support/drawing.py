"""Spares a test the slow part of its figures. They are still built from its data, but saved blank."""

import io
from contextlib import contextmanager
from functools import cache
from unittest import mock

_FIGURES = "driftbench_assets.experiments.erosion.report.figures"


@cache
def _blank(kind):
    from PIL import Image

    Image.new("RGB", (8, 8), "white").save(file := io.BytesIO(), kind)
    return file.getvalue()


def _save_blank(figure, file, *, format, **options):
    file.write(_blank(format))


@contextmanager
def blank_figures():
    with (
        mock.patch("matplotlib.figure.Figure.savefig", _save_blank),
        mock.patch(f"{_FIGURES}.embedding_map.layout", lambda vectors: vectors[:, :2]),
        mock.patch.multiple(f"{_FIGURES}.umap_layout", _start=lambda: None, _waiting=[]),
    ):
        yield
