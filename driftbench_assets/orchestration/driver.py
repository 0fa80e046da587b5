"""Materializes assets in this process for `run`. Dagster's daemon needs seconds to launch each run."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import dagster as dg

from driftbench_assets.errors import DriftBenchError
from driftbench_assets.orchestration.definitions import build_definitions
from driftbench_assets.orchestration.instance import DRIVER_TAG, dagster_home, driver_guard, open_instance
from driftbench_assets.workflow.running import Batch, Materialize
from driftbench_assets.workflow.steps import Node
from driftbench_assets.workflow.workspace import Workspace

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@contextmanager
def in_process_driver(workspace: Workspace) -> Iterator[Materialize]:
    whole = build_definitions(workspace.project, workspace).resolve_implicit_global_asset_job_def()
    driver = uuid.uuid4().hex
    guard = driver_guard(dagster_home(workspace.project), driver)

    @cache
    def job(names: tuple[str, ...]) -> dg.JobDefinition:
        return whole.get_subset(asset_selection={dg.AssetKey(name) for name in names})

    def materialize(batches: Sequence[Batch], advance: Callable[[], None]) -> dict[Node, Exception]:
        failures: dict[Node, Exception] = {}
        for steps, partition in batches:
            workspace.started.clear()
            try:
                job(tuple(step.name for step in steps)).execute_in_process(
                    _QUIET, instance, partition_key=partition.key or None, tags={DRIVER_TAG: driver}
                )
            except dg.DagsterExecutionInterruptedError:
                raise KeyboardInterrupt from None
            except Exception as error:
                cause = error.__cause__ if isinstance(error.__cause__, DriftBenchError) else error
                if not workspace.started:
                    raise
                failures[workspace.started[-1]] = cause
            advance()
        return failures

    try:
        with guard, open_instance(workspace.project) as instance:
            yield materialize
    finally:
        Path(guard.lock_file).unlink(missing_ok=True)
