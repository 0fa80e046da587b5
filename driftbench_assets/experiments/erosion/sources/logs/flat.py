"""Flat logs, which have one message on each row: which rows belong to which chat."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.logs.keys import chat_names, kind_of
from driftbench_assets.experiments.erosion.sources.logs.messages import CONTENT_KEYS, SPEAKER_KEYS, Entry
from driftbench_assets.experiments.erosion.sources.logs.notes import Notes

# These come before other spellings, since the ids that they give are hashed in locks.
_FIRST_KEYS = ("chat_id", "conversation_id", "session_id")
_NEVER_A_CHAT = (*SPEAKER_KEYS, *CONTENT_KEYS, "model", "type")
REMEDY = (
    'Name the key of the chats in the study, as in fields = { chat = "ticket" }, or give each row its '
    'chat\'s name under "chat_id", the same on every row if the file is one chat.'
)


def group_rows(rows: list[Entry], path: Path, notes: Notes) -> list[tuple[str, list[Entry]]]:
    """Each chat's name, which is empty where its rows have none, and its rows."""
    chats = _grouped(rows, _chat_name)
    if unnamed := chats.get(""):
        _check_one_chat(unnamed, path, notes, f"chat-{list(chats).index('') + 1}", alone=len(chats) == 1)
    return [part for name, chat in chats.items() for part in _chats_of_session(name, chat, notes)]


def _chat_name(row: Entry) -> str:
    first = next((str(row.fields[key]) for key in _FIRST_KEYS if row.fields.get(key) is not None), None)
    return first or next(filter(None, chat_names(row.fields).values()), "")


def _grouped(rows: list[Entry], name: Callable[[Entry], str]) -> dict[str, list[Entry]]:
    groups = defaultdict(list)
    for row in rows:
        groups[name(row)].append(row)
    return groups


def _split_by(rows: list[Entry], key: str) -> dict[str, list[Entry]]:
    return _grouped(rows, lambda row: str(row.fields.get(key)))


def _replies(rows: list[Entry]) -> int:
    """How many replies the rows could pair with a user message."""
    roles = [row.role for row in rows if row.text]
    return min(roles.count("user"), roles.count("assistant"))


def _chats_of_session(name: str, rows: list[Entry], notes: Notes) -> list[tuple[str, list[Entry]]]:
    """Rows that share a `session_id` are several chats where a key such as `thread_id` divides them."""
    if "session_id" in rows[0].fields and not rows[0].fields.keys() & _FIRST_KEYS[:2]:
        for key in chat_names(rows[0].fields):
            parts = _split_by(rows, key)
            # Logging libraries write the process's thread under `thread`.
            if kind_of(key) == "chat" and key != "thread" and len(parts) > 1 and _mostly_chats(parts):
                notes.add(f"Sessions read as several chats, by {key!r}", name)
                return list(parts.items())
    return [(name, rows)]


def _mostly_chats(parts: dict[str, list[Entry]]) -> bool:
    return 2 * sum(len(part) for part in parts.values() if _replies(part)) > sum(map(len, parts.values()))


def _check_one_chat(rows: list[Entry], path: Path, notes: Notes, name: str, alone: bool) -> None:
    """Refuse rows without a chat's name that some other key divides into whole chats."""
    spoken = [row for row in rows if row.role in ("user", "assistant")]
    for key in dict.fromkeys(key for row in spoken for key in row.fields):
        if key in _NEVER_A_CHAT or kind_of(key) in ("time", "position"):
            continue
        parts = _split_by([row for row in spoken if isinstance(row.fields.get(key), str | int)], key)
        if len(parts) < 2 or not _mostly_chats(parts):
            continue
        if any(_replies(part) > 1 for part in parts.values()):
            raise InputError(
                f"{path}: the key {key!r} divides the rows into {len(parts):,} groups that look like "
                f"separate chats. {REMEDY.replace('ticket', key)}"
            )
        notes.add(f"Rows read as one chat, though {key!r} differs between exchanges", name, len(rows))
        return
    if spoken and (not alone or sum(row.role == "system" for row in rows) > 1):
        notes.add('Rows read as one chat, since they have no "chat_id"', name, len(rows))
