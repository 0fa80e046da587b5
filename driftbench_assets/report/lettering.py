"""The figures' font, and text fitted to a width without cutting it."""

import io
import re
from functools import cache, lru_cache
from pathlib import Path

import matplotlib
from fontTools import subset
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font, LoadFlags

from driftbench_assets.atomic import write_atomically
from driftbench_assets.report.wording import one_line

_SOURCE = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
_LATIN = frozenset([*range(0x20, 0x7F), *range(0xA0, 0x100), ord("−")])
_WORDS = re.compile(r"[^ _/-]*[ _/-]|[^ _/-]+")


@cache
def latin_family() -> str:
    """Registers a copy of DejaVu Sans's Latin letters, which is kept in Matplotlib's cache.

    A PDF's writer takes 0.3 s to embed letters from the whole font, and next to nothing from the copy.
    """
    path = Path(matplotlib.get_cachedir(), f"driftbench-latin-{matplotlib.__version__}.ttf")
    if not path.exists():
        write_atomically(path, _latin_font())
    entry = font_manager.FontEntry(fname=str(path), name="DriftBench Latin", weight=400, size="scalable")
    font_manager.fontManager.ttflist.append(entry)
    return entry.name


def family_for(text: str) -> str:
    return latin_family() if _LATIN.issuperset(map(ord, text)) else "DejaVu Sans"


def _latin_font() -> bytes:
    options = subset.Options(glyph_names=True, notdef_outline=True, hinting=False)
    options.drop_tables += ["GSUB", "GPOS", "GDEF", "MATH", "FFTM", "kern"]
    subsetter, buffer = subset.Subsetter(options), io.BytesIO()
    subsetter.populate(unicodes=_LATIN)
    with subset.load_font(_SOURCE, options) as font:
        subsetter.subset(font)
        font.save(buffer)
    return buffer.getvalue()


@cache
def _font() -> FT2Font:
    font = FT2Font(str(_SOURCE))
    font.set_size(1, 72)
    return font


@cache
def _ems(character: str) -> float:
    return _font().load_char(ord(character), LoadFlags.NO_HINTING).linearHoriAdvance / 65536


def spelled(text: str) -> str:
    """Characters that the font lacks are written as escapes, so that names stay distinct."""
    return "".join(c if _font().get_char_index(ord(c)) else ascii(c)[1:-1] for c in one_line(text))


def inches(text: str, points: float) -> float:
    return sum(map(_ems, spelled(text))) * points / 72


@lru_cache(maxsize=1024)
def wrapped(text: str, width: float, points: float) -> tuple[str, ...]:
    """Lines of at most `width` inches. They break after a space, `_`, `-` or `/`, and anywhere if need be."""
    lines = [""]
    for word in _WORDS.findall(spelled(text)):
        for piece in [word] if inches(word, points) <= width else word:
            if inches(lines[-1] + piece, points) > width:
                lines.append("")
            lines[-1] += piece
    return tuple(line.strip() for line in lines if line.strip())
