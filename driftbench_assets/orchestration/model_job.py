"""The job that takes one model through all its paid assets, and on to the report.

An asset job can hold assets of one set of partitions only, and chats, probes and samples differ in
theirs. So this job has one op, which does as `driftbench run` does and reports what it makes.
"""

from dataclasses import dataclass

import dagster as dg

from driftbench_assets.engine.graph import staleness_now
from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.project import Project
from driftbench_assets.engine.run import Phase, Run
from driftbench_assets.engine.step import Step
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import InputError
from driftbench_assets.experiments import open_project
from driftbench_assets.failures import as_one_error, explain
from driftbench_assets.orchestration.assets import WarningsInLog, failure_of
from driftbench_assets.orchestration.failed_partitions import mark_failed
from driftbench_assets.orchestration.in_process import PhaseRunner
from driftbench_assets.study.cells import make_key

MODEL_JOB = "run_model"


def model_calling(workspace: Workspace, step: Step, partition: Partition) -> str | None:
    """The model whose run makes this partition's calls: the one under test, also where a judge is called."""
    if step.calls is None or step.on_request:
        return None
    called = step.calls.model(workspace, partition)
    return None if called != partition.model and called in workspace.study.on_request else partition.model


def _models(workspace: Workspace) -> dict[str, str]:
    """By their partition keys."""
    staleness = staleness_now(workspace)
    names = (
        model_calling(workspace, step, partition)
        for step in staleness.steps.values()
        for partition in staleness.partitions(step)
    )
    return {make_key(name): name for name in names if name}


@dataclass
class _ModelRun(Run):
    under_test: str = ""

    def _is_chosen(self, step: Step, partition: Partition) -> bool:
        return step.calls is None or model_calling(self.workspace, step, partition) == self.under_test


def _run_model(workspace: Workspace, context: dg.OpExecutionContext) -> None:
    models = _models(workspace)
    if not context.has_partition_key:
        raise InputError(f"Choose a partition, which names the model: {', '.join(models)}.")
    if context.partition_key not in models:
        raise InputError(f"The study has no model {context.partition_key} any more. Reload the definitions.")

    def make(phase: Phase) -> None:
        PhaseRunner(workspace, phase, context).make_stages()

    run = _ModelRun(workspace, WarningsInLog(context.log), under_test=models[context.partition_key])
    if errors := run.finish(make):
        reasons = {node: explain(error) for node, error in run.failures.items()}
        mark_failed(staleness_now(workspace), reasons, context.instance)
        raise as_one_error(errors)


def build_model_jobs(project: Project, offline: bool, pooled: bool) -> list[dg.JobDefinition]:
    """The job, or none if no paid step is split by model."""
    with Workspace(project, offline=True) as loaded:  # Loading the definitions must download nothing.
        models = _models(loaded)
    if not models:
        return []

    # One model at a time, since each run also makes all that is free, for every model.
    @dg.op(pool=MODEL_JOB if pooled else None)
    def call_analyse_and_publish(context: dg.OpExecutionContext) -> None:
        # Not by the `study` resource: a browser keeps the Launchpad's config for the next study on this
        # port, whose run would then pay for the last one.
        with Workspace(open_project(str(project.file), project.warehouse), offline) as workspace:
            try:
                _run_model(workspace, context)
            except Exception as error:
                raise failure_of(error, workspace) from error

    @dg.job(
        name=MODEL_JOB,
        description="Brings one model up to date: its chats, probes, judgments and samples, and then the "
        "results and the report. Choose the model as the partition. It can cost money.",
        partitions_def=dg.StaticPartitionsDefinition(list(models)),
        # Unused. With none of its own, the job would get every resource, and their config in its Launchpad.
        resource_defs={"io_manager": dg.InMemoryIOManager()},  # type: ignore[no-untyped-call]
    )
    def job() -> None:
        call_analyse_and_publish()

    return [job]
