"""A study's Dagster definitions."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dagster as dg

from driftbench_assets.orchestration.assets import build_asset
from driftbench_assets.orchestration.broker import BROKER, CELERY_SETTINGS, broker_url
from driftbench_assets.orchestration.following import build_sensor
from driftbench_assets.orchestration.resources import PartitionIOManager, StudyResource
from driftbench_assets.study.loading import Project, open_project
from driftbench_assets.workflow.graph import build_graph
from driftbench_assets.workflow.steps import Axis, Step
from driftbench_assets.workflow.workspace import Workspace

_JOBS: dict[str, tuple[str, Callable[[Step], bool]]] = {
    "gates": (
        "Reads the inputs, and checks the lock and the gates. Start here; it is free.",
        lambda step: step.axis is Axis.NONE and not step.partial,
    ),
    "chats": (
        "Holds the erosion chats of the chosen cells. Calls models, so it can cost money.",
        lambda step: step.axis is Axis.EROSION_CELL,
    ),
    "samples": (
        "Samples the schema variants of the chosen cells. Calls models, so it can cost money.",
        lambda step: step.axis is Axis.SCHEMA_CELL,
    ),
    "publish": (
        "Makes the comparisons between cohorts, the figures, the report and the database from what is fresh.",
        lambda step: step.partial,
    ),
}


def load_definitions() -> dg.Definitions:
    return build_definitions(open_project(fallback="demo"))


def _jobs(steps: Mapping[str, Step]) -> Iterator[Any]:
    for name, (description, includes) in _JOBS.items():
        if chosen := [step.name for step in steps.values() if includes(step)]:
            yield dg.define_asset_job(name, dg.AssetSelection.assets(*chosen), description=description)


def _executor() -> dg.ExecutorDefinition:
    if not broker_url():
        # A process per step would cost seconds each, and load every model again.
        return dg.in_process_executor
    from dagster_celery import celery_executor

    # Dagster declares its one task anew for every step.
    warnings.filterwarnings("ignore", "Task name 'execute_plan' is already registered")
    # By the variable's name, so that its password stays out of Dagster's records.
    settings = {"broker": {"env": BROKER}, "backend": {"env": BROKER}, "config_source": CELERY_SETTINGS}
    executor: dg.ExecutorDefinition = celery_executor.configured(settings, name="celery")
    return executor


def build_definitions(
    project: Project, live: Workspace | None = None, offline: bool = False, pooled: bool = True
) -> dg.Definitions:
    """With a `live` workspace, the assets use it and not one of their own. That is how `run` drives them.

    Only Dagster's daemon frees the pool slot of a killed run, so `run` goes without pools.
    """
    steps, warehouse = build_graph(project.study), str(project.warehouse)
    for category in (dg.PreviewWarning, dg.BetaWarning):  # Partitioned checks and mappings.
        warnings.filterwarnings("ignore", category=category)
    # Offline, so that loading the definitions downloads nothing.
    with Workspace(project, offline=True) as loaded:
        assets = [build_asset(step, steps, live or loaded, pooled) for step in steps.values()]
    study = StudyResource(study=str(project.file), warehouse=warehouse, offline=offline)
    return dg.Definitions(
        assets=assets,
        jobs=list(_jobs(steps)),
        sensors=[build_sensor(project, steps)],
        resources={
            "study": dg.ResourceDefinition.hardcoded_resource(live) if live else study,
            "io_manager": PartitionIOManager(warehouse=warehouse),
        },
        executor=_executor(),
    )
