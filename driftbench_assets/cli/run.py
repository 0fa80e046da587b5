"""`driftbench run`."""

import os
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from driftbench_assets.cli.printing import ProgressDisplay, say
from driftbench_assets.cli.status import print_outputs
from driftbench_assets.errors import DriftBenchError
from driftbench_assets.orchestration.broker import broker_url
from driftbench_assets.study import input_stamp
from driftbench_assets.study.loading import open_project
from driftbench_assets.workflow.freshness import Survey
from driftbench_assets.workflow.running import Batch, Materialize, Run
from driftbench_assets.workflow.steps import Node, Partition
from driftbench_assets.workflow.workspace import Workspace


def run_study(study: str | None, warehouse: Path | None, model: str | None, offline: bool) -> None:
    # A scheduler's polite stop gets the same grace for calls in flight as Ctrl-C.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with Workspace(open_project(study, warehouse), offline) as workspace:
            _run(workspace, model)
    except KeyboardInterrupt:
        advice = "Every reply so far is in the ledger: run the same command again to go on from here."
        if os.environ.get("DRIFTBENCH_BROKER"):
            advice += " Cells already on a worker finish, calls included; stop the workers to end them."
        raise DriftBenchError(f"Stopped. {advice}") from None


def _run(workspace: Workspace, model: str | None) -> None:
    calls_before = workspace.ledger.count() if workspace.has_ledger else 0
    project = workspace.project
    stamp = input_stamp.stamp_of(project.input_paths)
    with ExitStack() as stack:

        @cache
        def driver() -> Materialize:
            """Dagster loads only if there is work."""
            from driftbench_assets.orchestration.driver import in_process_driver
            from driftbench_assets.orchestration.worker_driver import worker_driver

            if broker_url():
                say("The work goes to the Celery workers, and waits until one is free.")
            return stack.enter_context((worker_driver if broker_url() else in_process_driver)(workspace))

        def materialize(batches: Sequence[Batch], advance: Callable[[], None]) -> dict[Node, Exception]:
            return driver()(batches, advance)

        run = Run(
            workspace, materialize, stack.enter_context(ProgressDisplay()), model, calls_here=not broker_url()
        )
        errors = run.finish()
    survey = Survey(workspace, run.steps)
    if survey.state(run.steps["warehouse"], Partition()).fresh:
        input_stamp.record(project.warehouse, project.input_paths, stamp)
    if report := survey.state(run.steps["report"], Partition()).receipt:
        say("\n".join(["", *report.notes, ""]))
        if workspace.has_ledger:
            calls, spent = workspace.ledger.count() - calls_before, workspace.ledger.spent_usd()
            say(f"{calls:,} new model calls. The study has cost ${spent:,.2f} in all.")
        print_outputs(survey)
    if errors:
        raise ExceptionGroup("The run is incomplete.", errors)
