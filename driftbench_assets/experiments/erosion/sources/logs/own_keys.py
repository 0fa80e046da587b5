"""A log's own key names: reading by the study's `fields`, and proposing that line where it is missing."""

import json
from collections.abc import Iterator
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.keys import kind_of
from driftbench_assets.experiments.erosion.sources.logs.messages import is_role, lower_keys
from driftbench_assets.experiments.erosion.sources.logs.tools import parsed
from driftbench_assets.masking import head

_ABSENT = object()
_SHOWN_KEYS = 30
_SHOWN_DEPTH = 3


def value_at(record: object, path: str, default: object = None) -> Any:
    """By a key, or by keys joined with dots. Case, spaces, hyphens and underscores do not count."""
    record = parsed(record)
    if not isinstance(record, dict):
        return default
    if path in record:
        return record[path]
    wanted = _plain(path)
    for key, value in record.items():
        if _plain(key) == wanted:
            return value
        rest = wanted.removeprefix(f"{_plain(key)}.")
        if rest != wanted and (found := value_at(value, rest, _ABSENT)) is not _ABSENT:
            return found
    return default


def _plain(key: str) -> str:
    return key.lower().replace(" ", "").replace("_", "").replace("-", "")


def required(record: object, name: str, path: str, where: str) -> Any:
    value = value_at(record, path, _ABSENT)
    if value is _ABSENT:
        raise InputError(
            f"{where}: `fields` gives {name} = {path!r}, but the keys here are {_listed(record)}. "
            "Name one of them."
        )
    return value


def renamed(item: object, own: LogFields, where: str) -> object:
    """A message with the usual keys in place of the log's own."""
    if not isinstance(item, dict) or not (own.role or own.text or own.time):
        return item
    fields = lower_keys(item)
    if own.time:
        fields = {key: value for key, value in fields.items() if kind_of(key) != "time"}
        fields["created_at"] = value_at(item, own.time)
    if own.role:
        fields["role"] = required(item, "role", own.role, where)
    if own.text:
        # A message that only calls a tool may have no text.
        has_calls = fields.get("tool_calls") or fields.get("function_call")
        fields["content"] = value_at(item, own.text) if has_calls else required(item, "text", own.text, where)
    return fields


def unknown_layout(record: object, where: str, cause: str) -> InputError:
    """Shows the keys found, and the line that seems to fit them."""
    line = ", ".join(
        f"{name} = {json.dumps(key, ensure_ascii=False)}" for name, key in _guess(record).items()
    )
    return InputError(
        f"{where}: {cause}. The keys found are {_listed(record)}. Name yours under [[erosion.transcripts]], "
        f"as in: fields = {{ {line} }}"
    )


def _paths(record: object, start: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    for key, value in record.items() if isinstance(record, dict) else ():
        if value and isinstance(value, dict) and depth < _SHOWN_DEPTH:
            yield from _paths(value, f"{start}{key}.", depth + 1)
        else:
            yield f"{start}{key}", value


def _listed(record: object) -> str:
    return ", ".join([repr(head(path, 60)) for path, _ in _paths(record)][:_SHOWN_KEYS]) or "none"


def _guess(record: object) -> dict[str, str]:
    values = dict(_paths(record))
    lists = {k: v for k, v in values.items() if isinstance(v, list) and v and isinstance(v[0], dict)}
    holder = max(lists, key=lambda key: any(map(is_role, dict(_paths(lists[key][0])).values())), default=None)
    row = dict(_paths(lists[holder][0])) if holder else values
    texts = {
        key: value for key, value in row.items() if isinstance(value, str) and kind_of(key.lower()) is None
    }
    role = next((key for key, value in texts.items() if is_role(value)), "KEY_OF_THE_SPEAKER")
    others = [key for key in texts if key != role]
    text = max(others, key=lambda key: (" " in texts[key], len(texts[key])), default="KEY_OF_THE_TEXT")
    names = [key for key, value in values.items() if isinstance(value, str | int) and key not in (role, text)]
    names = [key for key in names if kind_of(key.lower()) not in ("time", "position")]
    chat = max(
        names, key=lambda key: (kind_of(key.lower()) in ("chat", "session"), "id" in key), default=None
    )
    guess = {"messages": holder, "chat": chat or (None if holder else "KEY_OF_THE_CHAT")}
    guess |= {"role": None if role == "role" else role, "text": None if text == "content" else text}
    return {name: key for name, key in guess.items() if key}
