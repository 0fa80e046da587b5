"""Validation that includes `format`, which jsonschema skips unless it is given a check for each."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime, time
from functools import partial
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.protocols import Validator
from pydantic import AnyUrl

from driftbench_assets import pattern_search
from driftbench_assets.errors import InputError
from driftbench_assets.llm.types import Json
from driftbench_assets.masking import head

# The offset is optional, since Pydantic gives times with and without one the same format.
_TIME = r"\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?"
_AMOUNT = r"\d+(\.\d+)?"
_DURATION = rf"-?P(?=.)(\d+Y)?(\d+M)?(\d+W)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?({_AMOUNT}S)?)?"
_LABEL = r"(?!-)[a-z0-9-]{1,63}(?<!-)"
_HOST = rf"(?=.{{1,253}}$){_LABEL}(\.{_LABEL})*"
_SHAPES: dict[str, tuple[str, Callable[[str], object]]] = {
    "date-time": (rf"\d{{4}}-\d\d-\d\dT{_TIME}", datetime.fromisoformat),
    "time": (_TIME, time.fromisoformat),
    "duration": (_DURATION, str),
    "email": (rf"[^@\s]+@{_HOST}", str),
    "hostname": (rf"{_HOST}\.?", str),
    "uri": (r"\S+", AnyUrl),
}


def _conforms(pattern: str, parse: Callable[[str], object], value: object) -> bool:
    if not isinstance(value, str):
        return True
    parse(value.upper())
    return re.fullmatch(pattern, value, re.IGNORECASE) is not None


_CHECKER = FormatChecker(["date", "ipv4", "ipv6", "uuid"])
for _format, _shape in _SHAPES.items():
    _CHECKER.checks(_format, raises=ValueError)(partial(_conforms, *_shape))


def _pattern(validator: Any, pattern: str, value: object, schema: Json) -> Iterator[ValidationError]:
    """As jsonschema's own keyword, under a time limit."""
    try:
        if isinstance(value, str) and pattern_search.search(pattern, [value]) == [None]:
            yield ValidationError(f"{value!r} does not match {pattern!r}")
    except pattern_search.SlowPatternError as error:
        raise InputError(
            f"The schema's pattern `{pattern}` {error} on the answer {head(str(value), 60)!r}. "
            f"{pattern_search.REMEDY} A changed schema is sampled anew."
        ) from error


_VALIDATOR = validators.extend(Draft202012Validator, {"pattern": _pattern})  # type: ignore[no-untyped-call]


def validator_for(schema: Json) -> Validator:
    validator: Validator = _VALIDATOR(schema, format_checker=_CHECKER)
    return validator
