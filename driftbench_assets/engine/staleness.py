"""Which partitions hold today's answer, and why the others do not."""

from collections.abc import Iterable, Mapping
from functools import cache

from driftbench_assets.engine.partitions import Axis, Node, Partition, State
from driftbench_assets.engine.shaping import Basis, Setting
from driftbench_assets.engine.step import Step, Steps
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.hashing import digest

_CODE = "the step's version"


class Staleness:
    """Reads each receipt once. After writing a partition, make a new one."""

    def __init__(self, workspace: Workspace, steps: Steps) -> None:
        self.workspace, self.steps = workspace, steps
        self._states: dict[Node, State] = {}
        self._entries = cache(lambda setting: list(Setting.entries(setting, workspace)))
        self._value = cache(lambda setting, name: Setting.read(setting, workspace, name))
        self._partitions = cache(lambda axis: Axis.partitions(axis, workspace.study))

    def partitions(self, step: Step) -> list[Partition]:
        return self._partitions(step.axis)

    def states(self, names: Iterable[str], within: Partition | None = None) -> dict[Node, State]:
        found = {
            Node(name, partition.key): self.state(self.steps[name], partition)
            for name in names
            for partition in self.partitions(self.steps[name])
            if within is None or within.overlaps(partition)
        }
        return {node: s for node, s in found.items() if s.receipt or not self.steps[node.asset].on_request}

    def is_fresh(self, name: str) -> bool:
        return all(state.fresh for state in self.states([name]).values())

    def settings(self, step: Step, partition: Partition) -> dict[str, str]:
        """The hash of each setting that shapes the partition, by the name that `status` gives it."""
        basis, values = self._basis(step, partition), dict[str, list[object]]()
        for setting in step.shaped_by:
            for name in self._entries(setting):
                if setting.bears_on(basis, name) and (value := self._value(setting, name)) is not None:
                    values.setdefault(setting.called, []).append([name, value])
        return {name: digest(value) for name, value in {_CODE: step.version, **values}.items()}

    def _basis(self, step: Step, partition: Partition) -> Basis:
        models = [name for cell in partition.cells for name in cell.models]
        if step.calls and (called := step.calls.model(self.workspace, partition)):
            models.append(called)
        # A step that is not split by embedder can use only the primary one.
        embedders = [partition.embedder] if partition.embedder else list(self.workspace.study.embedders)[:1]
        return Basis(step.parts, partition.cells, {"models": models, "embedders": embedders})

    def upstream_versions(self, step: Step, partition: Partition) -> dict[str, str]:
        return {
            str(node): state.receipt.version if state.receipt else f"{state.name}: {state.reason}"
            for node, state in self.states(step.needs, partition).items()
        }

    def state(self, step: Step, partition: Partition) -> State:
        node = Node(step.name, partition.key)
        if node not in self._states:
            self._states[node] = self._state_from_receipt(step, partition)
        return self._states[node]

    def _state_from_receipt(self, step: Step, partition: Partition) -> State:
        receipt = self.workspace.store.receipt(step.name, partition.key)
        if receipt is None:
            return State("missing", "not made yet")
        if not self.workspace.store.is_whole(receipt) or not step.is_intact(self.workspace):
            return State("missing", "one of its files is gone or damaged")
        if changed := _differing(self.settings(step, partition), receipt.settings):
            # Other code may name and hash its settings otherwise, so their differences say nothing.
            cause = "DriftBench's code" if _CODE in changed else ", ".join(changed)
            return State("stale", f"{cause} changed")
        for node, state in self.states(step.needs, partition).items():
            if not state.fresh and not step.partial:
                return State("stale", f"{node} is {state.name}")
        if changed := _differing(self.upstream_versions(step, partition), receipt.upstream):
            return State("stale", f"{changed[0]} changed")
        if not receipt.passed:
            return State("refused", " ".join(receipt.notes), receipt)
        return State("fresh", None, receipt)


def _differing(today: Mapping[str, str], stored: Mapping[str, str]) -> list[str]:
    return [name for name in {**today, **stored} if today.get(name) != stored.get(name)]
