"""Materializes assets on Celery workers for `run`, several partitions at once."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import dagster as dg

from driftbench_assets.errors import DriftBenchError, InputError, RefusedError
from driftbench_assets.orchestration.assets import EXIT_CODE
from driftbench_assets.orchestration.definitions import build_definitions
from driftbench_assets.orchestration.driver import QUIET
from driftbench_assets.orchestration.instance import driving
from driftbench_assets.orchestration.partitions import partitions_of
from driftbench_assets.study.loading import open_project
from driftbench_assets.workflow.running import Batch, Materialize
from driftbench_assets.workflow.steps import Node
from driftbench_assets.workflow.workspace import Workspace

Failures = dict[Node, Exception]
_RUNS_AT_ONCE = 16
_ERRORS = {kind.exit_code: kind for kind in (DriftBenchError, InputError, RefusedError)}


@lru_cache(maxsize=1)
def whole_job(study: str, warehouse: str, offline: bool, driver: str) -> dg.JobDefinition:
    """Workers call this too. `driver` makes them load the study again for each `driftbench run`."""
    definitions = build_definitions(open_project(study, Path(warehouse)), offline=offline, pooled=False)
    return definitions.resolve_implicit_global_asset_job_def()


def _error_of(event: dg.DagsterEvent) -> DriftBenchError:
    failure = event.step_failure_data
    if (expected := failure.user_failure_data) and (code := expected.metadata.get(EXIT_CODE)):
        return _ERRORS[int(str(code.value))](expected.description)
    return DriftBenchError(f"{event.step_key} failed on a worker.\n{failure.error_display_string}")


def _failures(events: Sequence[dg.DagsterEvent], key: str) -> Failures:
    failures: Failures = {Node(str(e.step_key), key): _error_of(e) for e in events if e.is_step_failure}
    if not failures and (ended := next((e for e in events if e.is_job_failure), None)):
        raise DriftBenchError(
            "A worker could not start a step. Check that it sees the study and the warehouse at the same "
            f"paths, and has the same settings.\n{ended.job_failure_data.error or ended.message}"
        )
    return failures


def _side_by_side(make: Callable[[Batch], Failures], batches: Sequence[Batch]) -> Iterator[Failures]:
    """Daemon threads, since Ctrl-C would wait for those of a pool."""
    results: queue.Queue[Failures | Exception] = queue.Queue()

    def work(batch: Batch) -> None:
        try:
            results.put(make(batch))
        except Exception as error:
            results.put(error)

    waiting = list(reversed(batches))
    for finished in range(len(batches)):
        while waiting and len(batches) - len(waiting) - finished < _RUNS_AT_ONCE:
            threading.Thread(target=work, args=(waiting.pop(),), daemon=True).start()
        if isinstance(result := results.get(), Exception):
            raise result
        yield result


@contextmanager
def worker_driver(workspace: Workspace) -> Iterator[Materialize]:
    project = workspace.project

    def make(batch: Batch) -> Failures:
        steps, partition = batch
        result = dg.execute_job(
            job,
            instance,
            run_config=QUIET,
            tags=tags | partition_tags(batch),
            asset_selection=[dg.AssetKey(step.name) for step in steps],
        )
        return _failures(result.all_events, partition.key)

    def partition_tags(batch: Batch) -> dict[str, str]:
        steps, partition = batch
        if (partitions := partitions_of(steps[0].axis, project.study)) is None:
            return {}
        return dict(partitions.get_tags_for_partition_key(partition.key))

    def materialize(batches: Sequence[Batch], advance: Callable[[], None]) -> Failures:
        failures: Failures = {}
        for found in _side_by_side(make, batches):
            failures |= found
            advance()
        return failures

    with driving(project) as (instance, tags):
        arguments = {"study": str(project.file), "warehouse": str(project.warehouse)}
        job = dg.build_reconstructable_job(
            __name__,
            whole_job.__name__,
            reconstructable_kwargs={
                **arguments,
                "offline": workspace.offline,
                "driver": "".join(tags.values()),
            },
            reconstructor_working_directory=str(project.home),
        )
        yield materialize
