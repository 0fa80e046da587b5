"""A study's Dagster definitions."""

import warnings
from collections.abc import Iterator
from typing import Any

import dagster as dg

from driftbench_assets.engine.graph import build_graph
from driftbench_assets.engine.partitions import UNPARTITIONED
from driftbench_assets.engine.scheduler import waves
from driftbench_assets.engine.step import Steps
from driftbench_assets.engine.workspace import Project
from driftbench_assets.experiments import open_project
from driftbench_assets.orchestration.assets import PartitionIOManager, StudyResource, build_asset
from driftbench_assets.orchestration.following import build_sensor
from driftbench_assets.orchestration.in_process import build_model_jobs
from driftbench_assets.orchestration.instance import BROKER, CELERY_SETTINGS, broker_url
from driftbench_assets.orchestration.log_job import build_log_job


def load_definitions() -> dg.Definitions:
    return build_definitions(open_project(fallback="demo"))


def _job(name: str, assets: list[str], description: str) -> Any:
    return dg.define_asset_job(name, dg.AssetSelection.assets(*assets), description=description)


def _jobs(steps: Steps) -> Iterator[Any]:
    wave = waves(steps)
    yield _job(
        "gates",
        [
            name
            for name, step in steps.items()
            if step.axis == UNPARTITIONED and not step.partial and not wave[name]
        ],
        "Reads the inputs, and checks the lock and the gates. Start here; it is free.",
    )
    for paid in steps.values():
        if paid.calls:
            free = [
                name
                for name, step in steps.items()
                if step.axis == paid.axis
                and wave[name] == wave[paid.name]
                and not (step.calls or step.partial)
            ]
            description = f"{paid.description} It can cost money."
            yield _job(paid.calls.job, [paid.name, *free], description)
    yield _job(
        "publish",
        [name for name, step in steps.items() if step.partial],
        "Makes the comparisons between cohorts, the figures, the report and the database from what is fresh.",
    )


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


def build_definitions(project: Project, offline: bool = False, pooled: bool = True) -> dg.Definitions:
    """Only Dagster's daemon frees the pool slot of a killed run, so `run` goes without pools."""
    steps, warehouse = build_graph(project), str(project.warehouse)
    for category in (dg.PreviewWarning, dg.BetaWarning):  # Partitioned checks and mappings.
        warnings.filterwarnings("ignore", category=category)
    log_job = build_log_job(project, offline, pooled)
    return dg.Definitions(
        assets=[build_asset(step, steps, project.study, pooled) for step in steps.values()],
        jobs=[*_jobs(steps), *build_model_jobs(project, offline, pooled), *([log_job] if log_job else [])],
        sensors=[build_sensor(project, steps, log_job)],
        resources={
            "study": StudyResource(study=str(project.file), warehouse=warehouse, offline=offline),
            "io_manager": PartitionIOManager(warehouse=warehouse),
        },
        executor=_executor(),
    )
