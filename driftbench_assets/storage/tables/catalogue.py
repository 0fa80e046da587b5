"""All declared tables by name."""

from driftbench_assets.experiments.erosion import tables as erosion
from driftbench_assets.experiments.erosion.analysis import tables as erosion_results
from driftbench_assets.experiments.schema import tables as schema
from driftbench_assets.storage import common_tables
from driftbench_assets.storage.declaration import Table

TABLES: dict[str, Table] = {
    table.name: table
    for module in (common_tables, erosion, erosion_results, schema)
    for table in vars(module).values()
    if isinstance(table, Table)
}
