"""Logs that record requests to a model, and not chats."""

from collections.abc import Iterable, Iterator
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.exchanges import chats_of_exchanges
from driftbench_assets.experiments.erosion.sources.logs.formats import langfuse, otel_spans
from driftbench_assets.experiments.erosion.sources.logs.logged import LoggedChat, Notes


def matches(record: dict[str, Any]) -> bool:
    return otel_spans.matches(record) or langfuse.matches(record)


def chats(
    first: dict[str, Any], values: Iterable[tuple[str, Any]], own: LogFields, notes: Notes
) -> Iterator[LoggedChat]:
    """`values` are all the log's records, from `first` on, each after its place in words."""
    if not otel_spans.matches(first):
        return chats_of_exchanges(langfuse.exchanges(values, own, notes), notes)
    placed = list(values)
    if found := list(otel_spans.exchanges(placed, own.chat)):
        return chats_of_exchanges(found, notes)
    raise InputError(
        f"{placed[0][0]}: no span holds messages, under gen_ai.input.messages or gen_ai.prompt. "
        "Instrumentations leave them out by default: turn on the capture of message content, and "
        "export again."
    )
