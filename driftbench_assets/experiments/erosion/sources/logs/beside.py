"""What a record has beside its list of messages: the response to them, or calls that are not in the list."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.logs.fields import (
    as_number,
    bare_key,
    leaves,
    lower_keys,
    objects,
    parsed,
    value_at,
)
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedMessage, lost_message
from driftbench_assets.experiments.erosion.sources.logs.losses import tool_called
from driftbench_assets.experiments.erosion.sources.logs.messages import read_payload
from driftbench_assets.experiments.erosion.sources.logs.tools import read_calls
from driftbench_assets.masking import head

_CANDIDATES = ("choices", "candidates")
_RESPONSES = ("response", "response_obj", *_CANDIDATES, "completion", "output", "reply", "answer")
_SIGNS_OF_A_MODEL = (*_CANDIDATES, "role", "object", "stopReason")
_NOT_A_REPLY = re.compile(r"\s*(\[\s*)?(\{\s*[\"']|\w+\(\w+=|data: *\{)")  # Cut JSON, a repr or a stream.


def response_in(fields: dict[str, Any], asked: list[LoggedMessage], where: str) -> list[LoggedMessage]:
    """The messages that a response adds to its request. A request that failed has none."""
    key = next((key for key in _RESPONSES if fields.get(key)), None)
    if key is None:
        return []
    value = {key: fields[key]} if key in _CANDIDATES else parsed(parsed(fields[key], '"'))
    has_failed = _has_failed(fields) or _has_failed(lower_keys(value))
    value = value_at(value, "body") or value_at(value, "outputBodyJson") or value
    spoken = [one for one in asked if one.role not in ("system", "lost")]
    is_due = bool(spoken) and spoken[-1].role != "assistant" and not has_failed
    # Where no reply is due, any other value under such a key is a label, a copy or an error.
    if not (is_due or any(one.get(sign) for one in objects(value) for sign in _SIGNS_OF_A_MODEL)):
        return []
    if answered := _read(value, where):
        return _new(answered, spoken)
    return [] if has_failed else [lost_message("any", f"a response under {key!r} that cannot be read")]


def _has_failed(fields: dict[str, Any]) -> bool:
    status = fields.get("status_code") or fields.get("status")
    has_error = any(value_at(fields, key) for key in ("error", "error_str", "promptFeedback.blockReason"))
    return has_error or status in ("failure", "failed", "error") or (as_number(status) or 0) >= 400


def _read(value: object, where: str) -> list[LoggedMessage]:
    is_stream = sum(bool(one.keys() & _CANDIDATES) for one in objects(value)) > 1
    if not (is_stream or (isinstance(value, str) and _NOT_A_REPLY.match(value))):
        with suppress(InputError):
            return [one for one in read_payload(value, "assistant", where) if one.role != "system"]
    return []


def _new(answered: list[LoggedMessage], spoken: list[LoggedMessage]) -> list[LoggedMessage]:
    """A response may repeat its request, and a list may already hold its response."""
    theirs, ours = (
        [(one.role, one.text, one.calls, one.results) for one in side] for side in (answered, spoken)
    )
    if theirs[: len(ours)] == ours:
        return answered[len(ours) :]
    since = max((index for index, one in enumerate(spoken) if one.role == "user" and one.text), default=0)
    return [one for one, said in zip(answered, theirs, strict=True) if one.lost or said not in ours[since:]]


_CALLS = re.compile(
    r"(tool|function)s?(calls?|uses?|used|called|invocations?|executions?|runs?)|(used|called)tools"
    r"|intermediatesteps"
)
_STEPS = re.compile(r"(agent)?(steps|actions?|calls|invocations)")
_EXPECTED = re.compile(r"expected|reference|gold|groundtruth|target")  # What a test says should be called.


def call_keys(record: object, depth: int = 4) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The values that look like tool calls, by their key or their shape, each after the keys to it."""
    for key, given in record.items() if isinstance(record, dict) else ():
        value, name = parsed(given), bare_key(key)
        if not value or not isinstance(value, list | dict) or _EXPECTED.search(name):
            continue
        is_setting = name == "functioncall" and isinstance(value, dict) and value.keys() == {"name"}
        is_named = _CALLS.fullmatch(name) or (_STEPS.fullmatch(name) and objects(value))
        if (is_named and not is_setting) or any(map(tool_called, objects(value))):
            yield (key,), value
        elif depth > 1:
            yield from (((key, *keys), inner) for keys, inner in call_keys(value, depth - 1))


def is_call_row(row: dict[str, Any]) -> bool:
    """Whether the row itself is a call: it names a tool, or its kind says so."""
    for path, value in leaves(row):
        key = bare_key(path.rpartition(".")[2])
        if isinstance(value, str) and value:
            is_kind = key.endswith(("type", "kind", "event")) and _CALLS.fullmatch(bare_key(value))
            if is_kind or key in ("tool", "toolname", "functionname") or _CALLS.fullmatch(key):
                return bare_key(value) not in ("none", "no", "false", "0", "[]", "{}", "null")
    return False


def with_unread_calls(messages: list[LoggedMessage], rest: dict[str, Any]) -> list[LoggedMessage]:
    """Marks each reply, since nothing says to which of them the calls in the record's other keys belong."""
    read = Counter(call.tool for message in messages for call in message.calls)
    for keys, value in call_keys({key: item for key, item in rest.items() if key not in _RESPONSES}):
        if Counter(call.tool or call.arguments for call in read_calls(value, [])) - read:
            mark = lost_message("call", unread_key(keys))
            marked = [each for one in messages for each in ([mark, one] if _is_reply(one) else [one])]
            return marked if len(marked) > len(messages) else [*messages, mark]
    return messages


def unread_key(keys: tuple[str, ...]) -> str:
    return f"the key {head('.'.join(keys), 60)!r}, which looks like tool calls and is not read"


def _is_reply(message: LoggedMessage) -> bool:
    return message.role == "assistant" and bool(message.text)
