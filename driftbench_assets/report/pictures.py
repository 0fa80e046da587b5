"""The figures' files as the HTML report embeds them."""

import base64
import struct
from collections.abc import Callable, Mapping
from typing import Any

_CSS_PIXELS_PER_DOT = 0.66


def picture_filters(figures: Mapping[str, bytes]) -> dict[str, Callable[..., Any]]:
    """For `templates/picture.html`."""
    return {
        "base64": lambda file: base64.b64encode(figures[file]).decode(),
        "width": lambda file: round(struct.unpack(">I", figures[file][16:20])[0] * _CSS_PIXELS_PER_DOT),
    }
