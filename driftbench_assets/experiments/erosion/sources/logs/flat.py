"""Flat logs, which have one message on each row: which rows form a chat, and in what order."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import cast

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.fields import (
    as_number,
    as_seconds,
    chat_names,
    has_day_and_month,
    kind_of,
    shared_values,
)
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedChat, LoggedMessage, Notes
from driftbench_assets.experiments.erosion.sources.logs.messages import (
    CONTENT_KEYS,
    SPEAKER_KEYS,
    with_instructions_once,
)

# These come before other spellings, since the ids that they give are hashed in locks.
_FIRST_KEYS = ("chat_id", "conversation_id", "session_id")
_NEVER_A_CHAT = (*SPEAKER_KEYS, *CONTENT_KEYS, "model", "type")
_REMEDY = (
    'Name the key of the chats in the study, as in fields = { chat = "ticket" }, or give each row its '
    'chat\'s name under "chat_id", the same on every row if the file is one chat.'
)


def flat_chats(
    rows: list[LoggedMessage], path: Path, own: LogFields, notes: Notes, default_key: str = ""
) -> Iterator[LoggedChat]:
    spoken = (*SPEAKER_KEYS, *CONTENT_KEYS, "parts", "name", "tool_call_id", (own.text or "").lower())
    for number, (key, chat) in enumerate(_group_rows(rows, path, notes), 1):
        name = key.strip() if key else default_key or f"chat-{number}"
        ordered = _ordered_rows(chat, name, bool(key), f"{path}, chat {name!r}", notes)
        fields = shared_values([row.fields for row in chat], spoken)
        yield LoggedChat(name, key or default_key or None, with_instructions_once(ordered), fields)


def _group_rows(rows: list[LoggedMessage], path: Path, notes: Notes) -> list[tuple[str, list[LoggedMessage]]]:
    """Each chat's name, which is empty where its rows have none, and its rows."""
    chats = _grouped(rows, chat_name)
    if unnamed := chats.get(""):
        _check_one_chat(unnamed, path, notes, f"chat-{list(chats).index('') + 1}", alone=len(chats) == 1)
    return [part for name, chat in chats.items() for part in _chats_of_session(name, chat, notes)]


def chat_name(row: LoggedMessage) -> str:
    first = next((str(row.fields[key]) for key in _FIRST_KEYS if row.fields.get(key) is not None), None)
    return first or next(filter(None, chat_names(row.fields).values()), "")


def _grouped(
    rows: list[LoggedMessage], name: Callable[[LoggedMessage], str]
) -> dict[str, list[LoggedMessage]]:
    groups = defaultdict(list)
    for row in rows:
        groups[name(row)].append(row)
    return groups


def _split_by(rows: list[LoggedMessage], key: str) -> dict[str, list[LoggedMessage]]:
    return _grouped(rows, lambda row: str(row.fields.get(key)))


def _reply_count(rows: list[LoggedMessage]) -> int:
    """How many replies the rows could pair with a user message."""
    roles = [row.role for row in rows if row.text]
    return min(roles.count("user"), roles.count("assistant"))


def _chats_of_session(
    name: str, rows: list[LoggedMessage], notes: Notes
) -> list[tuple[str, list[LoggedMessage]]]:
    """Rows that share a `session_id` are several chats where a key such as `thread_id` divides them."""
    if "session_id" in rows[0].fields and not rows[0].fields.keys() & _FIRST_KEYS[:2]:
        for key in chat_names(rows[0].fields):
            parts = _split_by(rows, key)
            # Logging libraries write the process's thread under `thread`.
            if kind_of(key) == "chat" and key != "thread" and len(parts) > 1 and _mostly_chats(parts):
                notes.add(f"Sessions read as several chats, by {key!r}", name)
                return list(parts.items())
    return [(name, rows)]


def _mostly_chats(parts: dict[str, list[LoggedMessage]]) -> bool:
    return 2 * sum(len(part) for part in parts.values() if _reply_count(part)) > sum(map(len, parts.values()))


def _check_one_chat(rows: list[LoggedMessage], path: Path, notes: Notes, name: str, alone: bool) -> None:
    """Refuse rows without a chat's name that some other key divides into whole chats."""
    spoken = [row for row in rows if row.role in ("user", "assistant")]
    for key in dict.fromkeys(key for row in spoken for key in row.fields):
        if key in _NEVER_A_CHAT or kind_of(key) in ("time", "position"):
            continue
        parts = _split_by([row for row in spoken if isinstance(row.fields.get(key), str | int)], key)
        if len(parts) < 2 or not _mostly_chats(parts):
            continue
        if any(_reply_count(part) > 1 for part in parts.values()):
            raise InputError(
                f"{path}: the key {key!r} divides the rows into {len(parts):,} groups that look like "
                f"separate chats. {_REMEDY.replace('ticket', key)}"
            )
        notes.add(f"Rows read as one chat, though {key!r} differs between exchanges", name, len(rows))
        return
    if spoken and (not alone or sum(row.role == "system" for row in rows) > 1):
        notes.add('Rows read as one chat, since they have no "chat_id"', name, len(rows))


SortKeys = list[float | None]
_SPEAKERS = ("user", "assistant")
SMALLEST_UNIX_TIME = 1e8
_DAY_SECONDS = 86_400
_FEWEST_ROWS_TO_TRUST_IDS = 6  # fewer random ids often fall throughout


def ordered_list(messages: list[LoggedMessage], name: str, notes: Notes) -> list[LoggedMessage]:
    """A chat's own list of messages is in order, unless its times fall throughout."""
    column = next(_columns(messages, "time", day_first=False), None)
    if column is None or _direction(column) >= 0 or _direction(_first_time(messages, day_first=True)) > 0:
        return messages
    return _ordered_rows(messages, name, True, f"Chat {name!r}", notes)


def _ordered_rows(
    rows: list[LoggedMessage], name: str, named: bool, where: str, notes: Notes
) -> list[LoggedMessage]:
    """The rows of one chat of a flat log, which may be in any order."""
    positions = list(_columns(rows, "position"))
    usable = [column for column in positions if not _starts_again(rows, column)]
    if positions and not usable and not named:
        raise InputError(f"{where}: the rows' numbers start again, as if a new chat began. {_REMEDY}")
    # Ids may be random, so they count only where they rise or fall throughout.
    position = next(iter(usable), None) or next(filter(_direction, _columns(rows, "id")), None)
    is_numbered = bool(usable) or len(rows) >= _FEWEST_ROWS_TO_TRUST_IDS
    two_readings = any(has_day_and_month(value) for row in rows for value in _time_values(row))
    readings = [_first_time(rows, day_first=False)]
    if two_readings:
        readings.append(_first_time(rows, day_first=True))
    fullest = max(map(_known, readings))
    orders = [_order(rows, time, position) for time in readings if _known(time) == fullest]
    if orders[0] != orders[-1]:
        raise InputError(
            f"{where}: the order of the rows depends on whether a date such as 01/02 has the day or the "
            "month first. Write the times in ISO 8601, as in 2026-02-01T09:30:00."
        )
    if orders[0] is None:
        _check_file_order(rows, name, where, notes)
        return rows
    in_file = list(range(len(rows)))
    if orders[0] == in_file:
        return rows
    is_certain = any(map(_holds_moments, readings)) or (is_numbered and _numbers_messages(rows, position))
    if not is_certain and _exchanges(_speakers(rows, orders[0])) <= _exchanges(_speakers(rows, in_file)):
        notes.add("Chats read in file order, though a number or date on their rows suggests another", name)
        return rows
    notes.add("Chats put oldest first by their times or numbers", name)
    return [rows[index] for index in orders[0]]


def _holds_moments(time: SortKeys) -> bool:
    """False for what may be a duration, a zero in place of a time, or the date of a booking."""
    known = [value for value in time if value is not None]
    return any(value % _DAY_SECONDS for value in known) and min(known) > SMALLEST_UNIX_TIME


def _numbers_messages(rows: list[LoggedMessage], position: SortKeys | None) -> bool:
    """Whether the column numbers every message or every turn, unlike an order number or an agent's step."""
    if position is None:
        return False
    spoken = [index for index in range(len(rows)) if _speakers(rows, [index])]
    values = [value for index in spoken if (value := position[index]) is not None]
    if not values or len(values) < len(spoken):
        return False
    asked = [position[index] for index in spoken if rows[index].role == "user"]
    counts_turns = len(set(asked)) == len(asked) and max(values) - min(values) < len(rows)
    return counts_turns or len(set(values)) == len(values)


def _time_values(row: LoggedMessage) -> list[object]:
    return [value for key, value in row.fields.items() if kind_of(key) == "time"]


def _known(column: SortKeys) -> int:
    return len(column) - column.count(None)


def _columns(rows: list[LoggedMessage], kind: str, day_first: bool = False) -> Iterator[SortKeys]:
    """The values of each key of this kind that varies within the chat."""
    keys = dict.fromkeys(chain.from_iterable([row.fields for row in rows]))
    for key in (key for key in keys if kind_of(key) == kind):
        values = (row.fields.get(key) for row in rows)
        column = [as_seconds(v, day_first) if kind == "time" else as_number(v) for v in values]
        distinct = {value for value in column if value is not None}
        # A small number under `time` may be how long the reply took.
        if len(distinct) > 1 and (key != "time" or max(distinct) > SMALLEST_UNIX_TIME or _direction(column)):
            yield column


def _first_time(rows: list[LoggedMessage], day_first: bool) -> SortKeys:
    """The finest of the chat's times, so that `timestamp` is preferred to `date`."""
    return max(_columns(rows, "time", day_first), key=lambda column: len(set(column)), default=[])


def _direction(column: Sequence[float | None]) -> int:
    """1 where the known values never fall, -1 where they never rise, and otherwise 0."""
    known = [value for value in column if value is not None]
    return 1 if known == sorted(known) else -1 if known == sorted(known, reverse=True) else 0


def _starts_again(rows: list[LoggedMessage], column: SortKeys) -> bool:
    asked = [value for row, value in zip(rows, column, strict=True) if row.role == "user" and row.text]
    return 1 < len(set(asked)) < len(asked) and not _direction(asked)


def _order(rows: list[LoggedMessage], time: SortKeys, position: SortKeys | None) -> list[int] | None:
    """The rows' indices, oldest first, or None where the times and positions do not tell."""
    in_file = list(range(len(rows)))
    columns = [column for column in (time, position) if column]
    full = [cast(list[float], column) for column in columns if None not in column]
    if columns and None in columns[0] and (direction := _direction(columns[0])):
        return in_file[::direction]
    if not full:
        return _with_undated_first(rows, columns[0]) if columns else None
    first, last = full[0], full[-1]
    if all(a < b for a, b in pairwise(first)):
        return in_file
    # The user's clock and the assistant's may differ, so each speaker's own order is all that must hold.
    steps = [pair for values in _by_speaker(rows, in_file, first) for pair in pairwise(values)]
    start = in_file[::-1] if sum((a > b) - (a < b) for a, b in steps) > 0 else in_file
    by_first = sorted(start, key=first.__getitem__)
    candidates = [
        sorted(start, key=lambda index: (first[index], last[index])),
        _with_ties_alternating(rows, by_first, first),
        sorted(start, key=last.__getitem__),
        start,
    ]
    possible = [o for o in candidates if all(v == sorted(v) for v in _by_speaker(rows, o, first))]
    return max(possible, key=lambda order: _exchanges(_speakers(rows, order)))


def _with_undated_first(rows: list[LoggedMessage], column: SortKeys) -> list[int] | None:
    """System and tool messages often have no time, and the others can be sorted without them."""
    dated = [index for index, value in enumerate(column) if value is not None]
    undated = [index for index, value in enumerate(column) if value is None]
    if _speakers(rows, undated):
        return None
    order = _order([rows[index] for index in dated], [column[index] for index in dated], None)
    return order and undated + [dated[index] for index in order]


def _by_speaker(rows: list[LoggedMessage], order: list[int], values: list[float]) -> list[list[float]]:
    return [[values[index] for index in order if rows[index].role == role] for role in _SPEAKERS]


def _speakers(rows: list[LoggedMessage], order: Sequence[int]) -> list[str]:
    return [rows[index].role for index in order if rows[index].text and rows[index].role in _SPEAKERS]


def _exchanges(speakers: list[str]) -> int:
    return sum(pair == _SPEAKERS for pair in pairwise(speakers))


def _with_ties_alternating(rows: list[LoggedMessage], order: list[int], values: list[float]) -> list[int]:
    """Rows of one time come in either direction; take the one in which the speakers take turns."""
    result: list[int] = []
    previous = "assistant"
    for _, group in groupby(order, values.__getitem__):
        tied = list(group)
        speakers = _speakers(rows, tied)
        if speakers and speakers[0] == previous != speakers[-1]:
            tied, speakers = tied[::-1], speakers[::-1]
        result += sorted(tied, key=lambda index: rows[index].role != "system")
        previous = speakers[-1] if speakers else previous
    return result


def _check_file_order(rows: list[LoggedMessage], name: str, where: str, notes: Notes) -> None:
    speakers = _speakers(rows, range(len(rows)))
    if speakers[:1] == ["assistant"] and speakers[-1] == "user":
        if rows[-1].role == "system" != rows[0].role:
            raise InputError(
                f"{where}: the rows run from a reply back to the system message, so they seem to be newest "
                'first. Put them oldest first, or give each an ISO 8601 time under "created_at".'
            )
        notes.add(
            "Chats read in file order that may be newest first, since they start with a reply, end with the "
            'user and have no usable "created_at"',
            name,
        )
    elif any(
        value is not None and as_seconds(value, False) is None and as_seconds(value, True) is None
        for row in rows
        for value in _time_values(row)
    ) or any(_columns(rows, "time")):
        notes.add("Chats read in file order, since some of their times are missing or unreadable", name)
