"""Times and positions as logs write them, turned into numbers that sort."""

import math
import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime

from dateutil import parser

_DAY_AND_MONTH = re.compile(r"\s*(\d\d?)[/.-](\d\d?)[/.-]\d\d")
_LATEST_SECONDS = 1e11


def number(value: object) -> float | None:
    with suppress(ValueError, OverflowError):
        if isinstance(value, str | int | float) and math.isfinite(float(value)):
            return value if isinstance(value, int) else float(value)
    return None


def seconds(value: object, day_first: bool) -> float | None:
    """Seconds since 1970, or None where the value is no time. A time without a zone is taken as UTC."""
    if isinstance(value, dict):  # MongoDB's {"$date": ...}, or the seconds and nanoseconds of Protobuf.
        parts = {key.strip("$_"): item for key, item in value.items()}
        whole = seconds(parts.get("date") or parts.get("numberLong") or parts.get("seconds"), day_first)
        return whole and whole + (number(parts.get("nanos") or parts.get("nanoseconds")) or 0) / 1e9
    if (count := number(value)) is not None:
        while count > _LATEST_SECONDS:  # Milli-, micro- or nanoseconds.
            count /= 1000
        return count
    moment = _datetime(value, day_first) if isinstance(value, str) else None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None


def has_day_and_month(value: object) -> bool:
    """Whether the value starts like 01/02/2026, which has two readings."""
    return isinstance(value, str) and _DAY_AND_MONTH.match(value) is not None


def _datetime(text: str, day_first: bool) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text.removesuffix(" UTC"))
    date = _DAY_AND_MONTH.match(text)
    # A time of day alone would sort wrongly across midnight.
    if (date and int(date[2 if day_first else 1]) <= 12) or (not date and re.search(r"\d{4}", text)):
        with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
            moment: datetime = parser.parse(text, dayfirst=day_first and bool(date))
            return moment
    return None
