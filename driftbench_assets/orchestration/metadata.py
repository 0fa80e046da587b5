"""What the UI shows of an asset: columns, row counts, a preview, the figure."""

import base64
import io
from collections.abc import Iterator
from typing import Any

import dagster as dg
import polars as pl

from driftbench_assets.gate import Gate
from driftbench_assets.storage.declaration import Table
from driftbench_assets.workflow.execution import Outcome
from driftbench_assets.workflow.steps import Step
from driftbench_assets.workflow.workspace import Workspace

_PREVIEW_ROWS = 5


def _columns(table: Table) -> dg.TableSchema:
    return dg.TableSchema([dg.TableColumn(c.name, c.type, c.description) for c in table.columns])


def definition_metadata(step: Step) -> dict[str, object]:
    if not step.tables:
        return {}
    first = step.tables[0]
    return {
        "dagster/table_name": first.name,
        "dagster/column_schema": _columns(first),
        "tables": ", ".join(table.name for table in step.tables if table.published),
    }


def _preview(frame: pl.DataFrame) -> dg.TableMetadataValue:
    """A table, not Markdown, so that a model's text stays text."""

    def short(value: object) -> str | None:
        return None if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)[:120]

    rows = [
        dg.TableRecord({name: short(value) for name, value in row.items()})
        for row in frame.iter_rows(named=True)
    ]
    return dg.MetadataValue.table(
        rows, schema=dg.TableSchema([dg.TableColumn(name) for name in frame.columns])
    )


def materialization_metadata(workspace: Workspace, step: Step, outcome: Outcome) -> dict[str, Any]:
    receipt, warehouse = outcome.receipt, workspace.project.warehouse
    metadata: dict[str, object] = {}
    if step.tables:
        name = step.tables[0].name
        path = workspace.store.path(receipt, name)
        head = pl.read_parquet(
            io.BytesIO(outcome.contents.get(path) or path.read_bytes()), n_rows=_PREVIEW_ROWS
        )
        count = "dagster/partition_row_count" if receipt.key else "dagster/row_count"
        metadata |= {count: receipt.rows[name], "preview": _preview(head)}
    metadata |= {
        name.replace("/", " "): dg.MetadataValue.path(warehouse / name)
        for name in (*receipt.outputs, *step.keeps)
    }
    if picture := next((warehouse / name for name in receipt.outputs if name.endswith(".png")), None):
        encoded = base64.b64encode(outcome.contents.get(picture) or picture.read_bytes()).decode()
        metadata["figure"] = dg.MetadataValue.md(f"![{picture.stem}](data:image/png;base64,{encoded})")
    if receipt.notes:
        metadata["findings"] = "\n".join(receipt.notes)
    return metadata


def check_results(step: Step, gates: list[Gate], refused: bool) -> Iterator[dg.AssetCheckResult]:
    for gate in gates:
        measured = {"value": gate.value, "threshold": gate.threshold}
        yield dg.AssetCheckResult(
            check_name=gate.name,
            passed=bool(gate.passed),
            description=gate.detail,
            severity=dg.AssetCheckSeverity.ERROR if gate.blocking else dg.AssetCheckSeverity.WARN,
            metadata={name: float(value) for name, value in measured.items() if value is not None},
        )
    # Dagster wants a result for every declared check of a step that succeeds.
    for check in () if refused else step.checks:
        if check.name not in {gate.name for gate in gates}:
            yield dg.AssetCheckResult(check_name=check.name, passed=True, description="Does not apply here.")
