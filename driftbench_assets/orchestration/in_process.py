"""Does `run`, or the UI's job `run_model`, in this process, as one op that reports on all that it makes.

An asset run can hold one set of partitions and the checks of one partition only, and costs about half a
second. A reported materialization costs far less.
"""

import logging
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import dagster as dg

from driftbench_assets.engine.calling import make_calls
from driftbench_assets.engine.execution import execute
from driftbench_assets.engine.graph import staleness_now
from driftbench_assets.engine.partitions import Node, Partition
from driftbench_assets.engine.run import Phase, Run
from driftbench_assets.engine.scheduler import Batch, stage_label
from driftbench_assets.engine.staleness import Staleness
from driftbench_assets.engine.step import Step
from driftbench_assets.engine.workspace import Project, Workspace
from driftbench_assets.errors import InputError
from driftbench_assets.experiments import open_project
from driftbench_assets.failures import as_one_error, explain
from driftbench_assets.orchestration.assets import WarningsInLog, failure_of
from driftbench_assets.orchestration.history import AssetEvents, mark_failed
from driftbench_assets.orchestration.instance import QUIET, driving
from driftbench_assets.orchestration.partitions import register_days
from driftbench_assets.study.cells import make_key


class PhaseRunner:
    def __init__(self, workspace: Workspace, phase: Phase, context: dg.OpExecutionContext) -> None:
        self._workspace, self._phase, self._log = workspace, phase, context.log
        register_days(staleness_now(workspace), context.instance)
        self._events = AssetEvents(workspace, context)
        self._log.setLevel(logging.INFO)  # dagster.yaml raises the level, to keep terminals quiet.

    def make_stages(self) -> None:
        for batches in self._phase.stages:
            self._make_stage(batches)
        self._events.finish()

    def _make_stage(self, batches: list[Batch]) -> None:
        progress, failures = self._phase.progress, self._phase.failures
        if batches[0].steps[0].calls:
            tasks = [(steps[0], partition) for steps, partition in batches]
            try:
                failures |= make_calls(self._workspace, tasks, progress, self._log, warm_up=True)
            except Exception as error:  # Nothing was paid for, or the ledger failed: it holds for them all.
                failures |= {Node(step.name, partition.key): error for step, partition in tasks}
        progress.begin(stage_label(batches), len(batches))
        days = staleness_now(self._workspace) if batches[0].partition.day else None
        for steps, partition in batches:
            for step in steps:
                node = Node(step.name, partition.key)
                if error_of_step := failures.get(node) or self._make(step, partition, days):
                    failures[node] = error_of_step
                    self._log.error(f"{node}: {self._workspace.study.report.masked(explain(error_of_step))}")
                    break
            progress.advance()

    def _make(self, step: Step, partition: Partition, shared: Staleness | None) -> Exception | None:
        try:
            outcome = execute(self._workspace, step, partition, shared)
            self._workspace.store.write(outcome.receipt, outcome.contents)
        except Exception as error:
            return error
        self._events.report(step, partition, outcome)
        return outcome.refusal


@contextmanager
def in_process_driver(workspace: Workspace) -> Iterator[Callable[[Phase], None]]:
    def run_phase(phase: Phase) -> None:
        earlier = set(phase.failures)

        def new_failures() -> dict[Node, str]:
            return {node: explain(error) for node, error in phase.failures.items() if node not in earlier}

        @dg.op(name=phase.name)
        def make(context: dg.OpExecutionContext) -> None:
            PhaseRunner(workspace, phase, context).make_stages()
            if failures := new_failures():
                raise _PhaseFailed(workspace.study.report.masked("\n".join(dict.fromkeys(failures.values()))))

        job = dg.GraphDefinition(f"driftbench_{phase.name}", node_defs=[make]).to_job()
        on_terminate = signal.getsignal(signal.SIGTERM)
        try:
            job.execute_in_process(QUIET, instance, tags=tags)
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
        except _PhaseFailed:
            mark_failed(staleness_now(workspace), new_failures(), instance)
        finally:
            if signal.getsignal(signal.SIGTERM) != on_terminate:  # Dagster leaves Ctrl-C's handler there.
                signal.signal(signal.SIGTERM, on_terminate)

    # Dagster cannot close its own unused event loop while a notebook's is running, and warns of that.
    warnings.filterwarnings("ignore", "coroutine 'BaseEventLoop.shutdown_asyncgens'")
    with driving(workspace.project) as (instance, tags):
        yield run_phase


class _PhaseFailed(dg.Failure):
    """The phase did all that it could, but some partitions failed."""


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
        if step.calls  # The others' partitions may come from the logs, which loading must not read.
        for partition in staleness.partitions(step)
    )
    return {make_key(name): name for name in names if name}


@dataclass
class _ModelRun(Run):
    under_test: str = ""

    def _is_chosen(self, step: Step, partition: Partition) -> bool:
        return (
            not step.is_paid(partition) or model_calling(self.workspace, step, partition) == self.under_test
        )


def _run_model(workspace: Workspace, context: dg.OpExecutionContext) -> None:
    models = _models(workspace)
    if not context.has_partition_key:
        raise InputError(f"Choose a partition, which names the model: {', '.join(models)}.")
    if context.partition_key not in models:
        raise InputError(f"The study has no model {context.partition_key} any more. Reload the definitions.")

    under_test = models[context.partition_key]
    finish_in_op(_ModelRun(workspace, WarningsInLog(context.log), under_test=under_test), context)


def finish_in_op(run: Run, context: dg.OpExecutionContext) -> None:
    def make(phase: Phase) -> None:
        PhaseRunner(run.workspace, phase, context).make_stages()

    if errors := run.finish(make):
        reasons = {node: explain(error) for node, error in run.failures.items()}
        mark_failed(staleness_now(run.workspace), reasons, context.instance)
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
