"""All declared tables by name."""

from driftbench_assets.storage.declaration import Table
from driftbench_assets.storage.tables import common, erosion, erosion_results, schema

TABLES: dict[str, Table] = {
    table.name: table
    for module in (common, erosion, erosion_results, schema)
    for table in vars(module).values()
    if isinstance(table, Table)
}
