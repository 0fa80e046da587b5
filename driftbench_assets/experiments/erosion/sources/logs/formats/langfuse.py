"""Langfuse's traces and observations, and any other record of one request's `input` and `output`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.exchanges import (
    Exchange,
    in_order,
    threads,
    tool_messages,
)
from driftbench_assets.experiments.erosion.sources.logs.fields import (
    as_seconds,
    chat_key_of,
    kind_of,
    objects,
    parsed,
    plain_values,
    value_at,
)
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedMessage, Notes
from driftbench_assets.experiments.erosion.sources.logs.messages import read_payload
from driftbench_assets.experiments.erosion.sources.logs.tools import definitions_in

_NOT_FIELDS = ("input", "output", "request", "response", "instructions", "observations", "scores")


def matches(value: dict[str, Any]) -> bool:
    keys = value.keys()
    is_trace = "observations" in keys or isinstance(value.get("trace"), dict)
    return is_trace or keys >= {"input", "output"} or keys >= {"request", "response"}


def exchanges(values: Iterable[tuple[str, Any]], own: LogFields, notes: Notes) -> Iterator[Exchange]:
    traces: dict[str, tuple[str, dict[str, Any]]] = {}
    observations = defaultdict(list)
    for number, (where, value) in enumerate(values, 1):
        value = objects(value, {})[0]
        trace = objects(value.get("trace"), value)[0]
        parent = value.get("traceId") or value.get("trace_id")
        if parent and "type" in value:
            observations[str(parent)].append(value)
            traces.setdefault(str(parent), (where, {k: v for k, v in value.items() if k not in _NOT_FIELDS}))
            continue
        name = str(trace.get("id") or f"chat-{number}")
        name = f"{name} ({number})" if "input" in traces.get(name, ("", {}))[1] else name
        traces[name] = (where, trace)
        observations[name] += objects(value.get("observations") or trace.get("observations"))
    # The Responses API keeps the history itself, and a request names only the response before it.
    earlier = {name: trace.get("previous_response_id") for name, (_, trace) in traces.items()}
    continued = {str(name) for name in earlier.values() if name}
    for name, (where, trace) in traces.items():
        trace = trace | {"metadata": parsed(trace.get("metadata"))}
        named = chat_key_of(trace)
        chain = _first_of(name, earlier) if earlier[name] or name in continued else None
        chat = value_at(trace, own.chat) if own.chat else named or chain
        whole = _exchange(trace, Exchange(chat, name, None, [], [], plain_values(trace, _NOT_FIELDS)), where)
        if own.time:
            whole = replace(whole, time=as_seconds(value_at(trace, own.time), False))
        yield from _of_trace(whole, observations[name], where, notes)


def _first_of(name: str, earlier: dict[str, Any]) -> str:
    for _ in earlier:
        if not earlier.get(name):
            break
        name = str(earlier[name])
    return name


def _exchange(record: dict[str, Any], trace: Exchange, where: str) -> Exchange:
    keys = [
        "timestamp",
        "startTime",
        "start_time",
        *(key for key in record if kind_of(key.lower()) == "time"),
    ]
    time = next(filter(None, (as_seconds(record.get(key), False) for key in keys)), trace.time)
    system = read_payload(record.get("instructions"), "system", where)
    asked = read_payload(record.get("input", record.get("request")), "user", where)
    answered = read_payload(record.get("output", record.get("response")), "assistant", where)
    users = [index for index, message in enumerate(answered) if message.role == "user" and message.text]
    if users:  # A graph returns its whole state, the history included.
        asked, answered = answered[: users[-1] + 1], answered[users[-1] + 1 :]
    system += [message for message in answered if message.role == "system"]
    answered = [message for message in answered if message.role != "system"]
    tools = definitions_in(record.get("input", record.get("request")), record) or trace.tools
    return replace(trace, time=time, asked=system + asked, answered=answered, tools=tools)


def _of_trace(
    whole: Exchange, observations: list[dict[str, Any]], where: str, notes: Notes
) -> list[Exchange]:
    """The model calls that led to the trace's output, since they hold the tool calls; else the trace."""
    observations = sorted(observations, key=lambda one: str(one.get("startTime") or one.get("start_time")))
    calls = [_exchange(one, whole, where) for one in observations if one.get("type") == "GENERATION"]
    calls = in_order([call for call in calls if call.answered])
    reply = _last_text(whole.answered)
    for thread in reversed(threads(calls, True)):
        if reply and _last_text(thread.messages) == reply:
            for other in (call for call in calls if not any(call is own for own in thread.exchanges)):
                other.note_as_side_call(notes, whole.trace)
            return thread.exchanges
    if calls and not (reply and whole.asked):
        return calls
    if any(message.calls for message in whole.answered):
        return [whole]
    tools = [one for one in observations if one.get("type") == "TOOL"]
    used = [m for one in tools for m in tool_messages(one.get("name"), one.get("input"), one.get("output"))]
    used = used or [replace(m, text="") for call in calls for m in call.answered if m.calls]
    return [replace(whole, answered=used + whole.answered)]


def _last_text(messages: list[LoggedMessage]) -> str:
    return next((one.text for one in reversed(messages) if one.role == "assistant" and one.text), "")
