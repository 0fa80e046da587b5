"""What the UI shows of an asset: columns, row counts, a preview, the figures, the findings."""

import base64
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg
import polars as pl
from PIL import Image

from driftbench_assets.engine.execution import Outcome
from driftbench_assets.engine.graph import preregistration, report
from driftbench_assets.engine.step import Step
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.gate import Gate
from driftbench_assets.orchestration import markdown
from driftbench_assets.orchestration.report_server import REPORT_URL
from driftbench_assets.storage.declaration import Table
from driftbench_assets.study.settings import ReportSettings

_PREVIEW_ROWS = 5
_PREVIEW_PIXELS = 900
_FINDINGS = "findings.md"
_EXCERPTS = ("evidence", "quotation")
"""Columns that can hold a piece of a secret, which cannot be recognised by itself."""


def _columns(table: Table) -> dg.TableSchema:
    return dg.TableSchema([dg.TableColumn(c.name, c.type, c.description) for c in table.columns])


def data_version(step: Step, outcome: Outcome) -> str:
    # The inputs only come after the lock, so a new lock must not mark them as unsynced.
    return "holds" if step is preregistration else outcome.receipt.version


def _report_url(step: Step) -> str | None:
    """It belongs to the definition and not to an event, since it lasts only as long as this UI."""
    return os.environ.get(REPORT_URL) if step.name == report.name else None


def description(step: Step) -> str:
    url = _report_url(step)
    return f"{step.description}\n\n[Open the report]({url})" if url else step.description


def definition_metadata(step: Step) -> dict[str, object]:
    if url := _report_url(step):
        return {"open the report": dg.MetadataValue.url(url)}
    if not step.tables:
        return {}
    first = step.tables[0]
    return {
        "dagster/table_name": first.name,
        "dagster/column_schema": _columns(first),
        "tables": ", ".join(table.name for table in step.tables if table.published),
    }


def _preview(frame: pl.DataFrame, settings: ReportSettings) -> dg.TableMetadataValue:
    """A table, not Markdown, so that a model's text stays text."""

    def short(value: object) -> str | None:
        if isinstance(value, float):
            return f"{value:.4g}"
        return None if value is None else settings.masked(str(value))[:120]

    if settings.mask:
        frame = frame.drop(_EXCERPTS, strict=False)
    rows = [
        dg.TableRecord({name: short(value) for name, value in row.items()})
        for row in frame.iter_rows(named=True)
    ]
    return dg.MetadataValue.table(
        rows, schema=dg.TableSchema([dg.TableColumn(name) for name in frame.columns])
    )


def _figure_preview(png: bytes) -> dg.MarkdownMetadataValue:
    """No wider than the UI's dialog, which would cut it off."""
    image, smaller = Image.open(io.BytesIO(png)), io.BytesIO()
    image.thumbnail((_PREVIEW_PIXELS, image.height))
    image.save(smaller, "png")
    return dg.MetadataValue.md(
        f"![figure](data:image/png;base64,{base64.b64encode(smaller.getvalue()).decode()})"
    )


def materialization_metadata(workspace: Workspace, step: Step, outcome: Outcome) -> dict[str, Any]:
    receipt, warehouse, settings = outcome.receipt, workspace.project.warehouse, workspace.study.report

    def content(path: Path) -> bytes:
        return outcome.contents.get(path) or path.read_bytes()

    metadata: dict[str, object] = {}
    if _FINDINGS in receipt.outputs:
        metadata["findings"] = dg.MetadataValue.md(content(warehouse / _FINDINGS).decode())
    elif receipt.notes:
        metadata["findings"] = dg.MetadataValue.md(
            markdown.outline(list(map(settings.masked, receipt.notes)))
        )
    if step.tables:
        name = step.tables[0].name
        head = pl.read_parquet(io.BytesIO(content(workspace.store.path(receipt, name))), n_rows=_PREVIEW_ROWS)
        count = "dagster/partition_row_count" if receipt.key else "dagster/row_count"
        metadata |= {count: receipt.rows[name], "preview": _preview(head, settings)}
    for picture in (warehouse / name for name in receipt.outputs if name.endswith(".png")):
        metadata[f"figure {picture.stem}"] = _figure_preview(content(picture))
    return metadata | {
        name.replace("/", " "): dg.MetadataValue.path(warehouse / name)
        for name in (*receipt.outputs, *step.keeps)
    }


def check_results(
    settings: ReportSettings, step: Step, gates: list[Gate], refused: bool
) -> Iterator[dg.AssetCheckResult]:
    for gate in gates:
        measured = {"value": gate.value, "threshold": gate.threshold}
        as_markdown = markdown.lock_difference if step is preregistration else markdown.escaped
        yield dg.AssetCheckResult(
            check_name=gate.name,
            passed=bool(gate.passed),
            description=as_markdown(settings.masked(gate.detail)),
            severity=dg.AssetCheckSeverity.ERROR if gate.blocking else dg.AssetCheckSeverity.WARN,
            metadata={name: float(value) for name, value in measured.items() if value is not None},
        )
    # Dagster wants a result for every declared check of a step that succeeds.
    for check in () if refused else step.checks:
        if check.name not in {gate.name for gate in gates}:
            yield dg.AssetCheckResult(check_name=check.name, passed=True, description="Does not apply here.")
