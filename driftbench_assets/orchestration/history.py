"""What Dagster's history says of a partition, which is what the UI shows."""

from collections.abc import Mapping
from dataclasses import replace

import dagster as dg

from driftbench_assets.engine.partitions import UNPARTITIONED, Partition
from driftbench_assets.engine.staleness import Staleness
from driftbench_assets.engine.step import Step
from driftbench_assets.orchestration.partitions import mapping_between, partitions_of
from driftbench_assets.study.settings import StudySettings

CODE_VERSION = "dagster/code_version"
DATA_VERSION = "dagster/data_version"
INPUT_VERSION = "dagster/input_data_version/"
INPUT_POINTER = "dagster/input_event_pointer/"


def latest_materialization(
    instance: dg.DagsterInstance, asset: str, key: str = "", before: int | None = None
) -> dg.EventLogRecord | None:
    """Of any partition, if there is no `key`."""
    wanted = dg.AssetRecordsFilter(
        dg.AssetKey(asset), asset_partitions=[key] if key else None, before_storage_id=before
    )
    return next(iter(instance.fetch_materializations(wanted, limit=1).records), None)


def tags_of(record: dg.EventLogRecord | None) -> Mapping[str, str]:
    return (record and record.asset_materialization and record.asset_materialization.tags) or {}


def keys_with_status(instance: dg.DagsterInstance, step: Step, study: StudySettings, status: str) -> set[str]:
    if (partitions := partitions_of(step.axis, study)) is None:
        return set()
    found = instance.get_status_by_partition(
        dg.AssetKey(step.name), partitions.get_partition_keys(), partitions
    )
    return {key for key, each in (found or {}).items() if each and each.name == status}


class History:
    """Reads each record once. A partition that is reported again with the same data changes no answer."""

    def __init__(self, instance: dg.DagsterInstance, staleness: Staleness) -> None:
        self._instance, self._staleness = instance, staleness
        self._tags: dict[tuple[str, str, int | None], Mapping[str, str]] = {}

    def materialized(self, step: Step) -> set[str]:
        """The keys of the green partitions: neither missing, nor failed, nor under way."""
        if step.axis != UNPARTITIONED:
            return keys_with_status(self._instance, step, self._staleness.workspace.study, "MATERIALIZED")
        for record in self._instance.get_asset_records([dg.AssetKey(step.name)]):
            made, last_run = record.asset_entry.last_materialization, record.asset_entry.last_run_id
            if made and made.run_id == (last_run or ""):
                return {""}
        return set()

    def is_unsynced(self, step: Step, partition: Partition) -> bool:
        """Dagster says so after any change to a parent, even to a gate that passes again."""
        tags = self._latest_tags(step.name, partition.key)
        recorded_parents = {tag.removeprefix(INPUT_VERSION) for tag in tags if tag.startswith(INPUT_VERSION)}
        if tags.get(CODE_VERSION) != str(step.version) or recorded_parents != set(step.parents):
            return True
        for parent in (self._staleness.steps[name] for name in step.parents):
            pointer = tags.get(INPUT_POINTER + parent.name, "")
            for key in self._mapped_keys(parent, step, partition):
                then = self._latest_tags(parent.name, key, int(pointer) + 1) if pointer.isdigit() else {}
                if then.get(DATA_VERSION) != self._latest_tags(parent.name, key).get(DATA_VERSION):
                    return True
        return False

    def _mapped_keys(self, parent: Step, step: Step, partition: Partition) -> list[str]:
        """At least those that Dagster takes for the partition's parents."""
        mapping = mapping_between(parent.axis, step.axis, self._staleness.workspace.study)
        within = Partition() if isinstance(mapping, dg.AllPartitionMapping) else replace(partition, cell=None)
        if parent.axis == step.axis:
            within = partition
        return [each.key for each in self._staleness.partitions(parent) if within.overlaps(each)]

    def _latest_tags(self, asset: str, key: str, before: int | None = None) -> Mapping[str, str]:
        if (asset, key, before) not in self._tags:
            record = latest_materialization(self._instance, asset, key, before)
            self._tags[asset, key, before] = tags_of(record)
        return self._tags[asset, key, before]
