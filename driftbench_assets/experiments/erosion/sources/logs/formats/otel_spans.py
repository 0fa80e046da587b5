"""Spans in OTLP JSON, or as Jaeger, Phoenix and OpenTelemetry's console exporter write them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.model import Loss
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.fields import (
    as_number,
    as_seconds,
    as_text,
    bare_key,
    objects,
    parsed,
    value_at,
)
from driftbench_assets.experiments.erosion.sources.logs.formats.span_attributes import flattened, with_meaning
from driftbench_assets.experiments.erosion.sources.logs.spans import NO_TRACE, Span, Trace

NO_MESSAGES = (
    "no span holds messages, under gen_ai.input.messages, gen_ai.prompt or llm.input_messages. "
    "Instrumentations leave them out by default: turn on the capture of message content, and export again."
)
_CHAT_KEYS = ("conversation.id", "conversation_id", "thread_id", "session.id", "session_id")
_DROPPED = Loss("any", "a span with dropped attributes")


def matches(value: dict[str, Any]) -> bool:
    is_span = "attributes" in value and (
        "spanId" in value or "span_id" in objects(value.get("context"), {})[0]
    )
    holders = {"resourceSpans", "resource_spans", "resourceLogs", "batches", "spans", "context.trace_id"}
    return is_span or bool(value.keys() & holders)


def traces(values: Iterable[tuple[str, dict[str, Any]]], own: LogFields) -> Iterator[Trace]:
    found = defaultdict(list)
    for where, value in values:
        for trace, span, attributes in _spans(_from_table(value), {}, where):
            found[trace].append((span, attributes))
    unplaced = {trace: span for trace, members in found.items() for span, _ in members if trace == span.where}
    if len(unplaced) < len(found) and (lone := next((one for one in unplaced.values() if one.id), None)):
        raise InputError(f"{lone.where}: {NO_TRACE}")
    for trace, members in found.items():
        # Often only the outermost span of a trace names the conversation.
        shared = {key: value for _, attributes in members for key, value in attributes.items()}
        names = (value for ending in _CHAT_KEYS for key, value in shared.items() if key.endswith(ending))
        chat = value_at(shared, own.chat) if own.chat else parsed(next(filter(None, names), None), '"')
        spans = [with_meaning(span, attributes) for span, attributes in members]
        # What another kind of span dropped is no part of the chat.
        yield Trace(trace, chat, [replace(s, lost=()) if s.kind == "other" else s for s in spans], {})


def _from_table(row: dict[str, Any]) -> dict[str, Any]:
    """A row of Phoenix's table of spans has a column for each attribute."""
    if "context.trace_id" not in row:
        return row
    attributes = {k.removeprefix("attributes."): v for k, v in row.items() if k.startswith("attributes.")}
    attributes = {"openinference.span.kind": row.get("span_kind")} | attributes
    return row | {
        "traceId": row["context.trace_id"],
        "spanId": row.get("context.span_id"),
        "attributes": attributes,
    }


def _spans(node: Any, inherited: dict[str, Any], where: str) -> Iterator[tuple[str, Span, dict[str, Any]]]:
    """Each with the id of its trace and its attributes, which are not yet read."""
    for item in objects(node):
        item = {bare_key(key): value for key, value in item.items()}
        attributes = inherited | _attributes(objects(item.get("resource"), {})[0].get("attributes"))
        if "attributes" not in item and "tags" not in item:
            inner = [key for key in item if key.endswith(("spans", "logs", "logrecords", "batches"))]
            yield from (span for key in inner for span in _spans(item[key], attributes, where))
            continue
        for holder in (item, *objects(item.get("events"))):
            attributes |= _attributes(holder.get("attributes") or holder.get("tags"))
        if item.get("spankind") and "context" in item:  # Phoenix's API moves it out of the attributes.
            attributes.setdefault("openinference.span.kind", item["spankind"])
        context, jaeger = (objects(item.get(key), {})[0] for key in ("context", "references"))
        status = objects(item.get("status"), {})[0]
        code = status.get("code") or status.get("status_code") or item.get("statuscode")
        dropped = item.get("droppedattributescount") or attributes.get("otel.dropped_attributes_count")
        start = item.get("starttimeunixnano") or item.get("starttime") or item.get("timeunixnano")
        span = Span(
            "other",
            where,
            item.get("spanid") or context.get("span_id"),
            item.get("parentspanid") or item.get("parentid") or jaeger.get("spanID"),
            as_text(item.get("name") or item.get("operationname")),
            as_seconds(start, False),
            failed=code in (2, "ERROR", "STATUS_CODE_ERROR") or bool(attributes.get("error.type")),
            lost=(_DROPPED,) if as_number(dropped) else (),
        )
        yield str(item.get("traceid") or context.get("trace_id") or where), span, attributes


def _attributes(listed: object) -> dict[str, Any]:
    if isinstance(listed, dict):
        return dict(flattened(listed))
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
