"""Colours and markers, which are the same in a plot and in its legend."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import Affine2D

from driftbench_assets.report.figure_layout import LegendEntry

INK, MUTED, FAINT = "#222222", "#5f5f5f", "#e6e6e6"
# Tol's colours. Markers differ too, for print in grey.
_SPARE = ("#882255", "#56B4E9", "#999933", "#332288", "#44AA99")


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str = ""
    """With none, it is a dashed line."""
    filled: bool = True

    @property
    def dots(self) -> dict[str, Any]:
        face = self.colour if self.filled else "white"
        return {"color": self.colour, "marker": self.marker, "markerfacecolor": face}

    @property
    def dashes(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": (0, (4, 2)), "linewidth": 1.0}

    def entry(self, label: str) -> LegendEntry:
        if not self.marker:
            return LegendEntry(label, self.colour, "M-8 0H8", filled=False, dashed=True)
        marker = MarkerStyle(self.marker)
        # An SVG's y axis points down.
        (corners,) = marker.get_path().to_polygons(marker.get_transform() + Affine2D().scale(8, -8))
        outline = "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in np.asarray(corners)) + "Z"
        return LegendEntry(label, self.colour, outline, self.filled, dashed=False)


def spare_looks() -> Iterator[Look]:
    """They repeat after 30."""
    return map(Look, cycle(_SPARE), cycle("Ddph<>"))
