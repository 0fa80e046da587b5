"""The figures' shared look. Panels are placed by arithmetic, as layout engines double the drawing time."""

import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from typing import Any

import polars as pl
from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from driftbench_assets.report.selection import Cohort, Tables, in_order
from driftbench_assets.report.wording import one_line, shortened

INK, MUTED, FAINT = "#222222", "#666666", "#e6e6e6"
DPI = 170
_LONGEST_KEY, _LONGEST_TITLE = 34, 29
_STYLE: dict[Any, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": 8.5,
    "text.parse_math": False,
    "text.color": INK,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.7,
    "axes.formatter.useoffset": False,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
}


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str
    filled: bool = True

    @property
    def dots(self) -> dict[str, Any]:
        face = self.colour if self.filled else "white"
        return {"color": self.colour, "marker": self.marker, "markerfacecolor": face}


# Tol's colours. Markers differ too, for print in grey.
_SPARE = ("#882255", "#56B4E9", "#999933", "#332288", "#44AA99")


def spare_looks() -> Iterator[Look]:
    """They repeat after 30."""
    return map(Look, cycle(_SPARE), cycle("Ddph<>"))


def legend_of(every: Mapping[str, Look], shown: pl.Series) -> dict[str, Look]:
    return {name: every[name] for name in in_order(shown.unique())}


@cache
def _glyphs() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap())


def label(text: str, most: int = 24) -> str:
    """A user's name for something. Characters that the font lacks are spelled out, so names stay distinct."""
    spelled = "".join(c if ord(c) in _glyphs() else ascii(c)[1:-1] for c in one_line(text))
    return shortened(spelled, most)


def cohort_label(cohort: Cohort) -> str:
    return f"{label(cohort.model, _LONGEST_TITLE - len(cohort.setting))} ({cohort.setting})"


def width_of(labels: Iterable[str]) -> float:
    """Inches for the longest of some tick labels."""
    return 0.25 + 0.07 * max(map(len, labels), default=0)


def panels(
    n: int,
    columns: int,
    title: str,
    note: str,
    legend: Mapping[str, Look],
    *,
    height: float | None = None,
    left: float = 0.85,
    gutter: float | None = None,
    title_lines: int = 1,
) -> tuple[Figure, list[Axes]]:
    """A titled figure of `n` panels. Sizes are in inches: `left` and `gutter` hold the y labels."""
    columns, gutter = min(n, columns), left if gutter is None else gutter
    rows, height = math.ceil(n / columns), height or (2.8 if n == 1 else 1.9)
    margins = left + gutter * (columns - 1) + 0.3
    width = max(7.5, margins + 2.3 * columns)
    per_line = _legend_columns([label(name, _LONGEST_KEY) for name in legend], width - 0.3)
    top = 0.42 + 0.15 * len(note.splitlines()) + 0.2 * math.ceil(len(legend) / per_line)
    above = 0.2 + 0.15 * title_lines
    pitch, panel_width = above + height + 0.5, (width - margins) / columns
    total = top + rows * pitch + 0.05
    figure = Figure(figsize=(width, total))
    # Not bold: embedding a second font is the slowest part of writing a PDF.
    figure.text(0.15 / width, 1 - 0.11 / total, title, size=12.5, va="top")
    figure.text(0.15 / width, 1 - 0.36 / total, note, size=8, color=MUTED, va="top")
    if legend:
        figure.legend(
            [Line2D([], [], linestyle="", markersize=5.5, **look.dots) for look in legend.values()],
            [label(name, _LONGEST_KEY) for name in legend],
            loc="upper left",
            bbox_to_anchor=(0.05 / width, 1 - (0.36 + 0.15 * len(note.splitlines())) / total),
            ncols=per_line,
            handletextpad=0.1,
            columnspacing=1.0,
            borderaxespad=0.2,
        )
    axes = []
    for row, column in (divmod(index, columns) for index in range(n)):
        x, y = left + column * (panel_width + gutter), total - top - row * pitch - above - height
        ax = figure.add_axes((x / width, y / total, panel_width / width, height / total))
        ax.xaxis.set_major_locator(MaxNLocator(5, min_n_ticks=3, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_locator(MaxNLocator(6, min_n_ticks=3, steps=[1, 2, 5, 10]))
        ax.xaxis.set_label_coords(0.5, -0.28 / height)
        axes.append(ax)
    return figure, axes


def _legend_columns(names: Sequence[str], room: float) -> int:
    fits_one_line = sum(width_of([name]) + 0.25 for name in names) <= room
    return max(1, len(names) if fits_one_line else int(room / (width_of(names) + 0.25)))


def columns_for(n: int) -> int:
    return 2 if n <= 4 else 3 if n <= 15 else 4


def name_rows(ax: Axes, names: Sequence[str], shown: bool = True) -> None:
    """Categories down the y axis, the first on top."""
    ax.set_yticks(range(len(names)) if shown else [], names if shown else [])
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def whiskers(ax: Axes, at: Any, rows: pl.DataFrame, column: str, look: Look, *, across: bool = False) -> None:
    """Estimates with their intervals, which run horizontally if `across`."""
    value, low, high = (rows[name].to_numpy() for name in (column, "ci_low", "ci_high"))
    (ax.hlines if across else ax.vlines)(at, low, high, color=look.colour, linewidth=1.3, zorder=3)
    ax.plot(*((value, at) if across else (at, value)), linestyle="", markersize=4.5, zorder=4, **look.dots)


def render(tables: Tables, drawings: Mapping[str, Callable[[Tables], Figure | None]]) -> dict[str, bytes]:
    """Each drawing that has data, as PNG and PDF. The user's matplotlibrc is ignored."""
    files = {}
    with style.context(["default", _STYLE]):
        for name, draw in drawings.items():
            if figure := draw(tables):
                files[f"{name}.png"] = _saved(figure, "png", {"Software": None})
                files[f"{name}.pdf"] = _saved(figure, "pdf", {"CreationDate": None})
    return files


def load_fonts() -> None:
    """The first figure of a process is slow, since it loads the fonts and the writers."""
    render({}, {"blank": lambda tables: panels(1, 1, "Title", "Note", {})[0]})


def _saved(figure: Figure, kind: str, metadata: dict[str, None]) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=DPI, metadata=metadata)
    return buffer.getvalue()
