"""The tools that a candidate is offered: from the log, from a file, or inferred from the log's calls."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.model import Chat
from driftbench_assets.experiments.erosion.sources.logs.definitions import read_definitions
from driftbench_assets.experiments.erosion.sources.logs.tools import parsed
from driftbench_assets.hashing import digest
from driftbench_assets.inputs.text import parse_json_values, read_text
from driftbench_assets.llm.types import Json
from driftbench_assets.study.loading import repeated

_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
_DEEPEST = 5
_SHAPE = 'A tool looks like {"name": "...", "description": "...", "parameters": {"type": "object", ...}}.'


class Offer(NamedTuple):
    source: str
    """`log`, `file` or `inferred`."""
    tools: tuple[Json, ...]
    identity: str


NO_TOOLS = Offer("log", (), digest([]))


def _offer(source: str, definitions: object, where: str) -> Offer:
    try:
        tools = read_definitions(definitions)
    except ValueError as error:
        raise InputError(f"{where}: {error}, so it cannot be offered in a replay. {_SHAPE}") from None
    if twice := repeated(tool["name"] for tool in tools):
        raise InputError(f"{where}: the tool {twice[0]!r} is defined twice. Keep one.")
    return Offer(source, tuple(tools), digest(tools))


def _schema_of(values: Sequence[Any], depth: int = 0) -> Json:
    """Names and types alone, and sorted, so that further calls of the same form change nothing."""
    kinds = {_TYPES[type(value)] for value in values if value is not None}
    if len(kinds) != 1 or depth > _DEEPEST:
        return {}
    if (kind := kinds.pop()) == "array":
        return {"type": kind, "items": _schema_of([item for v in values for item in v or ()], depth + 1)}
    if kind != "object":
        return {"type": kind}
    objects = [value for value in values if value]
    keys = sorted({key for value in objects for key in value})
    return {"type": kind, "properties": {k: _schema_of([v.get(k) for v in objects], depth + 1) for k in keys}}


def inferred(chats: Sequence[Chat]) -> list[Json]:
    """From the whole log, since a chat's own calls would tell the candidate which tools it needs."""
    arguments: dict[str, list[Json]] = {}
    for call in (call for chat in chats for turn in chat.turns for call in turn.tool_calls if call.tool):
        given = parsed(call.arguments)
        arguments.setdefault(call.tool, []).append(given if isinstance(given, dict) else {})
    return [{"name": name, "parameters": _schema_of(arguments[name])} for name in sorted(arguments)]


class Offers:
    def __init__(self, log: str, chats: Sequence[Chat], file: Path | None) -> None:
        self._log, self._chats, self._from_log = log, chats, dict[str, Offer]()
        self._log_has_some = any(chat.tools for chat in chats)
        values = [value for _, value in parse_json_values(read_text(file), file)] if file else None
        self._from_file = _offer("file", values, str(file)) if file else None

    @cached_property
    def _inferred(self) -> Offer:
        return _offer("inferred", inferred(self._chats), self._log)

    def to(self, chat: Chat) -> Offer:
        if chat.tools:
            if chat.tools not in self._from_log:
                where = f"The chat {chat.id!r} of `{self._log}`"
                self._from_log[chat.tools] = _offer("log", json.loads(chat.tools), where)
            return self._from_log[chat.tools]
        if self._from_file:
            return self._from_file
        had_none = self._log_has_some and not any(turn.tool_calls for turn in chat.turns)
        return NO_TOOLS if had_none else self._inferred
