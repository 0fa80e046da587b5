"""The sensor that brings everything free up to date after a run or a reload, and marks what is not.

It asks the scheduler that `run` uses. Dagster's automation conditions cannot see a change to one
partition's settings, which the receipts do.
"""

import dagster as dg
from pydantic import BaseModel

from driftbench_assets.engine.graph import staleness_now
from driftbench_assets.engine.partitions import Node, Partition
from driftbench_assets.engine.project import Project
from driftbench_assets.engine.scheduler import Scheduler
from driftbench_assets.engine.staleness import State
from driftbench_assets.engine.step import Step, Steps
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import DriftBenchError
from driftbench_assets.experiments import open_project
from driftbench_assets.hashing import digest
from driftbench_assets.orchestration.failed_partitions import MARKING_TAG
from driftbench_assets.orchestration.home import dagster_home
from driftbench_assets.orchestration.instance import UNFINISHED, close_orphans, is_being_driven
from driftbench_assets.orchestration.reconciling import mark_outdated, restore_fresh
from driftbench_assets.study.locating import stamp_of

SENSOR = "follow"


class _Round(BaseModel):
    """The work that one cause sets off."""

    cause: str
    tried: set[Node] = set()
    done: bool = False


def _may_start(step: Step, partition: Partition, state: State) -> bool:
    return step.calls is None and state.name != "refused"


def _is_busy(instance: dg.DagsterInstance, project: Project) -> bool:
    home = dagster_home(project)
    close_orphans(instance, home)
    if is_being_driven(home):  # First, or a `run` that ends in between would seem to have left its marks.
        return True
    runs = instance.get_runs(dg.RunsFilter(statuses=UNFINISHED))
    if any(MARKING_TAG not in run.tags for run in runs):
        return True
    for run in runs:  # Whatever was marking partitions has been stopped.
        instance.report_run_failed(run)
    return False


def _follow(context: dg.SensorEvaluationContext, project: Project, loaded_inputs: str) -> dg.SensorResult:
    instance = context.instance
    own = (dg.RunsFilter(tags={"dagster/sensor_name": SENSOR}), dg.RunsFilter(tags={MARKING_TAG: "true"}))
    own_runs = sum(map(instance.get_runs_count, own))
    if not (other_runs := instance.get_runs_count() - own_runs):
        return dg.SensorResult(skip_reason="Nothing has been run yet. Start with the `gates` job.")
    current = _Round(cause=digest([other_runs, loaded_inputs]))
    if context.cursor and (stored := _Round.model_validate_json(context.cursor)).cause == current.cause:
        current = stored
    if current.done:
        return dg.SensorResult(skip_reason="Nothing new to follow.")
    if _is_busy(instance, project):
        return dg.SensorResult(skip_reason="Waiting for the runs under way. Terminate any that crashed.")
    if repr(open_project(str(project.file), project.warehouse).study) != repr(project.study):
        return dg.SensorResult(skip_reason="The study has changed. Reload the definitions.")
    with Workspace(project, offline=True) as workspace:
        is_first = not current.tried
        batches = Scheduler(workspace, _may_start, current.tried).next_batches()
        if not workspace.preregistration.checked[1]:
            staleness = staleness_now(workspace)
            if is_first or not batches:  # At first too, so that nobody waits for the report to see them.
                mark_outdated(staleness, instance, paid_only=bool(batches))
            if not batches:
                restore_fresh(staleness, instance)
    current.done = not batches
    requests = [
        dg.RunRequest(
            asset_selection=[dg.AssetKey(step.name) for step in chosen], partition_key=partition.key or None
        )
        for chosen, partition in batches
    ]
    return dg.SensorResult(requests, cursor=current.model_dump_json())


def build_sensor(project: Project, steps: Steps) -> dg.SensorDefinition:
    loaded_inputs = stamp_of(project.input_paths)

    @dg.sensor(
        name=SENSOR,
        description="After each run or reload, brings every asset that calls no model up to date, and marks "
        "the partitions that need a paid run as failed.",
        asset_selection=[dg.AssetKey(step.name) for step in steps.values() if step.calls is None],
        minimum_interval_seconds=3,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            return _follow(context, project, loaded_inputs)
        except DriftBenchError as error:
            return dg.SensorResult(skip_reason=project.study.report.masked(str(error)))

    return sensor
