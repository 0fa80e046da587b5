"""A log that the user's own function reads."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.logs.beside import with_unread_calls
from driftbench_assets.experiments.erosion.sources.logs.fields import as_seconds, as_text, plain_values
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedChat
from driftbench_assets.experiments.erosion.sources.logs.messages import SHAPE, UnknownKeysError, read_messages
from driftbench_assets.experiments.erosion.sources.logs.tools import definitions_in
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.text import clean_value, read_text
from driftbench_assets.inputs.user_code import describe_error, load_object, split_source


class OwnReader:
    def __init__(self, source: Path) -> None:
        function, modules = load_object(source)
        if not callable(function):
            raise InputError(f"{source}, the log's reader, must be a function that takes a file's path.")
        self._source, self._function = source, function
        self.identity = [source.name, read_text(split_source(source)[0]), modules.hashes()]

    def chats(self, path: Path, prefix: str) -> Iterator[LoggedChat]:
        """`prefix` starts the name of a chat that has no id."""
        with suppress(limits.CutFileError):
            if not next(limits.read_chunks(path, limits.MAX_LOG_BYTES), None):
                return
        for number, value in enumerate(self._yielded(path), 1):
            where = f"{self._source}, chat {number} of {path}"
            yield _chat(_as_json(value, where), f"{prefix}chat-{number}", where)

    def _yielded(self, path: Path) -> Iterator[object]:
        try:
            found = self._function(path)
            if isinstance(found, Iterable) and not isinstance(found, dict | str):
                yield from found
                return
        except (Exception, SystemExit) as error:
            cause = describe_error(error, split_source(self._source)[0])
            raise InputError(f"The reader failed on {path}. {cause}") from None
        raise InputError(
            f"{self._source} returned a {type(found).__name__}. It must be a plain function that yields a "
            "dict for each chat."
        )


def _as_json(value: object, where: str) -> dict[str, Any]:
    """A copy, with text as clean as a file's."""
    if not isinstance(value, dict):
        raise InputError(f"{where}: the reader gave a {type(value).__name__}, not a dict. {SHAPE}")
    try:
        return dict(clean_value(json.loads(json.dumps(value, default=_as_text))))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{where}: a chat must hold only what JSON can, and times: {error}.") from None


def _as_text(value: object) -> str:
    if isinstance(value, date | Decimal | UUID | Path):
        return str(value)
    raise TypeError(f"it has a {type(value).__name__}")


def _chat(fields: dict[str, Any], default_name: str, where: str) -> LoggedChat:
    items = fields.pop("messages", None)
    if not isinstance(items, list):
        raise InputError(f'{where}: there is no list under "messages". {SHAPE}')
    if isinstance(fields.get("id"), list | dict):
        raise InputError(f'{where}: "id" must be a text or a number.')
    time = as_seconds(fields.get("time"), day_first=False)
    if time is None and fields.get("time"):
        raise InputError(f'{where}: "time" must be a datetime, ISO 8601 text or Unix time.')
    messages = []
    for index, item in enumerate(items, 1):
        at = f"{where}, message {index}"
        try:
            messages += read_messages(item, at)
        except UnknownKeysError as error:
            raise InputError(f"{at}: {error}. {SHAPE}") from None
    key = as_text(fields.get("id")).strip() or None
    messages = with_unread_calls(messages, fields)
    return LoggedChat(key or default_name, key, messages, plain_values(fields), definitions_in(fields), time)
