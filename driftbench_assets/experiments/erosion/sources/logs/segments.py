"""The fields by which a log's results are broken down, and each chat's value of them."""

import json
from collections.abc import Sequence
from typing import Any

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.logs.fields import as_text, leaves, value_at
from driftbench_assets.masking import head
from driftbench_assets.report import wording as w

_MOST_VALUES = 0.5
"""A field with more values than this share of the chats is an id or a time."""
_FEWEST_CHATS_TO_TELL = 10
_CHATS_TO_SEARCH = 2000


def _value(fields: dict[str, Any], name: str) -> str | None:
    value = value_at(fields, name)
    return as_text(value_at(fields, f"metadata.{name}") if value is None else value).strip() or None


def field_values(chats: pl.DataFrame, names: Sequence[str]) -> dict[str, pl.Series]:
    """By each name, its text in each row of `erosion_chats`, or NULL. It is looked for in `metadata` too."""
    records = list(map(json.loads, chats["fields"])) if names else []
    return {name: pl.Series(name, [_value(each, name) for each in records], pl.String) for name in names}


def _is_too_fine(values: pl.Series) -> bool:
    known = values.drop_nulls()
    return len(known) >= _FEWEST_CHATS_TO_TELL and known.n_unique() > _MOST_VALUES * len(known)


def fields_that_would_do(chats: pl.DataFrame) -> str:
    some = chats.gather_every(1 + len(chats) // _CHATS_TO_SEARCH)
    names = list(dict.fromkeys(name for text in some["fields"] for name, _ in leaves(json.loads(text))))
    found = field_values(some, names[:200])
    usable = [repr(head(n, 60)) for n, own in found.items() if own.n_unique() > 1 and not _is_too_fine(own)]
    return f"These would do: {w.listed(usable, 12)}." if usable else "No field of its chats would do."


def checked_fields(log: str, chats: pl.DataFrame, names: Sequence[str]) -> Sequence[str]:
    for name, values in field_values(chats, names).items():
        if not values.count():
            why = "no chat has that field"
        elif _is_too_fine(values):
            why = f"it has {values.drop_nulls().n_unique():,} values in {w.count(values.count(), 'chat')}"
        else:
            continue
        raise InputError(f"`{log}` cannot be broken down by {name!r}: {why}. {fields_that_would_do(chats)}")
    return names
