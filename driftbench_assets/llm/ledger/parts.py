"""Stores a long request as a tree of parts, so that what requests share, such as a chat so far, is kept once.

A part is a stretch of the request's JSON, or a list of parts, and its id is its hash. Cuts depend on the text
near them, not on its position, so the sharing holds inside a judge's prompt and after a trimmed history too.
Parts are never changed or removed. Reading does not depend on where the cuts are.
"""

import json
from collections.abc import Iterator, Sequence
from zlib import crc32

import sqlalchemy as sa

from driftbench_assets.errors import InputError
from driftbench_assets.hashing import text_digest
from driftbench_assets.llm.ledger.schema import PARTS
from driftbench_assets.llm.types import Json

_LONGEST_WHOLE = 4096
_USUAL_TEXT, _LONGEST_TEXT = 512, 2048
_USUAL_LIST, _LONGEST_LIST = 4, 16
_LOOKUP_SIZE = 500
_IS_WANTED = PARTS.c.part_id.in_(sa.bindparam("ids", expanding=True))
_KNOWN, _READ, _ADD = (
    sa.select(PARTS.c.part_id).where(_IS_WANTED),
    PARTS.select().where(_IS_WANTED),
    PARTS.insert(),
)

_Part = str | list[str]


def store(connection: sa.Connection, rows: Sequence[Json]) -> list[Json]:
    """Inside `Ledger.writing`. Returns the rows, with each long `request` as the JSON list of its parts."""
    parts: dict[str, _Part] = {}
    wanted: set[str] = set()
    shortened = []
    for row in rows:
        if len(row["request"]) > _LONGEST_WHOLE:
            wanted.update(ids := _split(row["request"], parts))
            shortened.append(row | {"request": json.dumps(ids)})
        else:
            shortened.append(row)
    new: dict[str, Json] = {}
    while wanted:  # A stored list has all its parts, so only new lists are looked into.
        missing = wanted - {row.part_id for row in _select(connection, _KNOWN, wanted)}
        below: set[str] = set()
        for part_id in missing:
            if isinstance(part := parts[part_id], str):
                new[part_id] = {"part_id": part_id, "text": part, "parts": None}
            else:
                new[part_id] = {"part_id": part_id, "text": None, "parts": json.dumps(part)}
                below.update(part)
        wanted = below - new.keys()
    if new:
        connection.execute(_ADD, list(new.values()))
    return shortened


class RequestReader:
    """Gives stored requests back exactly, and fetches each part once."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._parts: dict[str, _Part] = {}

    def whole(self, stored: str) -> str:
        if not stored.startswith("["):
            return stored
        wanted = set(ids := json.loads(stored))
        while wanted := {each for each in wanted if each not in self._parts}:
            rows = _select(self._connection, _READ, wanted)
            found = {row.part_id: row.text or json.loads(row.parts) for row in rows}
            if len(found) < len(wanted):
                raise InputError("The ledger is damaged: it lacks part of a request. Restore it from a copy.")
            self._parts |= found
            wanted = {each for part in found.values() if isinstance(part, list) for each in part}
        return self._joined(ids)

    def _joined(self, part: _Part) -> str:
        return part if isinstance(part, str) else "".join(self._joined(self._parts[each]) for each in part)


def _select(connection: sa.Connection, query: sa.Executable, ids: set[str]) -> Iterator[sa.Row[str]]:
    listed = list(ids)
    for start in range(0, len(listed), _LOOKUP_SIZE):
        yield from connection.execute(query, {"ids": listed[start : start + _LOOKUP_SIZE]}).all()


def _split(request: str, parts: dict[str, _Part]) -> list[str]:
    """Adds the request's parts to `parts`, and returns the ids at the top of its tree."""

    def add(part: _Part) -> str:
        # The request's JSON holds no raw line break, so no text hashes as a list does.
        part_id = text_digest(part if isinstance(part, str) else "\n" + "".join(part))[:32]
        parts[part_id] = part
        return part_id

    ids = list(map(add, _texts(request)))
    while len(ids) > 2 * _USUAL_LIST:
        ids = list(map(add, _lists(ids)))
    return ids


def _texts(request: str) -> Iterator[str]:
    """Cuts only where an object or a line of text ends."""
    text = ""
    for piece in request.replace("}", "}\n").replace("\\n", "\\n\n").split("\n"):
        if text and len(text) + len(piece) > _LONGEST_TEXT:
            yield text
            text = ""
        text += piece
        if crc32(piece.encode()) % _USUAL_TEXT < len(piece):
            yield text
            text = ""
    if text:
        yield text


def _lists(ids: list[str]) -> Iterator[list[str]]:
    group: list[str] = []
    for part_id in ids:
        group.append(part_id)
        if len(group) == _LONGEST_LIST or (len(group) > 1 and int(part_id[0], 16) % _USUAL_LIST == 0):
            yield group
            group = []
    if group:
        yield group
