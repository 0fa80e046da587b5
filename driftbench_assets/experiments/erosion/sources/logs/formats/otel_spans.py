"""OpenTelemetry's spans of model calls, in OTLP JSON or as Jaeger and the console exporter write them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from driftbench_assets.experiments.erosion.sources.logs.exchanges import Exchange, tool_messages
from driftbench_assets.experiments.erosion.sources.logs.fields import (
    as_seconds,
    bare_key,
    objects,
    parsed,
    plain_values,
    value_at,
)
from driftbench_assets.experiments.erosion.sources.logs.formats.message_forms import otel_block
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedMessage
from driftbench_assets.experiments.erosion.sources.logs.messages import read_payload
from driftbench_assets.experiments.erosion.sources.logs.tools import definitions_in

_CHAT_KEYS = ("conversation.id", "conversation_id", "thread_id", "session.id", "session_id")
_CONTENT = ("gen_ai.prompt", "gen_ai.completion", "gen_ai.input", "gen_ai.output", "gen_ai.system_", "gcp.")


class _Span(NamedTuple):
    trace: str
    time: float | None
    attributes: dict[str, Any]
    where: str


def matches(value: dict[str, Any]) -> bool:
    is_span = "attributes" in value and (
        "spanId" in value or "span_id" in objects(value.get("context"), {})[0]
    )
    return is_span or bool(
        value.keys() & {"resourceSpans", "resource_spans", "resourceLogs", "batches", "spans"}
    )


def exchanges(values: Iterable[tuple[str, Any]], chat_key: str | None) -> Iterator[Exchange]:
    traces = defaultdict(list)
    for where, value in values:
        for span in _spans(value, {}, where):
            traces[span.trace].append(span)
    for trace, spans in traces.items():
        # Often only the outermost span of a trace names the conversation.
        shared = {key: value for span in spans for key, value in span.attributes.items()}
        names = (value for ending in _CHAT_KEYS for key, value in shared.items() if key.endswith(ending))
        chat = value_at(shared, chat_key) if chat_key else next(filter(None, names), None)
        found = [(span, *_messages(span)) for span in spans]
        found = [one for one in found if one[1] or one[2]]
        # An agent's span repeats what the spans of its model calls hold.
        calls = [one for one in found if "agent" not in _operation(one[0])]
        calls = sorted(calls or found[:1], key=lambda one: one[0].time or 0)
        seen = {call.tool for _, asked, answered in calls for one in asked + answered for call in one.calls}
        used = [
            one for span in sorted(spans, key=lambda span: span.time or 0) for one in _tool_use(span, seen)
        ]
        for number, (span, asked, answered) in enumerate(calls, 1):
            fields = {key: value for key, value in span.attributes.items() if not key.startswith(_CONTENT)}
            if number == len(calls):
                answered = used + answered
            yield Exchange(
                chat, trace, span.time, asked, answered, plain_values(fields), definitions_in(fields)
            )


def _operation(span: _Span) -> str:
    return str(span.attributes.get("gen_ai.operation.name"))


def _spans(node: Any, inherited: dict[str, Any], where: str) -> Iterator[_Span]:
    for item in objects(node):
        item = {bare_key(key): value for key, value in item.items()}
        attributes = inherited | _attributes(objects(item.get("resource"), {})[0].get("attributes"))
        inner = [key for key in item if key.endswith(("spans", "logs", "logrecords", "batches"))]
        if "attributes" in item or "tags" in item:
            for holder in (item, *objects(item.get("events"))):
                attributes |= _attributes(holder.get("attributes") or holder.get("tags"))
            trace = item.get("traceid") or objects(item.get("context"), {})[0].get("trace_id")
            start = item.get("starttimeunixnano") or item.get("starttime") or item.get("timeunixnano")
            yield _Span(str(trace or where), as_seconds(start, False), attributes, where)
        else:
            yield from (span for key in inner for span in _spans(item[key], attributes, where))


def _attributes(listed: object) -> dict[str, Any]:
    if isinstance(listed, dict):
        return listed
    return {str(pair.get("key")): _value(pair.get("value")) for pair in objects(listed)}


def _value(value: object) -> Any:
    """OTLP wraps each value in an object whose one key is its type."""
    if not isinstance(value, dict):
        return value
    kind, inner = next(iter(value.items()), ("", None))
    if not isinstance(inner, dict):
        return inner
    items = objects(inner.get("values"))
    return _attributes(items) if kind.startswith("kvlist") else [_value(item) for item in items]


def _messages(span: _Span) -> tuple[list[LoggedMessage], list[LoggedMessage]]:
    own = span.attributes
    if _operation(span) in ("embeddings", "execute_tool") or own.get("llm.request.type") == "embedding":
        return [], []
    system = parsed(own.get("gen_ai.system_instructions"))
    system = [otel_block(part) for part in system] if isinstance(system, list) else system
    asked = own.get("gen_ai.input.messages") or _numbered(own, "gen_ai.prompt", "user")
    answered = parsed(own.get("gen_ai.output.messages")) or _numbered(own, "gen_ai.completion", "assistant")
    if isinstance(answered, list) and "agent" not in _operation(span):
        answered = answered[:1]  # The others are further candidates for the same reply.
    return (
        read_payload(system and {"role": "system", "content": system}, "system", span.where)
        + read_payload(asked or own.get("gcp.vertex.agent.llm_request"), "user", span.where),
        read_payload(answered or own.get("gcp.vertex.agent.llm_response"), "assistant", span.where),
    )


def _numbered(attributes: dict[str, Any], prefix: str, role: str) -> Any:
    """The older form, with a key for each value: `gen_ai.prompt.0.tool_calls.1.name`."""
    items = _items(attributes, prefix)
    for item in items:
        item["tool_calls"] = [
            {key.removeprefix("function."): value for key, value in call.items()}
            for call in _items(item, "tool_calls")
        ] or item.get("tool_calls")
        if "function_call.name" in item:
            item["function_call"] = {key: item.get(f"function_call.{key}") for key in ("name", "arguments")}
        blocks = parsed(item.get("content"), "[")
        if any(part.get("type") in ("text", "tool_use", "tool_result") for part in objects(blocks)):
            item["content"] = blocks
    return [{"role": role} | item for item in items] or attributes.get(prefix)


def _items(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    items: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for key, value in attributes.items():
        number, _, name = key.removeprefix(f"{prefix}.").partition(".")
        if key.startswith(prefix) and number.isdecimal():
            items[int(number)][name] = value
    return [items[number] for number in sorted(items)]


def _tool_use(span: _Span, seen: set[str]) -> list[LoggedMessage]:
    """The call of a tool's own span, unless the trace's messages have that tool."""
    keys = ("name", "call.arguments", "call.result")
    name, arguments, result = (span.attributes.get(f"gen_ai.tool.{key}") for key in keys)
    if "gen_ai.tool.call.id" in span.attributes:
        name = name or span.attributes.get("tool_name")  # As Claude Code writes it.
    # Google's agent kit sums up parallel calls in a further span.
    if not name or str(name) in seen or name == "(merged tools)":
        return []
    return tool_messages(name, arguments, result)
