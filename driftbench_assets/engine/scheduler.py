"""Decides what is due next, for `run` and for the automation alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from driftbench_assets.engine.graph import preregistration, staleness_now
from driftbench_assets.engine.partitions import Axis, Node, Partition, State
from driftbench_assets.engine.staleness import Staleness
from driftbench_assets.engine.step import Step, Steps
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.report.wording import capitalized, listed


class Batch(NamedTuple):
    """Steps to make on one partition, in this order."""

    steps: Sequence[Step]
    partition: Partition


def stage_label(batches: Sequence[Batch]) -> str:
    """What the stage does, in the user's terms."""
    first = batches[0].steps[0]
    models = listed(dict.fromkeys(partition.model for _, partition in batches if partition.model), 3)
    if first.calls and not any(steps[0].is_paid(partition) for steps, partition in batches):
        return f"Reading the recorded chats ({models})"
    if first.calls:
        activities = dict.fromkeys(steps[0].calls.activity for steps, _ in batches if steps[0].calls)
        return capitalized(listed(activities)) + (f" ({models})" if models else "")
    if first.axis.days:
        return f"Counting by day ({models})"
    if first.partial:
        return "Writing the figures, the report and the database"
    return f"Scoring and analysing the replies ({models})" if models else "Checking the inputs"


def waves(steps: Steps) -> dict[str, int]:
    """For each step, the most paid steps on one path to it, itself included."""
    found: dict[str, int] = {}
    for name, step in steps.items():
        found[name] = max((found[parent] for parent in step.parents), default=0) + bool(step.calls)
    return found


def _stages(steps: Steps) -> list[list[Step]]:
    """Groups of steps, each needing only earlier groups or its own earlier steps on the same partition.

    All paid steps of a wave form one group, so that their calls are interleaved.
    """
    wave, depth = waves(steps), dict[str, int]()
    stages: dict[tuple[bool, int, int, Axis | None], list[Step]] = {}
    for name, step in steps.items():
        parents = [steps[parent] for parent in step.parents if wave[parent] == wave[name]]
        depths = (depth[parent.name] + (bool(parent.calls) or parent.axis != step.axis) for parent in parents)
        depth[name] = max(depths, default=0)
        if step.partial:
            stages.setdefault((True, 0, 0, step.axis), []).append(step)
        else:
            axis = None if step.calls else step.axis
            stages.setdefault((False, wave[name], depth[name], axis), []).append(step)
    return [stages[key] for key in sorted(stages, key=lambda key: key[:3])]


@dataclass
class Scheduler:
    workspace: Workspace
    may_start: Callable[[Step, Partition, State], bool]
    tried: set[Node] = field(default_factory=set)
    """No step leads a batch twice, so a failure cannot loop. The steps behind it get a batch of their own."""

    def next_batches(self) -> list[Batch]:
        """The earliest work that can start, as batches that do not depend on each other. Empty when done."""
        staleness = staleness_now(self.workspace)
        lock_refuses = self.workspace.preregistration.checked[1]
        for stage in [[preregistration]] if lock_refuses else _stages(staleness.steps):
            groups = [[step] for step in stage] if stage[0].calls else [stage]
            batches = [
                Batch(due, partition)
                for steps in groups
                for partition in staleness.partitions(steps[0])
                if (due := self._due(staleness, steps, partition))
            ]
            if batches:
                self.tried |= {Node(steps[0].name, partition.key) for steps, partition in batches}
                return batches
        return []

    def _due(self, staleness: Staleness, steps: Sequence[Step], partition: Partition) -> list[Step]:
        """Those that are not fresh or follow one that is due, and can start once the earlier ones end."""
        due: dict[str, Step] = {}
        for step in steps:
            state = staleness.state(step, partition)
            if state.fresh and due.keys().isdisjoint(step.needs):
                continue
            if Node(step.name, partition.key) in self.tried or not self.may_start(step, partition, state):
                continue
            required = staleness.required(step, partition)
            if all(parent.fresh or node.asset in due for node, parent in required.items()):
                due[step.name] = step
        return list(due.values())
