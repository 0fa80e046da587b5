"""What to try on a log of an unknown layout: a `fields` line that reads it whole, or else a `reader`."""

import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.beside import call_keys, is_call_row
from driftbench_assets.experiments.erosion.sources.logs.fields import kind_of, objects
from driftbench_assets.experiments.erosion.sources.logs.files import FileValues
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedChat
from driftbench_assets.experiments.erosion.sources.logs.messages import is_role
from driftbench_assets.experiments.erosion.sources.logs.records import side_of

Keys = tuple[str, ...]
"""The way to a value through nested objects."""
_SAMPLE = 200
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z -]*(UTC)?")


@dataclass(frozen=True)
class _Guess:
    records: list[Any]
    messages: Keys
    """Empty where a record is itself a row."""
    rows: list[dict[str, Any]]
    chat: Keys
    role: Keys
    time: Keys
    texts: list[Keys]
    """The likeliest first."""


def advice(file: FileValues, own: LogFields, read: Callable[[LogFields], Iterable[LoggedChat]]) -> str:
    """`read` gives the file's chats under other fields."""
    records: list[Any] = []
    with suppress(InputError):
        records.extend(value for _, value in islice(file, _SAMPLE))
    guess = _guess(records)
    wrapper: Keys = ()
    if isinstance(file.document, dict) and records != [file.document]:
        # Its one list may be the log's chats or rows, or the messages of one chat.
        whole = _guess([file.document])
        guess, wrapper = (whole, ()) if whole.chat and not guess.messages else (guess, whole.messages)
    if named := _fields(guess):
        named = own.model_dump(exclude_none=True) | named
        with suppress(InputError, ValueError):
            if _are_whole(read(LogFields(**named))):
                pairs = (f"{name} = {json.dumps(key, ensure_ascii=False)}" for name, key in named.items())
                return f"Name yours under [[erosion.transcripts]]: fields = {{ {', '.join(pairs)} }}"
    return (
        'Put reader = "read.py:chats" under [[erosion.transcripts]], and start read.py from this. Check that '
        f"it gives every message and tool call:\n\n{_reader(guess, file, wrapper)}"
    )


def _are_whole(chats: Iterable[LoggedChat]) -> bool:
    count = whole = 0
    for chat in chats:
        if any(one.lost or any(not call.tool for call in one.calls) for one in chat.messages):
            return False
        if sum(len(one.results) - len(one.calls) for one in chat.messages) > 0:
            return False
        count += 1
        whole += {one.role for one in chat.messages if one.text} >= {"user", "assistant"}
    return 2 * whole > count


def _leaves(record: object, depth: int = 3) -> Iterator[tuple[Keys, Any]]:
    for key, value in record.items() if isinstance(record, dict) else ():
        if isinstance(value, dict) and depth > 1:
            yield from (((key, *keys), inner) for keys, inner in _leaves(value, depth - 1))
        else:
            yield (key,), value


def _columns(records: Iterable[object], kind: Any) -> dict[Keys, list[Any]]:
    columns: dict[Keys, list[Any]] = {}
    for record in records:
        for keys, value in _leaves(record):
            if isinstance(value, kind):
                columns.setdefault(keys, []).append(value)
    return columns


def _guess(records: list[Any]) -> _Guess:
    calls = {keys for record in records for keys, _ in call_keys(record)}
    lists = {
        keys: [row for value in values for row in objects(value)]
        for keys, values in _columns(records, list).items()
    }
    holders = [keys for keys, rows in lists.items() if _role(rows) or (rows and keys not in calls)]
    holder = max(holders, key=lambda keys: (bool(_role(lists[keys])), len(lists[keys])), default=())
    if _role(objects(records)) and not _role(lists.get(holder, [])):
        holder = ()
    rows = lists[holder] if holder else objects(records)
    role = _role(rows)
    time = next((k for k, v in _columns(rows, str).items() if all(map(_MOMENT.fullmatch, v))), ())
    calls |= {keys for row in rows for keys, _ in call_keys(row)}
    texts = {
        keys: values
        for keys, values in _columns(rows, str).items()
        if keys not in (role, time, *calls) and kind_of(keys[-1].lower()) is None
    }
    by_prose = sorted(texts, key=lambda k: (_has_prose(texts[k]), sum(map(len, set(texts[k])))), reverse=True)
    by_prose[1:] = [k for k in by_prose[1:] if _has_prose(texts[k]) or (side_of(k[-1]) and not role)]
    names = {
        keys: values
        for keys, values in _columns(records, str | int).items()
        if len(values) == len(records) and (holder or keys not in (role, *by_prose))
    }
    return _Guess(records, holder, rows, _chat(names, is_flat=not holder), role, time, by_prose)


def _has_prose(values: list[str]) -> bool:
    return any(" " in value.strip() for value in values)


def _role(rows: list[dict[str, Any]]) -> Keys:
    counts = {keys: sum(map(is_role, values)) for keys, values in _columns(rows, str).items()}
    return max(filter(counts.get, counts), key=counts.__getitem__, default=())


def _chat(names: dict[Keys, list[Any]], is_flat: bool) -> Keys:
    """A key that says so, or else an id that rows share or that no two lists of messages do."""
    for keys in names:
        if kind_of(keys[-1].lower()) in ("chat", "session"):
            return keys
    for keys, values in names.items():
        name = keys[-1].lower()
        is_id = name.endswith(("id", "ticket", "case", "ref")) and not name.startswith(("user", "customer"))
        if is_id and (len(set(values)) < len(values)) == is_flat:
            return keys
    return ()


def _fields(guess: _Guess) -> dict[str, str]:
    """Empty where a second text would go unread."""
    if not guess.role or len(guess.texts) != 1:
        return {}
    named = {"messages": guess.messages, "chat": guess.chat, "role": guess.role, "text": guess.texts[0]}
    if guess.time and not guess.messages and kind_of(".".join(guess.time).lower()) != "time":
        named["time"] = guess.time
    usual = {"role": ("role",), "text": ("content",)}
    return {name: ".".join(keys) for name, keys in named.items() if keys and keys != usual.get(name)}


_OPEN = (
    'opener = gzip.open if path.suffix == ".gz" else open\n'
    'with opener(path, "rt", encoding="utf-8-sig", newline="") as file:\n    records = '
)
_LOWERED = "[{{str(key).strip().lower(): cell for key, cell in {cells}}} for row in {rows}]"


def _loading(file: FileValues, wrapper: Keys) -> tuple[str, str]:
    """The imports, and the lines that set `records`."""
    if file.form == "parquet":
        rows = "polars.read_parquet(path).to_dicts()"
        return "import polars", "records = " + _LOWERED.format(cells="row.items()", rows=rows)
    if file.form == "workbook":
        sheet = "header, *rows = openpyxl.load_workbook(path, data_only=True).active.values\nrecords = "
        return "import openpyxl", sheet + _LOWERED.format(cells="zip(header, row)", rows="rows")
    if file.form == "delimited":
        rows = f"csv.DictReader(file, delimiter={file.delimiter!r})"
        return "import csv\nimport gzip", _OPEN + _LOWERED.format(cells="row.items()", rows=rows)
    if wrapper or isinstance(file.document, list):
        records = _value("json.load(file)", wrapper)
    else:
        lines = "[json.loads(line) for line in file if line.strip()]"
        records = "[json.load(file)]" if file.form == "document" else lines
    return "import gzip\nimport json", _OPEN + records


def _value(start: str, keys: Keys) -> str:
    return start + "".join(f"[{key!r}]" for key in keys)


def _optional(start: str, keys: Keys) -> str:
    for key in keys[:-1]:
        start = f"({start}.get({key!r}) or {{}})"
    return f"{start}.get({keys[-1]!r})"


def _messages(guess: _Guess, row: str) -> Iterator[str]:
    """The lines that turn a row into messages."""
    sides = {side_of(keys[-1]): keys for keys in reversed(guess.texts)}
    calls = list(dict.fromkeys(keys for each in guess.rows for keys, _ in call_keys(each)))
    made = f', "tool_calls": {_optional(row, calls[0])}' if calls else ""
    if sides.keys() >= {"user", "assistant"}:
        speakers = [('"user"', sides["user"], ""), ('"assistant"', sides["assistant"], made)]
    else:
        role = _value(row, guess.role) if guess.role else '"user or assistant?"'
        speakers = [(role, guess.texts[0] if guess.texts else ("the key of the text?",), made)]
    for role, text, more in speakers:
        yield f'messages.append({{"role": {role}, "content": {_optional(row, text)}{more}}})'
    used = [text for _, text, _ in speakers]
    if unread := [keys for keys in (*guess.texts, *calls[1:]) if keys not in used]:
        yield f"# Not read yet: {', '.join(_value(row, keys) for keys in unread[:10])}"
    if not calls and any(map(is_call_row, guess.rows)):
        yield 'raise NotImplementedError("Some rows are tool calls: give them under tool_calls")'


def _reader(guess: _Guess, file: FileValues, wrapper: Keys) -> str:
    imports, loading = _loading(file, wrapper)
    is_one_chat = guess.role and not guess.messages
    unnamed = "path.name" if is_one_chat else 'f"{path.name}:{number}"'
    lines = [
        "found = {}",
        "for record in records:"
        if guess.chat or is_one_chat
        else "for number, record in enumerate(records):",
        f"    name = {_value('record', guess.chat) if guess.chat else unnamed}",
        '    chat = found.setdefault(name, {"id": name, "messages": []})',
        '    messages = chat["messages"]',
    ]
    if guess.messages:
        lines.append(f"    for item in {_value('record', guess.messages)}:")
        lines += [f"        {line}" for line in _messages(guess, "item")]
        beside = (keys for record in guess.records for keys, _ in call_keys(record) if keys != guess.messages)
        if calls := next(beside, None):
            lines.append(
                f'    chat["tool_calls"] = {_optional("record", calls)}  # Move each to its message.'
            )
    else:
        lines += [f"    {line}" for line in _messages(guess, "record")]
        if guess.time:
            lines.insert(0, f"records.sort(key=lambda record: str({_optional('record', guess.time)} or ''))")
    body = textwrap.indent("\n".join([loading, *lines, "yield from found.values()"]), "    ")
    return f"{imports}\n\n\ndef chats(path):\n{body}"
