"""A record's fields: which key means what in any spelling, times, and the plain values kept for SQL."""

import json
import math
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from dateutil import parser

from driftbench_assets.inputs.text import clean_value
from driftbench_assets.masking import SECRET_NAME, mask_credentials

MESSAGE_LISTS = ("messages", "conversations", "conversation", "chat_messages", "contents")
ID_KEYS = ("id", "chat_id", "conversation_id", "session_id", "uuid")
_NESTS = ("metadata", "meta", "attributes", "context", "conversation", "chat", "thread", "session")
_PATTERNS = {
    "chat": r"(.*(chat|conversation|conv|convo|thread|dialog|dialogue)(id|sid|uuid|key|no|number)"
    r"|chat|conversation|thread|dialog|dialogue|threadts)",
    "session": r".*session(id|uuid|key|no|number)|session",
    "time": r"(message|msg|event)?((created?|creation|sent|inserted|logged)(at|on|time|date|timestamp)?"
    r"|timestamp|datetime|time|ts|date)(utc|ms|unix)?",
    "position": r"(message|msg|turn)?(seq|sequence|index|idx|position|order|ordinal|step|turn|round)"
    r"(no|num|number)?|(message|msg|turn)(no|num|number)|(seq|sequence)id",
    "id": r"(message|msg|turn|row)?id",
}
_CUSTOMER = re.compile(r"(.*\.)?(end.?)?(user|customer|account|visitor).?(id|uuid|name|email)?")


ABSENT = object()


def as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def parsed(value: object, starts: str | tuple[str, ...] = ("{", "[")) -> Any:
    """The object or list that a string holds as JSON. Any other value is unchanged."""
    if isinstance(value, str) and value.lstrip().startswith(starts):
        with suppress(ValueError, RecursionError):
            return clean_value(json.loads(value, strict=False))
    return value


def objects(value: object, default: dict[str, Any] | None = None) -> list[dict[str, Any]]:
    """The objects in a list, or the one that the value is."""
    found = [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]
    return found or ([] if default is None else [default])


def lower_keys(value: object) -> dict[str, Any]:
    """An object's members by lower-case key; any other value has none."""
    return {key.strip().lower(): item for key, item in value.items()} if isinstance(value, dict) else {}


def value_at(record: object, path: str, default: object = None) -> Any:
    """By a key, or by keys joined with dots. Case, spaces, hyphens and underscores do not count."""
    record = parsed(record)
    if not isinstance(record, dict):
        return default
    if path in record:
        return record[path]
    wanted = bare_key(path)
    for key, value in record.items():
        if bare_key(key) == wanted:
            return value
        rest = wanted.removeprefix(f"{bare_key(key)}.")
        if rest != wanted and (found := value_at(value, rest, ABSENT)) is not ABSENT:
            return found
    return default


@lru_cache(maxsize=4096)
def bare_key(key: str) -> str:
    return key.lower().replace(" ", "").replace("_", "").replace("-", "")


def bare_keys(value: object) -> dict[str, Any]:
    """An object's members under keys that are the same in camel case and snake case."""
    return {bare_key(key): item for key, item in value.items()} if isinstance(value, dict) else {}


@lru_cache(maxsize=4096)
def kind_of(key: str) -> str | None:
    """`sessionId`, `Session ID` and `metadata.session_id` are all of the kind `session`."""
    plain = re.sub(r"[\W_]", "", key.removeprefix("metadata.").removeprefix("meta."))
    return next((kind for kind, pattern in _PATTERNS.items() if re.fullmatch(pattern, plain)), None)


def with_nested(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields, and those inside `metadata` and its like under keys such as `metadata.thread_id`."""
    nests = [nest for nest in _NESTS if isinstance(fields.get(nest), dict)]
    return fields | {f"{nest}.{key.lower()}": value for nest in nests for key, value in fields[nest].items()}


def customer_of(fields: dict[str, Any]) -> tuple[str, ...]:
    """The values of keys such as `user_id` and `metadata.customer`."""
    return tuple(sorted(str(value) for key, value in fields.items() if _CUSTOMER.fullmatch(key)))


def leaves(record: object, start: str = "", depth: int = 3) -> Iterator[tuple[str, Any]]:
    """The values of nested objects, each after its keys joined with dots."""
    for key, value in record.items() if isinstance(record, dict) else ():
        if value and isinstance(value, dict) and depth > 1:
            yield from leaves(value, f"{start}{key}.", depth - 1)
        else:
            yield f"{start}{key}", value


def customer_key(records: Iterable[dict[str, Any]]) -> str | None:
    """Of the keys that name a customer, the one that most records have. An id goes before a name."""
    counts = Counter(
        key for record in records for key, value in leaves(record) if isinstance(value, str | int)
    )
    keys = [key for key in counts if _CUSTOMER.fullmatch(key.lower())]
    return max(
        keys,
        key=lambda key: (counts[key], key.lower().endswith("id"), "account" not in key.lower()),
        default=None,
    )


def chat_names(fields: dict[str, Any]) -> dict[str, str]:
    """The values that name a chat, by key. A session may hold several chats, so it comes last."""
    keys = [key for kind in ("chat", "session") for key in fields if kind_of(key) == kind]
    return {key: str(fields[key]) for key in keys if isinstance(fields[key], str | int | float)}


def chat_key_of(record: object) -> str | None:
    """The value that names the record's chat, on the record itself or in its `metadata`."""
    return next(filter(None, chat_names(with_nested(lower_keys(record))).values()), None)


def message_list_key(fields: dict[str, Any]) -> str | None:
    """The usual key under which a record has a list of messages."""
    return next((key for key in MESSAGE_LISTS if isinstance(fields.get(key), list)), None)


_DAY_AND_MONTH = re.compile(r"\s*(\d\d?)[/.-](\d\d?)[/.-]\d\d")
_LATEST_SECONDS = 1e11


def as_number(value: object) -> float | None:
    with suppress(ValueError, OverflowError):
        if isinstance(value, str | int | float) and math.isfinite(float(value)):
            return value if isinstance(value, int) else float(value)
    return None


def as_seconds(value: object, day_first: bool) -> float | None:
    """Seconds since 1970, or None where the value is no time. A time without a zone is taken as UTC."""
    if isinstance(value, dict):  # MongoDB's {"$date": ...}, or the seconds and nanoseconds of Protobuf.
        parts = {key.strip("$_"): item for key, item in value.items()}
        whole = as_seconds(parts.get("date") or parts.get("numberLong") or parts.get("seconds"), day_first)
        return whole and whole + (as_number(parts.get("nanos") or parts.get("nanoseconds")) or 0) / 1e9
    if (count := as_number(value)) is not None:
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


@lru_cache(maxsize=1024, typed=True)
def _without_credentials(value: object) -> object:
    if not isinstance(value, str):
        return value
    if isinstance(inside := parsed(value), str):
        return mask_credentials(value)
    return json.dumps(plain_values(inside), ensure_ascii=False) if _holds_credential(inside) else value


def _is_credential(key: str, value: object) -> bool:
    # A number such as `time_to_first_token` is a measurement.
    is_measured = key.lower().endswith("token") and as_number(value) is not None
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
