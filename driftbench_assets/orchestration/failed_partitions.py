"""Shows partitions as failed, with the reason, and takes that back.

The UI goes by the last asset run that targeted a partition. So each mark is a short run of assets
that have the real ones' names and do no work.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

import dagster as dg

from driftbench_assets.engine.partitions import Axis, Node, Partition
from driftbench_assets.engine.staleness import Staleness
from driftbench_assets.orchestration import markdown
from driftbench_assets.orchestration.instance import QUIET
from driftbench_assets.orchestration.partitions import dagster_key, partitions_of

MARKING_TAG = "driftbench/marking"
_MARKING_JOB, _CLEARING_JOB = "driftbench_needs_a_run", "driftbench_clear_failures"


def _ranges(
    staleness: Staleness, axis: Axis, reasons: Mapping[Node, str]
) -> Iterator[tuple[list[Partition], dict[str, str]]]:
    """Neighbours with the same reasons share a run, so that a bad key does not cost a run a cell."""
    names = [name for name, step in staleness.steps.items() if step.axis == axis]

    def described(partition: Partition) -> tuple[str | None, dict[str, str]]:
        nodes = (Node(name, partition.key) for name in names)
        return partition.embedder, {node.asset: reasons[node] for node in nodes if node in reasons}

    for (_, by_asset), group in groupby(axis.partitions(staleness.workspace.study), described):
        if by_asset:
            yield list(group), by_asset


def _target(partitions: "dg.PartitionsDefinition | None", group: list[Partition]) -> Mapping[str, str]:
    if partitions is None:
        return {}
    if len(group) == 1:
        return partitions.get_tags_for_partition_key(group[0].key)
    prefix = "dagster/asset_partition_range"
    return {f"{prefix}_start": group[0].key, f"{prefix}_end": group[-1].key}


def _marking_assets(
    partitions: "dg.PartitionsDefinition | None", group: list[Partition], reasons: Mapping[str, str]
) -> dg.AssetsDefinition:
    specs = [dg.AssetSpec(name, partitions_def=partitions, skippable=True) for name in reasons]

    @dg.multi_asset(specs=specs)
    def mark(context: dg.AssetExecutionContext) -> Iterator[Any]:
        if not any(reasons.values()):
            return
        # A partition's own page shows an observation, but a failure only as a link to the run.
        for name, reason in reasons.items():
            shown = {"reason": dg.MetadataValue.md(markdown.outline(reason.splitlines()))}
            for partition in group:
                yield dg.AssetObservation(name, partition=dagster_key(partitions, partition), metadata=shown)
        raise dg.Failure("\n".join(dict.fromkeys(reasons.values())), allow_retries=False)

    return mark


def _run_marks(
    name: str, staleness: Staleness, reasons: Mapping[Node, str], instance: dg.DagsterInstance
) -> None:
    """The runs fail with the reasons, or succeed if those are empty."""
    for axis in dict.fromkeys(staleness.steps[node.asset].axis for node in reasons):
        partitions = partitions_of(axis, staleness.workspace.study)
        for group, by_asset in _ranges(staleness, axis, reasons):
            assets = [_marking_assets(partitions, group, by_asset)]
            job = dg.Definitions(assets, jobs=[dg.define_asset_job(name)]).resolve_job_def(name)
            tags = {MARKING_TAG: "true", **_target(partitions, group)}
            job.execute_in_process(QUIET, instance, raise_on_error=False, tags=tags)


def mark_failed(staleness: Staleness, reasons: Mapping[Node, str], instance: dg.DagsterInstance) -> None:
    masked = staleness.workspace.study.report.masked
    _run_marks(_MARKING_JOB, staleness, {node: masked(text) for node, text in reasons.items()}, instance)


def clear_failures(staleness: Staleness, nodes: Iterable[Node], instance: dg.DagsterInstance) -> None:
    """A reported materialization turns a partition green, but leaves the failed run's banner on its page."""
    _run_marks(_CLEARING_JOB, staleness, dict.fromkeys(nodes, ""), instance)
