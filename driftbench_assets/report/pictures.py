"""The figures as the HTML report embeds them: cut into panels, which wrap on a narrow screen."""

import base64
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from PIL import Image

from driftbench_assets.report.document import Picture
from driftbench_assets.report.figure_layout import LegendEntry, PanelLayout, layout_of


@dataclass(frozen=True)
class CutPicture:
    title: str
    """Empty where only some of the figure's panels are shown."""
    panels: list[PanelLayout]

    @property
    def shared_legend(self) -> list[LegendEntry]:
        """What several panels all have, which is shown once, above them."""
        first, *others = (panel.legend for panel in self.panels)
        return [each for each in first if others and all(each in legend for legend in others)]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for panel in self.panels for note in panel.notes))


def is_drawn(picture: Picture, figures: Mapping[str, bytes]) -> bool:
    """Whether its file exists and, if it names panels, has any of them."""
    return picture.file in figures and (not picture.panels or _cut(picture, figures) is not None)


def _cut(picture: Picture, figures: Mapping[str, bytes]) -> CutPicture | None:
    if not (layout := layout_of(figures[picture.file])):
        return None
    if not picture.panels:
        return CutPicture(layout.title, layout.panels)
    panels = [panel for name in picture.panels for panel in layout.panels if panel.name == name]
    return CutPicture("", panels) if panels else None


def picture_filters(figures: Mapping[str, bytes]) -> dict[str, Callable[..., Any]]:
    """For `templates/picture.html`."""

    @lru_cache(maxsize=4)
    def decoded(file: str) -> Image.Image:
        return Image.open(io.BytesIO(figures[file])).convert("RGB")

    def panel_base64(file: str, panel: PanelLayout) -> str:
        buffer = io.BytesIO()
        decoded(file).crop(panel.box).save(buffer, "png", compress_level=3)
        return base64.b64encode(buffer.getvalue()).decode()

    return {
        "cut": lambda picture: _cut(picture, figures),
        "base64": lambda file: base64.b64encode(figures[file]).decode(),
        "panel_base64": panel_base64,
    }
