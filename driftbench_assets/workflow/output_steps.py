"""What people look at: figures, the report and the published database."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from filelock import FileLock

from driftbench_assets.gate import Gate
from driftbench_assets.storage.database import DATABASE, is_intact
from driftbench_assets.storage.publishing import publish, sql_files
from driftbench_assets.workflow.facts import study_facts
from driftbench_assets.workflow.freshness import Survey
from driftbench_assets.workflow.steps import Check, Result, Settings, Step, Work
from driftbench_assets.workflow.tables import Tables, ledger_state
from driftbench_assets.workflow.workspace import Workspace

FIGURES = "figures"
REPORT = "report.html"


def _in_figures_folder(files: Mapping[str, bytes]) -> Result:
    return Result(outputs={f"{FIGURES}/{name}": content for name, content in files.items()})


def _draw_erosion(work: Work) -> Result:
    from driftbench_assets.experiments.erosion.report.figures import erosion_figures

    return _in_figures_folder(erosion_figures(Tables(work.workspace, work.upstream)))


def _draw_map(work: Work) -> Result:
    from driftbench_assets.experiments.erosion.report.embedding_map import erosion_map

    return _in_figures_folder(erosion_map(Tables(work.workspace, work.upstream)))


def _draw_schema(work: Work) -> Result:
    from driftbench_assets.experiments.schema.report.figures import schema_figures

    return _in_figures_folder(schema_figures(Tables(work.workspace, work.upstream)))


def _write_report(work: Work) -> Result:
    from driftbench_assets.report.building import build_report
    from driftbench_assets.report.findings import findings

    tables, warehouse = Tables(work.workspace, work.upstream), work.workspace.project.warehouse
    paths = [warehouse / name for receipt in work.receipts for name in receipt.outputs]
    return Result(
        outputs=build_report(tables, {path.name: path.read_bytes() for path in paths}), notes=findings(tables)
    )


def _publish(steps: Mapping[str, Step], work: Work) -> Result:
    workspace, warehouse = work.workspace, work.workspace.project.warehouse
    warehouse.mkdir(parents=True, exist_ok=True)
    with FileLock(warehouse / ".publisher.guard"):
        # Surveyed under the lock, so that a publisher who waited never puts back older rows.
        tables = Tables(workspace, Survey(workspace, steps).states(tuple(steps)))
        violations = publish(warehouse, tables.sources(), workspace.connect)
        for receipt in workspace.store.receipts():
            if receipt.asset not in steps:  # The figures of an experiment that the study has dropped.
                workspace.store.remove_outputs(receipt.outputs)
    gates = [
        Gate(name, count == 0, count, 0, f"{count} rows violate sql/checks/{name}.sql.", blocking=False)
        for name, count in violations.items()
    ]
    return Result(gates=gates)


def _live_settings(workspace: Workspace, partition: object) -> Settings:
    return {"the study": study_facts(workspace), "the ledger": ledger_state(workspace)}


def _database_settings(workspace: Workspace, partition: object) -> Settings:
    queries = [query.sql for folder in ("models", "checks") for query in sql_files(folder)]
    return {**_live_settings(workspace, partition), "the SQL models": queries}


def _figure_step(name: str, description: str, draw: Callable[[Work], Result], needs: Sequence[str]) -> Step:
    return Step(name, "outputs", description, draw, needs=tuple(needs), partial=True, kinds=("matplotlib",))


def output_steps(steps: Sequence[Step]) -> list[Step]:
    """The steps that follow the given ones."""
    erosion = [step.name for step in steps if step.group.startswith("erosion")]
    schema = [step.name for step in steps if step.group.startswith("schema")]
    figures = []
    if erosion:
        figures += [
            _figure_step(
                "erosion_figures",
                "Trajectories, the last turn and robustness, as PNG and PDF.",
                _draw_erosion,
                erosion,
            ),
            _figure_step(
                "erosion_map",
                "A UMAP of the corpora and the replies.",
                _draw_map,
                ["corpus_centroids", "erosion_margins"],
            ),
        ]
    if schema:
        figures.append(
            _figure_step("schema_figures", "Divergence and sensitivity against arity.", _draw_schema, schema)
        )
    reported = [*steps, *figures]
    report = Step(
        "report",
        "outputs",
        "The answer in plain words and everything behind it, as HTML, Markdown and JSON.",
        _write_report,
        needs=tuple(step.name for step in reported),
        partial=True,
        partition_settings=_live_settings,
        kinds=("python", "html"),
    )
    published = {step.name: step for step in [*reported, report]}
    warehouse = Step(
        "warehouse",
        "outputs",
        "Publishes every fresh partition as a new read-only DuckDB snapshot. Open readers are not disturbed.",
        partial(_publish, published),
        checks=tuple(Check(query.name, query.description, blocking=False) for query in sql_files("checks")),
        needs=tuple(published),
        partial=True,
        partition_settings=_database_settings,
        keeps=(DATABASE,),
        is_intact=lambda workspace: is_intact(workspace.project.warehouse),
        kinds=("duckdb", "sql"),
    )
    return [*figures, report, warehouse]
