"""Shows the partitions that `run` failed to make as failed, with the reason.

Dagster marks a partition so only when an asset run that targets it fails.
"""

from collections.abc import Iterator, Mapping
from itertools import groupby

import dagster as dg

from driftbench_assets.engine.partitions import Node
from driftbench_assets.engine.staleness import Staleness
from driftbench_assets.failures import explain
from driftbench_assets.orchestration.instance import QUIET
from driftbench_assets.orchestration.partitions import partitions_of


def _ranges(keys: list[str], reasons: Mapping[str, str], joined: bool) -> Iterator[tuple[list[str], str]]:
    """Neighbours that failed for one reason share a run, so that a bad key does not cost a run a cell."""
    for reason, group in groupby(keys, reasons.get):
        if reason and joined:
            yield list(group), reason
        elif reason:
            yield from (([key], reason) for key in group)


def _fail(
    name: str,
    partitions: "dg.PartitionsDefinition | None",
    reason: str,
    instance: dg.DagsterInstance,
    tags: Mapping[str, str],
) -> None:
    @dg.asset(name=name, partitions_def=partitions)
    def failing() -> None:
        raise dg.Failure(reason, allow_retries=False)

    dg.materialize([failing], QUIET, instance, raise_on_error=False, tags=tags)


def mark_failed(
    staleness: Staleness,
    failures: Mapping[Node, Exception],
    instance: dg.DagsterInstance,
    tags: Mapping[str, str],
) -> None:
    for name in dict.fromkeys(node.asset for node in failures):
        step = staleness.steps[name]
        partitions = partitions_of(step.axis, staleness.workspace.study)
        reasons = {node.key: explain(error) for node, error in failures.items() if node.asset == name}
        keys = [partition.key for partition in staleness.partitions(step)]
        for group, reason in _ranges(keys, reasons, isinstance(partitions, dg.StaticPartitionsDefinition)):
            if partitions is None:
                target: Mapping[str, str] = {}
            elif len(group) == 1:
                target = partitions.get_tags_for_partition_key(group[0])
            else:
                prefix = "dagster/asset_partition_range"
                target = {f"{prefix}_start": group[0], f"{prefix}_end": group[-1]}
            _fail(name, partitions, reason, instance, {**tags, **target})
