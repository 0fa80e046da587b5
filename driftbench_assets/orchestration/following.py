"""The sensor that brings everything free up to date, and makes the UI agree with the receipts.

A partition is then green if, and only if, it is fresh. Dagster goes by its history of runs: it cannot see a
change to one partition's settings, nor that a partition is intact after a run on it was refused.
"""

from collections.abc import Iterator
from itertools import chain

import dagster as dg
from pydantic import BaseModel

from driftbench_assets.engine.execution import stored_outcome
from driftbench_assets.engine.graph import staleness_now
from driftbench_assets.engine.partitions import Node, Partition, State
from driftbench_assets.engine.scheduler import Scheduler
from driftbench_assets.engine.staleness import Staleness
from driftbench_assets.engine.step import Step, Steps
from driftbench_assets.engine.workspace import Project, Workspace
from driftbench_assets.errors import DriftBenchError
from driftbench_assets.experiments import open_project
from driftbench_assets.hashing import digest
from driftbench_assets.orchestration.history import MARKING_TAG, AssetEvents, History, mark_failed
from driftbench_assets.orchestration.in_process import MODEL_JOB, model_calling
from driftbench_assets.orchestration.instance import (
    QUIET,
    UNFINISHED,
    close_orphans,
    dagster_home,
    is_being_driven,
)
from driftbench_assets.storage.partitions import Receipt
from driftbench_assets.study.cells import make_key
from driftbench_assets.study.locating import stamp_of


def _cause(staleness: Staleness, step: Step, partition: Partition) -> tuple[Step, Partition]:
    """The earliest partition that keeps this one from being fresh, which may be itself."""
    for parent in (staleness.steps[name] for name in step.needs):
        for each in staleness.partitions(parent):
            if partition.overlaps(each) and not staleness.state(parent, each).fresh:
                return _cause(staleness, parent, each)
    return step, partition


def _reason(staleness: Staleness, step: Step, partition: Partition) -> str:
    """In short lines, since a wide preview below it keeps the UI from wrapping them."""
    state = staleness.state(step, partition)
    lines = [f"Needs a run: {str(state.reason).rstrip('.')} ({step.name})."]
    if step.calls is None:
        lines += ["Mend the gate or step that failed, and press Reload."]
    elif model := model_calling(staleness.workspace, step, partition):
        lines += [
            f"Launch {MODEL_JOB} from its Launchpad, with the partition “{make_key(model)}”.",
            f"Or materialize “Failed and missing” in the job {step.calls.job}.",
        ]
    else:
        lines += [f"Materialize it with the job {step.calls.job}."]
    return "\n".join(lines)


def mark_outdated(staleness: Staleness, instance: dg.DagsterInstance, paid_only: bool) -> None:
    """Marks them as failed, since the UI selects only the failed and the missing, and none can be wiped."""
    history, reasons = History(instance, staleness), {}
    for step in (step for step in staleness.steps.values() if not step.partial):
        outdated = [each for each in staleness.partitions(step) if not staleness.state(step, each).fresh]
        green = history.materialized(step) if outdated else set()
        for partition in (each for each in outdated if each.key in green):
            cause, where = _cause(staleness, step, partition)
            if cause.calls or not paid_only:
                reasons[Node(step.name, partition.key)] = _reason(staleness, cause, where)
    mark_failed(staleness, reasons, instance)


def _wrongly_shown(staleness: Staleness, history: History) -> Iterator[tuple[Step, Partition, Receipt]]:
    """The fresh partitions that the UI shows as failed, missing or unsynced."""
    for step in staleness.steps.values():
        green = history.materialized(step)
        for partition in staleness.partitions(step):
            state, gates = staleness.state(step, partition), staleness.states(step.gated_by, partition)
            # Behind a gate that does not pass, a failure still holds.
            if not (state.receipt and state.fresh and all(gate.fresh for gate in gates.values())):
                continue
            if partition.key not in green or history.is_unsynced(step, partition):
                yield step, partition, state.receipt


def restore_fresh(staleness: Staleness, instance: dg.DagsterInstance) -> None:
    """In a run, since Dagster stores only one result outside runs for each check of a partition."""
    wrong = _wrongly_shown(staleness, History(instance, staleness))
    if (first := next(wrong, None)) is None:
        return

    @dg.op
    def report_again(context: dg.OpExecutionContext) -> None:
        events = AssetEvents(staleness.workspace, context)
        for step, partition, receipt in chain([first], wrong):
            events.report(step, partition, stored_outcome(staleness.workspace, receipt))
        events.finish()

    job = dg.GraphDefinition("driftbench_still_fresh", node_defs=[report_again]).to_job()
    job.execute_in_process(QUIET, instance, tags={MARKING_TAG: "true"})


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
