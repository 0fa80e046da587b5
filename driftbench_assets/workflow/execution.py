"""Makes one partition: verify the lock and the gates, call the step's function, describe the outcome."""

import asyncio
import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from driftbench_assets.errors import RefusedError
from driftbench_assets.gate import Gate
from driftbench_assets.llm.caller import Caller
from driftbench_assets.storage.common_tables import GATES
from driftbench_assets.storage.partitions import Receipt, encode
from driftbench_assets.workflow import readiness
from driftbench_assets.workflow.freshness import Survey
from driftbench_assets.workflow.graph import PREREGISTRATION, build_graph
from driftbench_assets.workflow.repeat_payments import require_whole_ledger
from driftbench_assets.workflow.steps import Node, Partition, Result, Step, Work
from driftbench_assets.workflow.workspace import Workspace


@dataclass(frozen=True)
class Outcome:
    """A partition that is ready to be stored. With no `contents`, the stored one is still fresh."""

    receipt: Receipt
    contents: dict[Path, bytes]
    gates: list[Gate]

    @property
    def refusal(self) -> RefusedError | None:
        return None if self.receipt.passed else RefusedError("\n".join(self.receipt.notes))


def verify(survey: Survey, step: Step, partition: Partition) -> None:
    """Every route to a step comes through here, so none gets past the lock or a failed or stale gate."""
    preregistration = survey.workspace.preregistration
    # The lock's own asset goes on, to report the difference as a failed check.
    if step is not PREREGISTRATION or not preregistration.checked[1]:
        preregistration.enforce()
    for node, state in survey.states(step.required, partition).items():
        if state.name == "refused":
            raise RefusedError(f"{step.name} cannot start. {state.reason}")
        if not state.fresh:
            raise RefusedError(
                f"{Node(step.name, partition.key)} cannot start, because {node} is {state.name} "
                f"({state.reason}). Materialize {node.asset} first, or use `driftbench run`."
            )


def execute(workspace: Workspace, step: Step, partition: Partition) -> Outcome:
    workspace.started.append(Node(step.name, partition.key))
    survey = Survey(workspace, build_graph(workspace.study))
    verify(survey, step, partition)
    state = survey.state(step, partition)
    if state.fresh and state.receipt:
        return Outcome(state.receipt, {}, _stored_gates(workspace, state.receipt))
    # Taken before the work, so that whatever changes meanwhile leaves the partition stale.
    settings, versions = survey.settings(step, partition), survey.upstream_versions(step, partition)
    upstream = survey.states(step.needs, partition)
    result = step.compute(Work(workspace, partition, upstream, _replies(workspace, step, partition)))
    blank = Receipt(asset=step.name, key=partition.key, settings=settings, upstream=versions)
    return _describe(workspace, step, result, blank)


def _replies(workspace: Workspace, step: Step, partition: Partition) -> Any:
    if (ask := step.ask) is None:
        return None
    if (node := Node(step.name, partition.key)) in workspace.collected:
        return workspace.collected.pop(node)
    readiness.check_cells(workspace, partition.cells)
    if not workspace.offline:
        require_whole_ledger(workspace)
        workspace.preregistration.anchor()

    async def ask_alone() -> Any:
        async with Caller(workspace.study, workspace.ledger, workspace.offline) as caller:
            return await ask(workspace, partition, caller)

    return asyncio.run(ask_alone())


def _describe(workspace: Workspace, step: Step, result: Result, blank: Receipt) -> Outcome:
    key = result.gates_key or blank.key
    failed = [gate for gate in result.gates if gate.blocking and not gate.passed]
    frames = [] if failed else [(table, result.frames[table.name]) for table in step.tables]
    if result.gates:
        place = {"partition_key": key, "asset": step.name}
        rows = [
            place | {"gate" if k == "name" else k: v for k, v in asdict(gate).items()}
            for gate in result.gates
        ]
        frames.append((GATES, GATES.frame(rows)))
    encoded = {table.name: encode(table, frame) for table, frame in frames}
    reasons = [f"The gate {gate.name} failed{f' for {key}' if key else ''}. {gate.detail}" for gate in failed]
    receipt = blank.model_copy(
        update={
            "passed": not failed,
            "files": {name: file for name, (file, _) in encoded.items()},
            "rows": {table.name: frame.height for table, frame in frames},
            "outputs": {
                name: hashlib.sha256(content).hexdigest() for name, content in result.outputs.items()
            },
            "notes": reasons or list(result.notes),
        }
    )
    contents = {workspace.store.path(receipt, name): content for name, (_, content) in encoded.items()}
    contents |= {workspace.project.warehouse / name: content for name, content in result.outputs.items()}
    return Outcome(receipt, contents, list(result.gates))


def _stored_gates(workspace: Workspace, receipt: Receipt) -> list[Gate]:
    if GATES.name not in receipt.files:
        return []
    columns = workspace.store.read(receipt, GATES.name).select(
        "gate", "passed", "value", "threshold", "detail", "blocking"
    )
    return [Gate(*row) for row in columns.iter_rows()]
