"""Logs that record requests to a model, and not chats: tells their format, and opens their pages."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.exchanges import chats_of_exchanges
from driftbench_assets.experiments.erosion.sources.logs.fields import (
    as_number,
    lower_keys,
    message_list_key,
    objects,
    value_at,
)
from driftbench_assets.experiments.erosion.sources.logs.formats import (
    langfuse,
    langsmith,
    openai_agents,
    otel_spans,
)
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedChat, Notes
from driftbench_assets.experiments.erosion.sources.logs.messages import is_message
from driftbench_assets.experiments.erosion.sources.logs.spans import exchanges_of

# The last takes any record with an input and an output.
_FORMATS = (otel_spans, openai_agents, langsmith, langfuse)
# Of Langfuse, Phoenix and LangSmith.
_CURSORS = ("meta.cursor", "next_cursor", "cursors.next")
_EXPORT_ALL = "Export every page, and put them in one folder or in one file, a page on each line."


def matches(record: dict[str, Any]) -> bool:
    return _is_record(record) or _page(record) is not None


def chats(
    first: dict[str, Any], values: Iterable[tuple[str, Any]], own: LogFields, notes: Notes
) -> Iterator[LoggedChat]:
    """`values` are all the log's records or pages, from `first` on, each after its place in words."""
    records = _records(values)
    where, record = next(records, ("", first))
    if not where:
        return iter(())
    reader = next((one for one in _FORMATS if one.matches(record)), langfuse)
    found = list(reader.traces(chain([(where, record)], records), own))
    if not any(span.has_messages for trace in found for span in trace.spans):
        raise InputError(f"{where}: {reader.NO_MESSAGES}")
    return chats_of_exchanges((one for trace in found for one in exchanges_of(trace, notes)), notes)


def _is_record(value: dict[str, Any]) -> bool:
    return any(one.matches(value) for one in _FORMATS)


def _page(value: dict[str, Any]) -> list[Any] | None:
    """The records, if the value is one answer of an API that lists them."""
    items = value.get("data", value.get("runs"))
    if not isinstance(items, list) or _is_record(value):
        return None
    if not items:
        return items if value.keys() & {"meta", "next_cursor", "cursors"} else None
    first = objects(items, {})[0]
    is_chat = is_message(first) or message_list_key(lower_keys(first))
    return items if _is_record(first) and not is_chat else None


def _records(values: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    pages, listed = [], set()
    for where, value in values:
        for record in objects(value):
            if (items := _page(record)) is None:
                yield where, record
                continue
            pages.append((where, {key: item for key, item in record.items() if item is not items}))
            for item in objects(items):
                # What arrives during an export pushes records on to the next page, which repeats them.
                name = repr((item.get("id"), item.get("traceId")))
                if not item.get("id") or name not in listed:
                    listed.add(name)
                    yield where, item
    _refuse_missing_pages(pages)


def _refuse_missing_pages(pages: list[tuple[str, dict[str, Any]]]) -> None:
    cursors = [next((key for key in _CURSORS if value_at(page, key)), None) for _, page in pages]
    if pages and all(cursors):
        raise InputError(f"{pages[-1][0]}: `{cursors[-1]}` says that pages are missing. {_EXPORT_ALL}")
    numbers = {as_number(value_at(page, "meta.page")) for _, page in pages}
    absent = next(number for number in range(1, len(numbers) + 2) if number not in numbers)
    for where, page in pages:
        if absent <= (total := as_number(value_at(page, "meta.totalPages")) or 0) and total > 1:
            raise InputError(
                f"{where}: `meta.totalPages` says that there are {total:,.0f} pages, and page {absent:,} is "
                f"missing. {_EXPORT_ALL}"
            )
