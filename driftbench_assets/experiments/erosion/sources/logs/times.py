"""When a recorded chat began."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from driftbench_assets.experiments.erosion.sources.logs.fields import (
    as_seconds,
    has_day_and_month,
    kind_of,
    lower_keys,
    value_at,
    with_nested,
)
from driftbench_assets.experiments.erosion.sources.logs.flat import SMALLEST_UNIX_TIME
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedChat

_START = re.compile(
    r"(chat|conversation|session)?(start|started|opened|began)(at|on|time|date|timestamp)(utc|ms)?"
)
_OPENING_MESSAGES = 4


class Start(NamedTuple):
    """Seconds since 1970 under each reading of 01/02/2026. Only the whole log can tell which is meant."""

    month_first: float | None = None
    day_first: float | None = None


def start_of(record: LoggedChat, own_key: str | None) -> Start:
    for value in _candidates(record, own_key):
        readings = [as_seconds(value, False)] * 2
        if has_day_and_month(value):
            readings[1] = as_seconds(value, True)
        # A small number is a duration, or stands for no time.
        if any(start := Start(*(each if each and each > SMALLEST_UNIX_TIME else None for each in readings))):
            return start
    return Start()


def _candidates(record: LoggedChat, own_key: str | None) -> Iterator[object]:
    """A bare `date` comes last, since it may be that of a booking."""
    if own_key:
        yield value_at(record.fields, own_key)
    yield record.time
    fields = {} if own_key else with_nested(lower_keys(record.fields))
    yield from (value for key, value in fields.items() if _names_start(key))
    for message in islice(record.messages, _OPENING_MESSAGES):
        yield from (value for key, value in message.fields.items() if kind_of(key) == "time")
    yield from (value for key, value in fields.items() if kind_of(key) == "time")


@lru_cache(maxsize=4096)
def _names_start(key: str) -> bool:
    name = re.sub(r"[\W_]", "", key.removeprefix("metadata."))
    return bool(_START.fullmatch(name)) or (kind_of(key) == "time" and name != "date")


def start_times(starts: Sequence[Start], own_key: str | None) -> tuple[list[datetime | None], str]:
    """In UTC, under the reading that fits more dates, and a note on the chats that have none."""
    month_first, day_first = [each.month_first for each in starts], [each.day_first for each in starts]
    seconds = min(month_first, day_first, key=lambda reading: reading.count(None))
    if month_first.count(None) == day_first.count(None) and month_first != day_first:
        return [None] * len(starts), (
            "WARNING, the chats get no times, and so no shifts, since dates such as 01/02/2026 could have "
            "the day or the month first. Write them in ISO 8601, as in 2026-02-01T09:30:00."
        )
    if own_key and not any(seconds):  # It may still put each chat's messages in order.
        return [None] * len(starts), f"No chat has a date and time under {own_key!r}."
    times = [datetime.fromtimestamp(each, UTC).replace(tzinfo=None) if each else None for each in seconds]
    untimed = times.count(None) if any(seconds) else 0
    return times, f"Chats with no time, which are left out of shifts only: {untimed:,}." if untimed else ""
