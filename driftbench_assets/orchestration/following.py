"""The sensor that brings everything free up to date after a run, or after the study is reloaded.

It asks the scheduler that `run` uses. Dagster's automation conditions cannot see a change to one
partition's settings, which the receipts do.
"""

import dagster as dg
from pydantic import BaseModel

from driftbench_assets.engine.partitions import Node, Partition
from driftbench_assets.engine.project import Project
from driftbench_assets.engine.scheduler import Scheduler
from driftbench_assets.engine.staleness import State
from driftbench_assets.engine.step import Step, Steps
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import DriftBenchError
from driftbench_assets.experiments import open_project
from driftbench_assets.hashing import digest
from driftbench_assets.orchestration.home import dagster_home
from driftbench_assets.orchestration.instance import UNFINISHED, close_orphans, is_being_driven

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
    return is_being_driven(home) or instance.get_runs_count(dg.RunsFilter(statuses=UNFINISHED)) > 0


def _follow(context: dg.SensorEvaluationContext, project: Project) -> dg.SensorResult:
    instance = context.instance
    own_runs = instance.get_runs_count(dg.RunsFilter(tags={"dagster/sensor_name": SENSOR}))
    if not (other_runs := instance.get_runs_count() - own_runs):
        return dg.SensorResult(skip_reason="Nothing has been run yet. Start with the `gates` job.")
    current = _Round(cause=digest([other_runs, repr(project.study)]))
    if context.cursor and (stored := _Round.model_validate_json(context.cursor)).cause == current.cause:
        current = stored
    if current.done:
        return dg.SensorResult(skip_reason="Nothing new to follow.")
    if _is_busy(instance, project):
        return dg.SensorResult(skip_reason="Waiting for the runs under way. Terminate any that crashed.")
    if repr(open_project(str(project.file), project.warehouse).study) != repr(project.study):
        return dg.SensorResult(skip_reason="The study has changed. Reload the definitions.")
    with Workspace(project, offline=True) as workspace:
        batches = Scheduler(workspace, _may_start, current.tried).next_batches()
    current.done = not batches
    requests = [
        dg.RunRequest(
            asset_selection=[dg.AssetKey(step.name) for step in chosen], partition_key=partition.key or None
        )
        for chosen, partition in batches
    ]
    return dg.SensorResult(requests, cursor=current.model_dump_json())


def build_sensor(project: Project, steps: Steps) -> dg.SensorDefinition:
    @dg.sensor(
        name=SENSOR,
        description="After each run, brings every asset that calls no model up to date.",
        asset_selection=[dg.AssetKey(step.name) for step in steps.values() if step.calls is None],
        minimum_interval_seconds=3,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            return _follow(context, project)
        except DriftBenchError as error:
            return dg.SensorResult(skip_reason=str(error))

    return sensor
