"""Brings a study up to date: gates first, then all calls at once, then everything that follows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from driftbench_assets.errors import InputError
from driftbench_assets.study.loading import did_you_mean
from driftbench_assets.workflow import readiness
from driftbench_assets.workflow.calls import missing_calls
from driftbench_assets.workflow.collecting import Progress, Task, collect
from driftbench_assets.workflow.freshness import Survey
from driftbench_assets.workflow.graph import PREREGISTRATION, build_graph
from driftbench_assets.workflow.repeat_payments import renamed_study_warnings, require_whole_ledger
from driftbench_assets.workflow.steps import Axis, Node, Partition, Step
from driftbench_assets.workflow.workspace import Workspace

Batch = tuple[Sequence[Step], Partition]
"""Steps that run together on one partition, as one Dagster run."""
Materialize = Callable[[Sequence[Batch], Callable[[], None]], dict[Node, Exception]]
"""Runs independent batches, calls back after each, and returns what failed."""


def pending_steps(survey: Survey, steps: Sequence[Step], partition: Partition) -> list[Step]:
    """Those of the steps that are not fresh, and can be made once the earlier ones among them are."""
    pending: dict[str, Step] = {}
    for step in steps:
        ready = all(
            state.fresh or node.asset in pending
            for node, state in survey.states(step.required, partition).items()
        )
        if ready and (pending.keys() & set(step.needs) or not survey.state(step, partition).fresh):
            pending[step.name] = step
    return list(pending.values())


@dataclass
class Run:
    workspace: Workspace
    materialize: Materialize
    progress: Progress
    model: str | None = None
    calls_here: bool = True
    """False where workers make each cell's calls."""

    def __post_init__(self) -> None:
        self.steps = build_graph(self.workspace.study)
        self.errors: dict[Node, Exception] = {}

    def finish(self) -> list[Exception]:
        """Does all that can be done, and returns the failures."""
        workspace, steps = self.workspace, list(self.steps.values())
        self._check_model_name()
        readiness.check_inputs(workspace)
        for note in workspace.inputs.notes():
            self.progress.say(note)
        if workspace.preregistration.checked[1]:
            self._bring_up_to_date([PREREGISTRATION])
            return list(self.errors.values())
        published = self._survey().state(self.steps["warehouse"], Partition()).fresh
        if not workspace.offline and (self._paid_tasks() or not published):
            require_whole_ledger(workspace)
        workspace.preregistration.enforce()
        readiness.check_cells(
            workspace, [cell for _, partition in self._paid_tasks() for cell in partition.cells]
        )
        self._bring_up_to_date([step for step in steps if step.axis is Axis.NONE and not step.partial])
        self._bring_up_to_date([step for step in steps if step.axis is Axis.EMBEDDER])
        if not self.errors:  # A failed gate in either experiment stops all spending.
            self._call_models()
            for axis in Axis:
                if axis.unit:
                    self._bring_up_to_date([step for step in steps if step.axis is axis])
        if not any(
            isinstance(error, InputError) and not self.steps[node.asset].ask
            for node, error in self.errors.items()
        ):
            self._bring_up_to_date([step for step in steps if step.partial])
        return list(self.errors.values())

    def _survey(self) -> Survey:
        return Survey(self.workspace, self.steps)

    def _check_model_name(self) -> None:
        study = self.workspace.study
        paid = [step for step in self.steps.values() if step.ask]
        names = list(dict.fromkeys(p.cells[0].model for step in paid for p in step.axis.partitions(study)))
        if self.model is not None and self.model not in names:
            raise InputError(
                f"No run of the study uses the model `{self.model}`. {did_you_mean(self.model, names)}"
            )

    def _is_chosen(self, step: Step, partition: Partition) -> bool:
        return step.ask is None or self.model in (None, partition.model)

    def _paid_tasks(self) -> list[Task]:
        survey = self._survey()
        return [
            (step, partition)
            for step in self.steps.values()
            if step.ask
            for partition in survey.partitions(step)
            if self._is_chosen(step, partition) and not survey.state(step, partition).fresh
        ]

    def _call_models(self) -> None:
        survey, tasks = self._survey(), self._paid_tasks()
        for step, partition in tasks:
            state = survey.state(step, partition)
            for notice in step.notices(self.workspace, partition):
                self.progress.say(notice)
            if (
                state.name == "stale"
                and step.ask
                and (needed := len(missing_calls(self.workspace, partition.cells[0])))
            ):
                self.progress.say(
                    f"{partition.key} had results, but {state.reason}: it needs {needed:,} new calls."
                )
        if tasks and not self.workspace.offline:
            self.workspace.preregistration.anchor()
            for warning in renamed_study_warnings(self.workspace):
                self.progress.say(f"Warning: {warning}")
        if tasks and self.calls_here:
            self.errors |= collect(survey, tasks, self.progress)

    def _pending(self, survey: Survey, steps: Sequence[Step], partition: Partition) -> list[Step]:
        untried = [step for step in steps if Node(step.name, partition.key) not in self.errors]
        return pending_steps(survey, [s for s in untried if self._is_chosen(s, partition)], partition)

    def _bring_up_to_date(self, steps: Sequence[Step]) -> None:
        """The steps share an axis. A failure ends its batch, so the rest of that batch is tried again."""
        while steps:
            survey = self._survey()
            batches = [(self._pending(survey, steps, p), p) for p in survey.partitions(steps[0])]
            if not (batches := [batch for batch in batches if batch[0]]):
                return
            names = list(dict.fromkeys(step.name for pending, _ in batches for step in pending))
            self.progress.begin(names[0] + (f" and {len(names) - 1} more" if names[1:] else ""), len(batches))
            failures = self.materialize(batches, self.progress.advance)
            if not failures.keys() - self.errors.keys():
                return
            self.errors |= failures
