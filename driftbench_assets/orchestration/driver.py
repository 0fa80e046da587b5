"""Materializes assets in this process for `run`. Dagster's daemon needs seconds to launch each run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import dagster as dg

from driftbench_assets.errors import DriftBenchError
from driftbench_assets.orchestration.definitions import build_definitions
from driftbench_assets.orchestration.instance import driving
from driftbench_assets.orchestration.open_storage import kept_open
from driftbench_assets.workflow.running import Batch, Materialize
from driftbench_assets.workflow.steps import Node
from driftbench_assets.workflow.workspace import Workspace

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@contextmanager
def in_process_driver(workspace: Workspace) -> Iterator[Materialize]:
    definitions = build_definitions(workspace.project, workspace, pooled=False)
    whole = definitions.resolve_implicit_global_asset_job_def()

    @cache
    def job(assets: tuple[dg.AssetKey, ...]) -> dg.JobDefinition:
        return whole.get_subset(asset_selection=set(assets))

    def materialize(batches: Sequence[Batch], advance: Callable[[], None]) -> dict[Node, Exception]:
        failures: dict[Node, Exception] = {}
        for steps, partition in batches:
            workspace.started.clear()
            assets = tuple(dg.AssetKey(step.name) for step in steps)
            try:
                # Named again, or the UI's list of runs would show no assets.
                job(assets).execute_in_process(
                    QUIET, instance, partition_key=partition.key or None, asset_selection=assets, tags=tags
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

    with driving(workspace.project) as (instance, tags), kept_open(instance):
        yield materialize
