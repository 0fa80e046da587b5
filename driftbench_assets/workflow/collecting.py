"""Makes the calls of many cells side by side, so that a provider's bad hour does not land on one arm."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from driftbench_assets.experiments.erosion.chats.sessions import PREFLIGHT_SAMPLES
from driftbench_assets.llm.caller import Caller
from driftbench_assets.study.cells import ErosionCell
from driftbench_assets.workflow.execution import verify
from driftbench_assets.workflow.freshness import Survey
from driftbench_assets.workflow.steps import Node, Partition, Step
from driftbench_assets.workflow.workspace import Workspace

Task = tuple[Step, Partition]


class Progress(Protocol):
    def say(self, text: str) -> None: ...

    def begin(self, label: str, total: int) -> None: ...

    def advance(self) -> None: ...


def _replies_in(workspace: Workspace, partition: Partition) -> int:
    cell, inputs = partition.cells[0], workspace.inputs
    if isinstance(cell, ErosionCell):
        return 0 if cell.recorded else PREFLIGHT_SAMPLES + cell.sessions * inputs.erosion.turns
    return inputs.prompts.prompts.height * (cell.samples if cell.method == "sampled" else 1)


def collect(survey: Survey, tasks: Sequence[Task], progress: Progress) -> dict[Node, Exception]:
    """Leaves each cell's replies in `workspace.collected`, and returns the errors of the other cells."""
    workspace = survey.workspace
    for step, partition in tasks:
        verify(survey, step, partition)
    if replies := sum(_replies_in(workspace, partition) for _, partition in tasks):
        progress.begin("Replies", replies)
    errors: dict[Node, Exception] = {}

    async def ask(caller: Caller, step: Step, partition: Partition) -> None:
        assert step.ask is not None
        node = Node(step.name, partition.key)
        try:
            workspace.collected[node] = await step.ask(workspace, partition, caller)
        except Exception as error:  # One failing model does not stop the others.
            errors[node] = error

    async def ask_all() -> None:
        caller = Caller(workspace.study, workspace.ledger, workspace.offline, lambda *_: progress.advance())
        async with caller:
            await asyncio.gather(*(ask(caller, *task) for task in tasks))

    asyncio.run(ask_all())
    return errors
