"""Stamps each schema result with the role that the lock gives it."""

from collections.abc import Sequence
from functools import cache, partial

import polars as pl

from driftbench_assets.experiments.schema.settings import SchemaCell
from driftbench_assets.preregistration.lock_file import Lock
from driftbench_assets.preregistration.roles import Role, first_call, role_of


def schema_roles(
    frame: pl.DataFrame,
    lock: Lock | None,
    cells: Sequence[SchemaCell],
    samples: pl.DataFrame,
    added: Sequence[str],
) -> pl.DataFrame:
    def touches(in_family: bool, item: str, cell: SchemaCell) -> bool:
        if not item.startswith(("schema.variants.", "schema.cells.")):
            return item.startswith("schema.")
        # Dropping a planned variant eases the adjustment of the others, though it is none of today's cells.
        sibling = item.startswith(("schema.variants.", f"schema.cells.{cell.cohort}~"))
        planned = lock is not None and item in lock.plan.items
        return item == f"schema.variants.{cell.variant}" or (in_family and sibling and planned)

    @cache
    def role(variant: str, in_family: bool) -> Role:
        planned = [cell for cell in cells if cell.variant not in added]
        if in_family:  # Holm's adjustment ties it to every planned variant.
            involved = list(cells) if variant in added else planned
        else:
            involved = [cell for cell in cells if cell.variant in ("baseline", variant)]
        first = first_call(samples.filter(pl.col("variant").is_in([cell.variant for cell in involved])))
        return role_of(lock, involved, first, in_family=in_family, touches=partial(touches, in_family))

    rows = frame.select("variant", pl.col("p_adjusted").is_not_null()).iter_rows()
    return frame.with_columns(role=pl.Series([role(*row) for row in rows], dtype=pl.String))
