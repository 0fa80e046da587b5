"""Which rows belong together, and in what order they are shown."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import polars as pl

Tables = Mapping[str, pl.DataFrame]
Row = dict[str, Any]
_FIRST = ("control", "treatment", "baseline", "names_only", "vacuous", "reordered")


@dataclass(frozen=True)
class Cohort:
    model: str
    temperature: float | None
    method: str | None = None

    @property
    def recorded(self) -> bool:
        return self.temperature is None

    @property
    def setting(self) -> str:
        if self.temperature is None:
            return "recorded"
        return f"T = {self.temperature:g}" + (", exact" if self.method == "exact" else "")

    @property
    def label(self) -> str:
        return f"{self.model} ({self.setting})"

    def name_among(self, others: Iterable["Cohort"]) -> str:
        """The model's name alone, where that tells it from the others."""
        return self.label if any(c.model == self.model and c != self for c in others) else self.model

    @property
    def is_own(self) -> pl.Expr:
        own = pl.col("temperature").eq_missing(self.temperature) & (pl.col("model") == self.model)
        return own & (pl.col("method") == self.method) if self.method else own

    def rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.filter(self.is_own)


@runtime_checkable
class _Scannable(Protocol):
    def scan(self, name: str) -> pl.LazyFrame: ...


def scan(tables: Tables, name: str) -> pl.LazyFrame:
    """For a table that may be too large to hold, such as a log's messages."""
    return tables.scan(name) if isinstance(tables, _Scannable) else tables[name].lazy()


def cohort_of(row: Row) -> Cohort:
    return Cohort(row["model"], row["temperature"], row.get("method"))


def cohorts(frame: pl.DataFrame) -> list[Cohort]:
    """Planned cohorts first, so that a cap never hides them behind exploratory ones."""
    key = [name for name in ("model", "temperature", "method") if name in frame.columns]
    planned = pl.col("role").is_in(["confirmatory", "amended"]) if "role" in frame.columns else pl.lit(False)
    found = frame.with_columns(unplanned=~planned).group_by(key).agg(pl.col("unplanned").all())
    return [Cohort(*row) for row in found.sort("unplanned", *key, nulls_last=True).select(key).iter_rows()]


def facts(tables: Tables, prefix: str = "") -> dict[str, str]:
    """The facts that start with `prefix`, by the rest of their names."""
    rows = tables["study_facts"].drop_nulls().iter_rows()
    return {fact.removeprefix(prefix): value for fact, value in rows if fact.startswith(prefix)}


def is_masked(tables: Tables) -> bool:
    return "unmasked" not in facts(tables)


def rank(name: str) -> tuple[int, str]:
    """Sorts arms and variants: the standard ones first, and `remind_every_2` before `remind_every_10`."""
    padded = re.sub(r"\d+", lambda number: number[0].zfill(9), name)
    return _FIRST.index(name) if name in _FIRST else len(_FIRST), padded


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(set(names), key=rank)


def rows_by(frame: pl.DataFrame, *columns: str) -> list[Row]:
    return sorted(frame.to_dicts(), key=lambda row: [rank(str(row[name] or "")) for name in columns])
