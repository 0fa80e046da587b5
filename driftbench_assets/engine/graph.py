"""A study's steps: the lock, those of its experiments, the report and the database."""

from collections.abc import Mapping
from dataclasses import replace

from filelock import FileLock

from driftbench_assets.engine.experiment import experiments_of
from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.staleness import Staleness
from driftbench_assets.engine.step import Check, Result, Settings, Step, Steps, Work, importing
from driftbench_assets.engine.tables import StudyTables, ledger_state, provenance
from driftbench_assets.engine.workspace import Project, Workspace
from driftbench_assets.errors import InputError
from driftbench_assets.gate import Gate
from driftbench_assets.preregistration.lock_file import deviations_frame
from driftbench_assets.storage import database
from driftbench_assets.storage.common_tables import DEVIATIONS
from driftbench_assets.storage.publishing import publish, sql_files


def _lock_state(workspace: Workspace, partition: Partition) -> Settings:
    lock, refusal = workspace.preregistration.checked
    return {"the lock": lock and lock.hashes, "the study's match with the lock": refusal}


@Step(
    group="preregistration",
    version=1,
    tables=(DEVIATIONS,),
    checks=(Check("lock_holds", "No locked item differs, and the lock was not edited by hand."),),
    partition_settings=_lock_state,
)
def preregistration(work: Work) -> Result:
    """The study against its lock, and the log of deviations. With no lock, every result is exploratory."""
    lock, refusal = work.workspace.preregistration.checked
    frames = {DEVIATIONS.name: deviations_frame(lock)}
    if lock is None and refusal is None:
        return Result(frames)
    detail = refusal or "The study matches its lock."
    return Result(frames, [Gate("lock_holds", not refusal, None, None, detail)])


def lock_settings(workspace: Workspace) -> Settings:
    """For a step that gives roles. Additions are left out: they change no role of what was there before."""
    lock = workspace.preregistration.lock
    if lock is None:
        return {"the lock": None}
    amended = [entry for entry in lock.log if any(change.kind == "amendment" for change in entry.changes)]
    return {"the lock": [lock.hashes[0], *(entry.model_dump_json() for entry in amended)]}


def planned_cells(workspace: Workspace, partition: Partition) -> Settings:
    return {"confirmatory": [cell.confirmatory for cell in partition.cells]}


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
    from driftbench_assets.report.chapter import findings

    project, tables = work.workspace.project, work.tables
    chapters = [experiment.chapter(tables) for experiment in experiments_of(project)]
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
        violations = publish(folder, StudyTables(workspace, states).sources())
        for receipt in workspace.store.receipts():
            if receipt.asset not in work.steps:  # The figures of an experiment that the study has dropped.
                workspace.store.remove_outputs(receipt.outputs)
    gates = [
        Gate(name, count == 0, count, 0, f"{count} rows violate sql/checks/{name}.sql.", blocking=False)
        for name, count in violations.items()
    ]
    return Result(gates=gates)


def build_graph(project: Project) -> Steps:
    own = [step for experiment in experiments_of(project) for step in experiment.steps(project.study)]
    steps: dict[str, Step] = {preregistration.name: preregistration}
    for step in sorted(own, key=lambda step: step.partial):
        if step.name in (*steps, report.name, warehouse.name):
            raise InputError(f"Two steps are named {step.name}. Rename one.")
        if unknown := [name for name in step.parents if name not in steps]:
            raise InputError(f"The step {step.name} depends on {unknown[0]}, which does not come before it.")
        steps[step.name] = step if step.parents else replace(step, after=(preregistration.name,))
    for last in (report, warehouse):
        steps[last.name] = replace(last, needs=tuple(steps))
    return steps


def _graph_of(workspace: Workspace) -> Steps:
    return build_graph(workspace.project)


def staleness_now(workspace: Workspace) -> Staleness:
    return Staleness(workspace, workspace.once(_graph_of))
