"""Makes the UI agree with the receipts, so that a partition is green if, and only if, it is fresh.

Dagster goes by its history of runs: it cannot see a change to one partition's settings, nor that a partition
is intact after a run on it was refused.
"""

from collections.abc import Iterator
from itertools import chain

import dagster as dg

from driftbench_assets.engine.execution import stored_outcome
from driftbench_assets.engine.partitions import Node, Partition
from driftbench_assets.engine.staleness import Staleness
from driftbench_assets.engine.step import Step
from driftbench_assets.orchestration.history import MARKING_TAG, AssetEvents, History, mark_failed
from driftbench_assets.orchestration.in_process import MODEL_JOB, model_calling
from driftbench_assets.orchestration.instance import (
    QUIET,
)
from driftbench_assets.storage.partitions import Receipt
from driftbench_assets.study.cells import make_key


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
    if step.calls is None or not step.is_paid(partition):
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
            if cause.is_paid(where) or not paid_only:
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
