"""A figure as a grid of panels, each narrow enough for a phone and complete in itself.

Sizes are in inches. Everything is placed by arithmetic, as layout engines double the drawing time.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator
from matplotlib.transforms import Affine2D

from driftbench_assets.report.figure_layout import FigureLayout, PanelLayout
from driftbench_assets.report.lettering import family_for, inches, wrapped
from driftbench_assets.report.looks import FAINT, MUTED, Look
from driftbench_assets.report.scales import draw_scales, ticks
from driftbench_assets.report.wording import one_line

DPI = 180
PANEL_WIDTH = 3.4
LABEL_POINTS = 8.5
PLOT_HEIGHT = 1.7
_EDGE, _GAP, _TICK_LABELS = 0.15, 0.2, 0.26
_TEXT_WIDTH = PANEL_WIDTH - 0.1
_TITLE_POINTS, _PANEL_TITLE_POINTS = 12.5, 10
_LINE_SPACING = 1.3


def _height(lines: Sequence[str], points: float = LABEL_POINTS) -> float:
    return len(lines) * points * _LINE_SPACING / 72


@dataclass
class Panel:
    ax: Axes
    name: str
    title: str
    subtitle: str
    x_label: str
    y_label: str
    height: float
    left: float
    right: float
    legend: dict[str, Look] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def plot_width(self) -> float:
        return PANEL_WIDTH - self.left - self.right

    @property
    def above(self) -> float:
        return _height(wrapped(self.y_label, _TEXT_WIDTH, LABEL_POINTS)) + 0.1

    @property
    def below(self) -> float:
        return _TICK_LABELS + _height(wrapped(self.x_label, _TEXT_WIDTH, LABEL_POINTS)) + 0.03


class Sheet:
    def __init__(self, title: str, *notes: str, columns: int | None = None) -> None:
        self.title, self.notes, self._columns = title, notes, columns
        self.figure = Figure(dpi=DPI)
        self.panels: list[Panel] = []
        self._from_top = Affine2D()

    def plot(
        self,
        name: str,
        title: str,
        subtitle: str = "",
        *,
        x_label: str = "",
        y_label: str = "",
        height: float = PLOT_HEIGHT,
        left: float = 0.58,
        right: float = 0.12,
    ) -> Panel:
        """A new panel. The label of its y axis is written level, above it."""
        ax = self.figure.add_axes((0, 0, 1, 1))
        ax.xaxis.set_major_locator(MaxNLocator(4, min_n_ticks=3, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_locator(MaxNLocator(5, min_n_ticks=3, steps=[1, 2, 5, 10]))
        self.panels.append(Panel(ax, name, title, subtitle, x_label, y_label, height, left, right))
        return self.panels[-1]

    def rows(
        self, name: str, title: str, subtitle: str, labels: Iterable[str], *, x_label: str, strip: float = 0.2
    ) -> tuple[Panel, list[float]]:
        """A panel of strips, each under its label, which so has the full width. Gives each strip's middle.

        The y axis runs down, in inches.
        """
        panel = self.plot(name, title, subtitle, x_label=x_label, left=0.24, right=0.24)
        ax, depth, middles = panel.ax, 0.0, []
        across, start = ax.get_yaxis_transform(), -panel.left / panel.plot_width + 0.005
        for label in labels:
            for line in wrapped(label, _TEXT_WIDTH, LABEL_POINTS):
                depth += _height([line])
                ax.text(start, depth - 0.035, line, family=family_for(line), transform=across)
            middles.append(depth + strip / 2)
            depth += strip + 0.05
        ax.hlines(middles, 0, 1, transform=across, color=FAINT, linewidth=0.7, zorder=0)
        ax.yaxis.set_major_locator(NullLocator())
        ax.set_ylim(depth, 0)
        panel.height = depth
        return panel, middles

    def arrange(self) -> FigureLayout:
        """Sizes the figure, and places the panels and the text around them. Call it once, last."""
        n = len(self.panels)
        columns = min(n, self._columns or (2 if n <= 4 else 3 if n <= 15 else 4))
        width = 2 * _EDGE + columns * (PANEL_WIDTH + _GAP) - _GAP
        depth, placed = self._head(width - 2 * _EDGE), []
        for start in range(0, n, columns):
            row = [
                (panel, _EDGE + column * (PANEL_WIDTH + _GAP))
                for column, panel in enumerate(self.panels[start : start + columns])
            ]
            top = max(self._titles(panel, x, depth + _GAP) for panel, x in row) + 0.04
            placed += [(panel, x, top) for panel, x in row]
            depth = top + max(panel.above + panel.height + panel.below for panel, _ in row)
        height = round((depth + _EDGE) * DPI) / DPI
        self.figure.set_size_inches(width, height)
        self._from_top.scale(1, -1).translate(0, height)
        return FigureLayout(self.title, [self._place(*each) for each in placed])

    def _write(
        self, text: str, x: float, top: float, width: float, points: float = LABEL_POINTS, **style: Any
    ) -> float:
        """Gives the depth at which the text ends."""
        place = self._from_top + self.figure.dpi_scale_trans
        for line in wrapped(text, width, points):
            top += _height([line], points)
            baseline = top - 0.3 * points / 72
            self.figure.text(
                x, baseline, line, size=points, family=family_for(line), transform=place, **style
            )
        return top

    def _head(self, width: float) -> float:
        # Not bold: embedding a second font is the slowest part of writing a PDF.
        depth = self._write(self.title, _EDGE, 0.1, width, _TITLE_POINTS) + 0.04
        notes = dict.fromkeys([*self.notes, *(note for panel in self.panels for note in panel.notes)])
        depth = self._write(" ".join(notes), _EDGE, depth, width, color=MUTED) + 0.05
        legend = {label: look for panel in self.panels for label, look in panel.legend.items()}
        place, x, bottom = self._from_top + self.figure.dpi_scale_trans, 0.0, depth
        for label, look in legend.items():
            room = inches(label, LABEL_POINTS) + 0.45
            if x and x + room > width:
                x, depth = 0, bottom + 0.02
            ends = [_EDGE + x + step for step in ((0.1,) if look.marker else (0, 0.2))]
            style = look.dots if look.marker else look.dashes
            self.figure.add_artist(Line2D(ends, [depth + 0.08] * len(ends), ms=5.5, transform=place, **style))
            bottom = max(bottom, self._write(label, _EDGE + x + 0.25, depth, width - 0.3))
            x += room
        return bottom - 0.05

    def _titles(self, panel: Panel, x: float, top: float) -> float:
        depth = self._write(panel.title, x + 0.02, top, _TEXT_WIDTH, _PANEL_TITLE_POINTS)
        return self._write(panel.subtitle, x + 0.02, depth, _TEXT_WIDTH, color=MUTED)

    def _place(self, panel: Panel, x: float, top: float) -> PanelLayout:
        width, height = self.figure.get_size_inches()
        foot = top + panel.above + panel.height
        if panel.ax.axison:
            widths = (inches(label, LABEL_POINTS) + 0.1 for label in ticks(panel.ax.yaxis).values())
            panel.left = max([panel.left, *widths])
        draw_scales(panel.ax)
        panel.ax.set_position(
            ((x + panel.left) / width, 1 - foot / height, panel.plot_width / width, panel.height / height)
        )
        self._write(panel.y_label, x + 0.02, top, _TEXT_WIDTH, color=MUTED)
        half = min(inches(panel.x_label, LABEL_POINTS), _TEXT_WIDTH) / 2
        middle = x + min(panel.left + panel.plot_width / 2, PANEL_WIDTH - 0.05 - half)
        self._write(panel.x_label, middle, foot + _TICK_LABELS, _TEXT_WIDTH, color=MUTED, ha="center")
        left, upper, right, lower = (round(DPI * at) for at in (x, top, x + PANEL_WIDTH, foot + panel.below))
        return PanelLayout(
            panel.name,
            one_line(panel.title),
            one_line(panel.subtitle),
            (left, upper, right, lower),
            [look.entry(one_line(label)) for label, look in panel.legend.items()],
            [*self.notes, *panel.notes],
        )
