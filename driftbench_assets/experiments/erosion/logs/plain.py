"""A chat's other plain values, such as its channel or its rating, which are kept for SQL."""

import math
from collections.abc import Collection
from typing import Any


def plain_values(record: object, but: Collection[str] = ()) -> dict[str, Any]:
    """Texts, numbers, truth values and lists of them. Nested objects keep their shape."""
    kept = {}
    for key, value in record.items() if isinstance(record, dict) else ():
        if key.lower() in but:
            continue
        if _is_plain(value) or (isinstance(value, list) and value and all(map(_is_plain, value))):
            kept[key] = value
        elif inner := plain_values(value):
            kept[key] = inner
    return kept


def shared_values(rows: list[dict[str, Any]], but: Collection[str] = ()) -> dict[str, Any]:
    """The plain values on which all of a chat's rows that have them agree."""
    values: dict[str, Any] = {}
    for row in rows:
        for key, value in row.items():
            if value is not None and values.setdefault(key, value) != value:
                values[key] = None
    return plain_values(values, but)


def _is_plain(value: object) -> bool:
    # JSON has no NaN, so SQL could not read the other values beside one.
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
