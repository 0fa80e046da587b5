"""The traces and spans of the OpenAI Agents SDK, as their `export()` gives them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.fields import (
    as_seconds,
    as_text,
    chat_key_of,
    objects,
    plain_values,
    value_at,
)
from driftbench_assets.experiments.erosion.sources.logs.spans import NO_KIND, NO_TRACE, Kind, Span, Trace

NO_MESSAGES = (
    "no span holds messages. The Agents SDK leaves them out unless trace_include_sensitive_data is on, and "
    "for the Responses API it exports only a response's id. Log each result's to_input_list() instead."
)
_KINDS: dict[str, Kind] = {"generation": "model", "response": "model", "function": "tool"}


def matches(value: dict[str, Any]) -> bool:
    return "span_data" in value or value.get("object") in ("trace", "trace.span")


def traces(values: Iterable[tuple[str, dict[str, Any]]], own: LogFields) -> Iterator[Trace]:
    records, spans = {}, defaultdict(list)
    for where, value in values:
        if value.get("trace_id"):
            spans[str(value["trace_id"])].append(_span(value, where))
        elif "span_data" in value:
            raise InputError(f"{where}: {NO_TRACE}")
        else:
            records[str(value.get("id"))] = value
    for name, found in spans.items():
        record = records.get(name, {})
        chat = value_at(record, own.chat) if own.chat else record.get("group_id") or chat_key_of(record)
        yield Trace(name, chat, found, plain_values(record))


def _span(record: dict[str, Any], where: str) -> Span:
    data = objects(record.get("span_data"), {})[0]
    return Span(
        _KINDS.get(str(data.get("type")), "other"),
        where,
        record.get("id"),
        record.get("parent_id"),
        as_text(data.get("name")),
        as_seconds(record.get("started_at"), False),
        data.get("input"),
        data.get("output", data.get("response")),
        failed=bool(record.get("error")),
        lost=() if data.get("type") else (NO_KIND,),
    )
