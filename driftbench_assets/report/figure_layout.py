"""Where a figure's panels lie and what they are called. It travels inside the PNG, for the HTML report."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TypeVar

from driftbench_assets.report.selection import Cohort

PNG_KEYWORD = "DriftBench layout"
PANELS_A_PAGE = 12
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class LegendEntry:
    label: str
    colour: str
    outline: str
    """An SVG path around (0, 0)."""
    filled: bool
    dashed: bool


@dataclass(frozen=True)
class PanelLayout:
    name: str
    """For `Picture.panels`. Several panels may share it."""
    title: str
    subtitle: str
    box: tuple[int, int, int, int]
    """Left, top, right and bottom in pixels: the plot with its axes, without the titles."""
    legend: list[LegendEntry]
    notes: list[str]


@dataclass(frozen=True)
class FigureLayout:
    title: str
    panels: list[PanelLayout]

    def as_png_metadata(self) -> dict[str, str]:
        return {PNG_KEYWORD: json.dumps(asdict(self))}


def layout_of(png: bytes) -> FigureLayout | None:
    """None for a figure that was drawn by other means, as a plugin's may be."""
    before, found, after = png.partition(f"tEXt{PNG_KEYWORD}\0".encode())
    if not found:
        return None
    stored = json.loads(after[: int.from_bytes(before[-4:]) - len(PNG_KEYWORD) - 1])
    panels = [
        PanelLayout(**own | {"box": tuple(own["box"]), "legend": [LegendEntry(**e) for e in own["legend"]]})
        for own in stored["panels"]
    ]
    return FigureLayout(stored["title"], panels)


def panel_name(cohort: Cohort, *parts: str) -> str:
    return " / ".join([cohort.label, *parts])


def paged(name: str, items: Sequence[_Item], size: int = PANELS_A_PAGE) -> dict[str, list[_Item]]:
    """What each page of a figure shows, by its name: `name`, `name_2` and so on."""
    return {
        name + f"_{page}" * (page > 1): list(items[start : start + size])
        for page, start in enumerate(range(0, len(items), size), 1)
    }
