"""The data dictionary: every published table and column, from their declarations."""

from driftbench_assets.engine.tables import declared_tables
from driftbench_assets.experiments import BUILT_IN
from driftbench_assets.storage.publishing import sql_files

_INTRODUCTION = """\
# Tables

<!-- Generated from the table declarations by `make docs`. -->

Every result is a table in `driftbench.duckdb`, in the study's warehouse folder. For example:

```sh
driftbench sql "SELECT score, arm, avg(value) FROM erosion_scores GROUP BY ALL"
```

You can also open the file read-only in any DuckDB client, even during a run. A connection keeps seeing the
data that it first opened, so connect again for newer results. `sql/examples` has queries to start from, and
the [glossary](glossary.md) explains the terms below.

The columns in bold together identify a row. `temperature` and some other such columns can be NULL, so join
them with `IS NOT DISTINCT FROM`.

The tables hold only what matched the study at its last run. `partitions` says what was left out and why, and
`driftbench status` whether the study has changed since. Replies that it does not use stay in the ledger.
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
    lines += (f"| `{model.name}` | {model.description} |" for model in sql_files("models"))
    return "\n".join(lines) + "\n"
