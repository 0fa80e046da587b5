"""Reads and writes Dagster's history of each partition, which is what the UI shows.

The UI shows a partition as failed by the last asset run that targeted it. So each such mark is a short
run of assets that have the real ones' names and do no work.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

import dagster as dg

from driftbench_assets.engine.execution import MadePartition
from driftbench_assets.engine.graph import staleness_now
from driftbench_assets.engine.partitions import UNPARTITIONED, Axis, Node, Partition
from driftbench_assets.engine.staleness import Staleness
from driftbench_assets.engine.step import Step
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.orchestration import metadata
from driftbench_assets.orchestration.instance import QUIET
from driftbench_assets.orchestration.metadata import outline
from driftbench_assets.orchestration.partitions import (
    dagster_key,
    in_dagsters_order,
    mapping_between,
    partitions_of,
    run_tags,
)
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
    keys = partitions.get_partition_keys(dynamic_partitions_store=instance)
    found = instance.get_status_by_partition(dg.AssetKey(step.name), keys, partitions)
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
        if partition.day:  # Dagster knows of no parent partitions of a day.
            return False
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
        if parent.axis.days:  # All days have one data version, so the latest stands for them.
            return [""]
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


MARKING_TAG = "driftbench/marking"
_MARKING_JOB, _CLEARING_JOB = "driftbench_needs_a_run", "driftbench_clear_failures"


def _ranges(
    staleness: Staleness, axis: Axis, reasons: Mapping[Node, str], instance: dg.DagsterInstance
) -> Iterator[tuple[list[Partition], dict[str, str]]]:
    """Neighbours with the same reasons share a run, so that a bad key does not cost a run a cell."""
    names = [name for name, step in staleness.steps.items() if step.axis == axis]

    def described(partition: Partition) -> tuple[str | None, dict[str, str]]:
        nodes = (Node(name, partition.key) for name in names)
        return partition.embedder, {node.asset: reasons[node] for node in nodes if node in reasons}

    partitions = in_dagsters_order(staleness, staleness.steps[names[0]], instance)
    for (_, by_asset), group in groupby(partitions, described):
        if by_asset:
            yield list(group), by_asset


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
            shown = {"reason": dg.MetadataValue.md(outline(reason.splitlines()))}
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
        for group, by_asset in _ranges(staleness, axis, reasons, instance):
            assets = [_marking_assets(partitions, group, by_asset)]
            job = dg.Definitions(assets, jobs=[dg.define_asset_job(name)]).resolve_job_def(name)
            tags = {MARKING_TAG: "true", **run_tags(partitions, group)}
            job.execute_in_process(QUIET, instance, raise_on_error=False, tags=tags)


def mark_failed(staleness: Staleness, reasons: Mapping[Node, str], instance: dg.DagsterInstance) -> None:
    masked = staleness.workspace.study.report.masked
    _run_marks(_MARKING_JOB, staleness, {node: masked(text) for node, text in reasons.items()}, instance)


def clear_failures(staleness: Staleness, nodes: Iterable[Node], instance: dg.DagsterInstance) -> None:
    """A reported materialization turns a partition green, but leaves the failed run's banner on its page."""
    _run_marks(_CLEARING_JOB, staleness, dict.fromkeys(nodes, ""), instance)


class AssetEvents:
    def __init__(self, workspace: Workspace, context: dg.OpExecutionContext) -> None:
        self._workspace, self._context, self._instance = workspace, context, context.instance
        self._input_tags: dict[str, dict[str, str]] = {}
        failed_runs = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE])
        self._any_run_failed = self._instance.get_runs_count(failed_runs) > 0
        self._failed_keys: dict[str, set[str]] = {}
        self._mended: list[Node] = []

    def report(self, step: Step, partition: Partition, outcome: MadePartition) -> None:
        key = dagster_key(partitions_of(step.axis, self._workspace.study), partition)
        if not outcome.refusal:
            if self._was_failed(step, partition):
                self._mended.append(Node(step.name, partition.key))
            shown = metadata.materialization_metadata(self._workspace, step, outcome)
            tags = self._version_tags(step, outcome)
            self._context.log_event(
                dg.AssetMaterialization(step.name, metadata=shown, partition=key, tags=tags)
            )
            self._input_tags.pop(step.name, None)
        blocking = {check.name for check in step.checks if check.blocking}
        for result in metadata.check_results(
            self._workspace.study.report, step, outcome.gates, refused=bool(outcome.refusal)
        ):
            evaluation = dg.AssetCheckEvaluation(
                dg.AssetKey(step.name),
                str(result.check_name),
                result.passed,
                result.metadata,
                severity=result.severity,
                description=result.description,
                blocking=result.check_name in blocking,
                partition=key,
            )
            self._context.log_event(evaluation)  # type: ignore[arg-type]  # Dagster's annotation lacks it.

    def finish(self) -> None:
        clear_failures(staleness_now(self._workspace), self._mended, self._instance)

    def _was_failed(self, step: Step, partition: Partition) -> bool:
        if self._any_run_failed and step.name not in self._failed_keys:
            study = self._workspace.study
            self._failed_keys[step.name] = keys_with_status(self._instance, step, study, "FAILED")
        return partition.key in self._failed_keys.get(step.name, ())

    def _version_tags(self, step: Step, outcome: MadePartition) -> dict[str, str]:
        """The tags from which the UI tells that an asset is unsynced."""
        tags = {
            CODE_VERSION: str(step.version),
            DATA_VERSION: metadata.data_version(step, outcome),
            "dagster/data_version_is_user_provided": "true",
        }
        for parent in step.parents:
            if parent not in self._input_tags:
                self._input_tags[parent] = self._latest(parent)
            tags |= self._input_tags[parent]
        return tags

    def _latest(self, asset: str) -> dict[str, str]:
        record = latest_materialization(self._instance, asset)
        return {
            INPUT_VERSION + asset: tags_of(record).get(DATA_VERSION, "INITIAL"),
            INPUT_POINTER + asset: str(record.storage_id) if record else "NULL",
        }
