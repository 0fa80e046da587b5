"""What the UI shows of an asset: columns, row counts, a preview, the figure."""

import base64
import io
from collections.abc import Iterator
from typing import Any

import dagster as dg
import polars as pl

from driftbench_assets.engine.execution import Outcome
from driftbench_assets.engine.lock_step import preregistration
from driftbench_assets.engine.step import Step
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import DriftBenchError
from driftbench_assets.gate import Gate
from driftbench_assets.hashing import digest
from driftbench_assets.storage.declaration import Table

_PREVIEW_ROWS = 5


def _columns(table: Table) -> dg.TableSchema:
    return dg.TableSchema([dg.TableColumn(c.name, c.type, c.description) for c in table.columns])


def code_version(step: Step, workspace: Workspace) -> str:
    """Covers the shared settings too, so that the UI marks an asset when its script or corpus changes."""
    try:
        return f"{step.version}-{digest(dict(step.settings(workspace)))[:10]}"
    except DriftBenchError:  # Materializing the asset says what is wrong with its input.
        return str(step.version)


def data_version(step: Step, outcome: Outcome) -> str:
    # The inputs only come after the lock, so a new lock must not mark them as unsynced.
    return "holds" if step is preregistration else outcome.receipt.version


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
