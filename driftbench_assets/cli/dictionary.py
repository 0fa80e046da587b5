"""The data dictionary, docs/reference/tables.md. `make docs` writes it, and a test keeps it current."""

from driftbench_assets.engine.tables import declared_tables
from driftbench_assets.experiments import BUILT_IN
from driftbench_assets.storage.publishing import sql_files

_INTRODUCTION = """\
# Tables

<!-- Generated from the table declarations by `make docs`. -->

Query `driftbench.duckdb` with `driftbench sql`, or open it read-only in any DuckDB client, also during a
run. A connection keeps the snapshot that it opened; connect again to see a newer one. `sql/examples` has
queries to start from. Key columns are in bold. `temperature` and some other keys can be NULL, so join them
with `IS NOT DISTINCT FROM`.

The tables hold only what matched the study at its last run: `partitions` says what was left out and why,
and `driftbench status` whether the study has changed since. Replies that it does not use stay in the ledger.
"""


def data_dictionary() -> str:
    lines = [_INTRODUCTION]
    for table in (table for table in declared_tables(BUILT_IN).values() if table.published):
        lines += [f"## `{table.name}`\n\n{table.description}\n\n| Column | Type | Meaning |\n|---|---|---|"]
        for column in table.columns:
            name = f"**`{column.name}`**" if column in table.key else f"`{column.name}`"
            lines.append(f"| {name} | {column.type} | {column.description} |")
        lines.append("")
    lines.append("## Derived tables\n\nBuilt from `sql/models`.\n\n| Table | Holds |\n|---|---|")
    return "\n".join(lines + [f"| `{model.name}` | {model.description} |" for model in sql_files("models")])


if __name__ == "__main__":
    print(data_dictionary())
