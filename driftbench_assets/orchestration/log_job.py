"""The job that reads a study's logs and makes all that is free.

It is one op, so that every step sees the logs as they were at its start, however they grow meanwhile.
"""

from dataclasses import dataclass

import dagster as dg

from driftbench_assets.engine.graph import staleness_now
from driftbench_assets.engine.partitions import Node, Partition, State
from driftbench_assets.engine.run import Run
from driftbench_assets.engine.step import Step
from driftbench_assets.engine.workspace import Project, Workspace
from driftbench_assets.errors import DriftBenchError, RefusedError
from driftbench_assets.experiments import open_project
from driftbench_assets.failures import explain
from driftbench_assets.orchestration.assets import WarningsInLog, failure_of
from driftbench_assets.orchestration.colours import mark_outdated, restore_fresh
from driftbench_assets.orchestration.history import mark_failed
from driftbench_assets.orchestration.in_process import MODEL_JOB, finish_in_op
from driftbench_assets.orchestration.partitions import register_days

LOG_JOB = "read_logs"


@dataclass
class _FreeRun(Run):
    def _is_chosen(self, step: Step, partition: Partition) -> bool:
        return not step.is_paid(partition)

    def _may_start(self, step: Step, partition: Partition, state: State) -> bool:
        # Nobody asked for this run, so only a gate's verdict may take the last report's results away.
        if step.partial and not all(isinstance(error, RefusedError) for error in self.failures.values()):
            return False
        return super()._may_start(step, partition, state)


def _read_inputs(workspace: Workspace, instance: dg.DagsterInstance) -> None:
    """A bad input stops a run before any step, so the logs' partitions are marked with its message."""
    try:
        workspace.read_inputs()
    except DriftBenchError as error:
        staleness = staleness_now(workspace)
        readers = (step for step in staleness.steps.values() if step.reads_logs)
        logs = [Node(step.name, p.key) for step in readers for p in staleness.partitions(step) if p.is_log]
        mark_failed(staleness, dict.fromkeys(logs, explain(error)), instance)
        raise


def _update(workspace: Workspace, context: dg.OpExecutionContext) -> None:
    _read_inputs(workspace, context.instance)
    try:
        finish_in_op(_FreeRun(workspace, WarningsInLog(context.log)), context)
    finally:
        if not workspace.preregistration.checked[1]:
            staleness = staleness_now(workspace)
            register_days(staleness, context.instance)
            mark_outdated(staleness, context.instance, paid_only=False)
            restore_fresh(staleness, context.instance)


def build_log_job(project: Project, offline: bool, pooled: bool) -> dg.JobDefinition | None:
    """None if the study has no log."""
    if not any(cell.recorded for cell in project.cells):
        return None

    # In the pool of `run_model`, which makes the same partitions.
    @dg.op(pool=MODEL_JOB if pooled else None)
    def read_analyse_and_publish(context: dg.OpExecutionContext) -> None:
        with Workspace(open_project(str(project.file), project.warehouse), offline) as workspace:
            try:
                _update(workspace, context)
            except Exception as error:
                raise failure_of(error, workspace) from error

    @dg.job(
        name=LOG_JOB,
        description="Reads what is new in the logs, and brings the results and the report up to date. It is "
        "free: it calls no model, and no judge.",
        resource_defs={"io_manager": dg.InMemoryIOManager()},  # type: ignore[no-untyped-call]
    )
    def job() -> None:
        read_analyse_and_publish()

    return job
