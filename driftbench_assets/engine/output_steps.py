"""The last steps of every study: the report and the published database."""

from collections.abc import Mapping

from filelock import FileLock

from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.provenance import provenance
from driftbench_assets.engine.staleness import Staleness
from driftbench_assets.engine.step import Check, Result, Settings, Step, importing
from driftbench_assets.engine.tables import Tables, ledger_state
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.gate import Gate
from driftbench_assets.storage import database
from driftbench_assets.storage.publishing import publish, sql_files

GROUP = "outputs"
FIGURES = "figures"
REPORT = "report.html"


def as_figures(files: Mapping[str, bytes]) -> Result:
    return Result(outputs={f"{FIGURES}/{name}": content for name, content in files.items()})


def _report_settings(workspace: Workspace, partition: Partition) -> Settings:
    return {"the study": provenance(workspace), "the ledger": ledger_state(workspace)}


@Step(
    group=GROUP,
    version=5,
    partial=True,
    partition_settings=_report_settings,
    warm_up=importing("driftbench_assets.report.building"),
    kinds=("python", "html"),
)
def report(work: Work) -> Result:
    """The answer in plain words and everything behind it, as HTML, Markdown and JSON."""
    from driftbench_assets.report.building import build_report
    from driftbench_assets.report.findings import findings

    project, tables = work.workspace.project, work.tables
    chapters = [experiment.chapter(tables) for experiment in project.experiments]
    paths = [project.warehouse / name for receipt in work.receipts for name in receipt.outputs]
    figures = {path.name: path.read_bytes() for path in paths}
    lines = list(map(work.workspace.study.report.masked, findings(tables, chapters)))
    return Result(outputs=build_report(tables, chapters, figures), notes=lines)


def _database_settings(workspace: Workspace, partition: Partition) -> Settings:
    queries = [query.sql for folder in ("models", "checks") for query in sql_files(folder)]
    return {**_report_settings(workspace, partition), "the SQL models": queries}


@Step(
    group=GROUP,
    version=2,
    checks=tuple(Check(query.name, query.description, blocking=False) for query in sql_files("checks")),
    partial=True,
    partition_settings=_database_settings,
    warm_up=importing("pyarrow.dataset", "pandas"),  # DuckDB loads both to read a frame.
    keeps=(database.DATABASE,),
    is_intact=lambda workspace: database.is_intact(workspace.project.warehouse),
    kinds=("duckdb", "sql"),
)
def warehouse(work: Work) -> Result:
    """Publishes every fresh partition as a new read-only DuckDB snapshot. Open readers are not disturbed."""
    workspace, folder = work.workspace, work.workspace.project.warehouse
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".publisher.guard"):
        # Read under the lock, so that a publisher who waited never puts back older rows.
        states = Staleness(workspace, work.steps).states(work.step.needs)
        violations = publish(folder, Tables(workspace, states).sources())
        for receipt in workspace.store.receipts():
            if receipt.asset not in work.steps:  # The figures of an experiment that the study has dropped.
                workspace.store.remove_outputs(receipt.outputs)
    gates = [
        Gate(name, count == 0, count, 0, f"{count} rows violate sql/checks/{name}.sql.", blocking=False)
        for name, count in violations.items()
    ]
    return Result(gates=gates)
