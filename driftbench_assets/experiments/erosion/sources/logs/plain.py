"""A chat's other plain values, such as its channel or its rating, which are kept for SQL."""

import json
import math
import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from driftbench_assets.experiments.erosion.sources.logs.times import number
from driftbench_assets.experiments.erosion.sources.logs.tools import parsed
from driftbench_assets.masking import SECRET_NAME, mask_credentials

_CREDENTIAL = re.compile(rf"{SECRET_NAME}s?(?<!tokens)$")


def plain_values(record: object, but: Collection[str] = ()) -> dict[str, Any]:
    """Texts, numbers, truth values and lists of them. Nested objects keep their shape. No credentials."""
    kept = {}
    for key, value in record.items() if isinstance(record, dict) else ():
        if key.lower() in but or _is_credential(key, value):
            continue
        if _is_plain(value):
            kept[key] = _without_credentials(value)
        elif isinstance(value, list) and value and all(map(_is_plain, value)):
            kept[key] = [_without_credentials(item) for item in value]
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


def _without_credentials(value: object) -> object:
    if not isinstance(value, str):
        return value
    if isinstance(inside := parsed(value), str):
        return mask_credentials(value)
    return json.dumps(plain_values(inside), ensure_ascii=False) if _holds_credential(inside) else value


def _is_credential(key: str, value: object) -> bool:
    # A number such as `time_to_first_token` is a measurement.
    is_measured = key.lower().endswith("token") and number(value) is not None
    return _names_credential(key) and not (is_measured or isinstance(value, bool))


@lru_cache(maxsize=4096)
def _names_credential(key: str) -> bool:
    return _CREDENTIAL.search(re.sub(r"[\W_]", "", key.lower())) is not None


def _holds_credential(value: object) -> bool:
    if isinstance(value, dict):
        return any(_is_credential(key, item) or _holds_credential(item) for key, item in value.items())
    if isinstance(value, str):
        return _without_credentials(value) != value
    return isinstance(value, list) and any(map(_holds_credential, value))


def _is_plain(value: object) -> bool:
    # JSON has no NaN, so SQL could not read the other values beside one.
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
