"""Recorded chats, split by a date or a field into two parts that are then compared as two logs are."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import polars as pl

from driftbench_assets.engine.measurements import ByField, Parts, Since
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.cells import ErosionCell, erosion_cells
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.experiments.erosion.sources.logs.segments import field_values, fields_that_would_do
from driftbench_assets.masking import head
from driftbench_assets.report import wording as w
from driftbench_assets.report.selection import Tables
from driftbench_assets.study.loading import did_you_mean


@dataclass(frozen=True, kw_only=True)
class LogPart(ErosionCell):
    """Some chats of one or more logs. Its `model` is its name in words."""

    places: pl.DataFrame = field(compare=False)
    """Each chat's `model` and `session` in the tables, and its `number` in this part."""
    split_by: str | None = None


class PartTables(Mapping[str, pl.DataFrame]):
    """The tables as they would be if each part were a log. `log` says where a row came from."""

    def __init__(self, tables: Tables, *parts: LogPart) -> None:
        self._tables = tables
        self._places = pl.concat(part.places.with_columns(part=pl.lit(part.model)) for part in parts)
        self._made: dict[str, pl.DataFrame] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name not in self._made:
            rows = self._tables[name].join(self._places, ["model", "session"], maintain_order="left")
            self._made[name] = rows.with_columns(log="model", model="part", session="number")
        return self._made[name]


def parts_of(workspace: Workspace, split: Since | ByField) -> Parts | None:
    if not (logs := [log.name for log in erosion_of(workspace.study).transcripts]):
        return None
    if isinstance(split, Since):
        if split.log not in logs:
            raise InputError(
                f"The study has no recorded chats `{split.log}`. {did_you_mean(split.log, logs)}"
            )
        logs = [split.log]
    read = inputs_of(workspace).transcripts
    chats = pl.concat(read[log].index.with_columns(model=pl.lit(log)) for log in logs)
    chats = chats.with_columns(number=pl.int_range(1, pl.len() + 1))
    sides, left_out = _by_time(chats, split) if isinstance(split, Since) else _by_value(chats, split)
    split_by = split.field if isinstance(split, ByField) else None
    base, new = (
        LogPart(name, None, "observed", places=own.select("model", "session", "number"), split_by=split_by)
        for name, own in sides.items()
    )
    used = {*base.places["model"], *new.places["model"]}
    sizes = (
        f"`{name}` is {w.count(len(own), 'chat')}"
        + (f" of {w.listed(f'`{log}`' for log in own['model'].unique().sort())}" if split_by else "")
        for name, own in sides.items()
    )
    sources = [cell for cell in erosion_cells(workspace.study) if cell.recorded and cell.model in used]
    return Parts(base, new, sources, [f"{', and '.join(sizes)}.{left_out}"])


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.strip())
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise InputError(
            f"--since cannot take {head(text, 60)!r}. Write the year, the month and the day, as in "
            "2026-02-01, or a moment, as in 2026-02-01T09:30+01:00."
        ) from None


def _in_words(moment: datetime) -> str:
    return moment.isoformat(" ", "seconds").removesuffix(" 00:00:00")


def _by_time(chats: pl.DataFrame, split: Since) -> tuple[dict[str, pl.DataFrame], str]:
    moment, time = _moment(split.date), pl.col("started_at")
    first, last = chats.select(first=time.min(), last=time.max()).row(0)
    if first is None:
        raise InputError(
            f"No chat of `{split.log}` has a time. Name the key that holds it, as in "
            '`fields = { time = "opened" }`, and write its dates in ISO 8601.'
        )
    if not first < moment <= last:
        raise InputError(
            f"No chat of `{split.log}` began {'before' if moment <= first else 'on or after'} "
            f"{_in_words(moment)}. They run from {_in_words(first)} to {_in_words(last)}, in UTC."
        )
    sides = {"before": chats.filter(time < moment), "since": chats.filter(time >= moment)}
    untimed = chats["started_at"].null_count()
    left_out = f" Left out, for want of a time: {w.count(untimed, 'chat')}." if untimed else ""
    return {f"{split.log} {word} {_in_words(moment)}": own for word, own in sides.items()}, left_out


def _by_value(chats: pl.DataFrame, split: ByField) -> tuple[dict[str, pl.DataFrame], str]:
    name, wanted = split.field, (split.base.strip(), split.new.strip())
    if wanted[0] == wanted[1]:
        raise InputError(f"BASE and NEW are both `{split.base}`. Name two different values of {name!r}.")
    values = field_values(chats, [name])[name]
    if not values.count():
        raise InputError(f"No recorded chat has the field {name!r}. {fields_that_would_do(chats)}")
    known = values.drop_nulls().sort().alias("value").value_counts(sort=True)["value"].to_list()
    for value in wanted:
        if value not in known:
            choices = w.listed((repr(head(each, 60)) for each in known), 12)
            raise InputError(f"No recorded chat has {name} = {value!r}. Its values are {choices}.")
    sides = {f"{name} = {value}": chats.filter(values == value) for value in wanted}
    others = len(chats) - sum(map(len, sides.values()))
    return sides, f" Left out, with another value or none: {w.count(others, 'chat')}." if others else ""
