"""Picks a cell's rows from a table, for an experiment's `measurements`."""

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.study.cells import Cell


def of_model(cell: Cell) -> pl.Expr:
    temperature = pl.lit(cell.temperature, pl.Float64)
    return (pl.col("model") == cell.model) & pl.col("temperature").eq_missing(temperature)


def required_rows(table: pl.DataFrame, wanted: pl.Expr, cell: Cell, what: str) -> pl.DataFrame:
    rows = table.filter(wanted)
    if rows.is_empty():
        raise InputError(f"The cell {cell.key} has no {what} yet. Run `driftbench run`, then compare again.")
    return rows
