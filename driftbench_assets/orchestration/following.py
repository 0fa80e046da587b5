"""The sensor that brings everything free up to date after a run, or after the study is reloaded.

It goes by the receipts, as `status` does. Dagster's automation conditions see only materializations,
so they would miss a failed gate, and redo what `run` has just done.
"""

from collections.abc import Mapping

import dagster as dg
from pydantic import BaseModel

from driftbench_assets.errors import DriftBenchError
from driftbench_assets.hashing import digest
from driftbench_assets.orchestration.home import dagster_home
from driftbench_assets.orchestration.instance import UNFINISHED, close_orphans, is_being_driven
from driftbench_assets.study.loading import Project, load_study
from driftbench_assets.workflow.freshness import Survey
from driftbench_assets.workflow.graph import PREREGISTRATION
from driftbench_assets.workflow.running import Batch, pending_steps
from driftbench_assets.workflow.steps import Axis, Node, Step
from driftbench_assets.workflow.workspace import Workspace

SENSOR = "follow"


class _Round(BaseModel):
    """The work that one cause sets off. No step leads a run twice in a round, so failures cannot loop."""

    cause: str
    tried: set[Node] = set()
    done: bool = False


def _next_batches(survey: Survey, tried: set[Node]) -> list[Batch]:
    """The earliest free work that can start."""
    free = [step for step in survey.steps.values() if step.ask is None]
    if survey.workspace.preregistration.checked[1]:
        free = [PREREGISTRATION]
    waves = [[step for step in free if step.axis is axis and not step.partial] for axis in Axis]
    for wave in filter(None, [*waves, [step for step in free if step.partial]]):
        batches: list[Batch] = []
        for partition in survey.partitions(wave[0]):
            open_steps = [
                step
                for step in wave
                if Node(step.name, partition.key) not in tried
                and survey.state(step, partition).name != "refused"
            ]
            if steps := pending_steps(survey, open_steps, partition):
                batches.append((steps, partition))
        if batches:
            return batches
    return []


def _is_busy(instance: dg.DagsterInstance, project: Project) -> bool:
    home = dagster_home(project)
    close_orphans(instance, home)
    return is_being_driven(home) or instance.get_runs_count(dg.RunsFilter(statuses=UNFINISHED)) > 0


def _follow(
    context: dg.SensorEvaluationContext, project: Project, steps: Mapping[str, Step]
) -> dg.SensorResult:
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
    if load_study(project.file) != project.study:
        return dg.SensorResult(skip_reason="The study has changed. Reload the definitions.")
    with Workspace(project, offline=True) as workspace:
        batches = _next_batches(Survey(workspace, steps), current.tried)
    current.tried |= {Node(chosen[0].name, partition.key) for chosen, partition in batches}
    current.done = not batches
    requests = [
        dg.RunRequest(
            asset_selection=[dg.AssetKey(step.name) for step in chosen], partition_key=partition.key or None
        )
        for chosen, partition in batches
    ]
    return dg.SensorResult(requests, cursor=current.model_dump_json())


def build_sensor(project: Project, steps: Mapping[str, Step]) -> dg.SensorDefinition:
    @dg.sensor(
        name=SENSOR,
        description="After each run, brings every asset that calls no model up to date.",
        asset_selection=[dg.AssetKey(step.name) for step in steps.values() if step.ask is None],
        minimum_interval_seconds=3,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        try:
            return _follow(context, project, steps)
        except DriftBenchError as error:
            return dg.SensorResult(skip_reason=str(error))

    return sensor
