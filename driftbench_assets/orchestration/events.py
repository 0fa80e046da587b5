"""Reports a partition that `run` made, with the same metadata, checks and versions as its asset gives."""

import dagster as dg

from driftbench_assets.engine.execution import Outcome
from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.step import Step
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.orchestration import metadata
from driftbench_assets.orchestration.partitions import partitions_of


class AssetEvents:
    def __init__(self, workspace: Workspace, context: dg.OpExecutionContext) -> None:
        self._workspace, self._context = workspace, context
        self._input_tags: dict[str, dict[str, str]] = {}
        self._code_versions: dict[str, str] = {}

    def report(self, step: Step, partition: Partition, outcome: Outcome) -> None:
        key = self._dagster_key(step, partition)
        if not outcome.refusal:
            shown = metadata.materialization_metadata(self._workspace, step, outcome)
            tags = self._version_tags(step, outcome)
            self._context.log_event(
                dg.AssetMaterialization(step.name, metadata=shown, partition=key, tags=tags)
            )
            self._input_tags.pop(step.name, None)
        blocking = {check.name for check in step.checks if check.blocking}
        for result in metadata.check_results(step, outcome.gates, refused=bool(outcome.refusal)):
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

    def _dagster_key(self, step: Step, partition: Partition) -> str | None:
        partitions = partitions_of(step.axis, self._workspace.study) if step.axis.by_embedder else None
        if isinstance(partitions, dg.MultiPartitionsDefinition):
            return partitions.get_partition_key_from_str(partition.key)
        return partition.key or None

    def _version_tags(self, step: Step, outcome: Outcome) -> dict[str, str]:
        """The tags from which the UI tells that an asset is unsynced."""
        if step.name not in self._code_versions:
            self._code_versions[step.name] = metadata.code_version(step, self._workspace)
        tags = {
            "dagster/code_version": self._code_versions[step.name],
            "dagster/data_version": metadata.data_version(step, outcome),
            "dagster/data_version_is_user_provided": "true",
        }
        for parent in step.parents:
            if parent not in self._input_tags:
                self._input_tags[parent] = self._latest(parent)
            tags |= self._input_tags[parent]
        return tags

    def _latest(self, asset: str) -> dict[str, str]:
        records = self._context.instance.fetch_materializations(dg.AssetKey(asset), limit=1).records
        event = records[0].asset_materialization if records else None
        version = (event.tags or {}).get("dagster/data_version") if event else None
        return {
            f"dagster/input_data_version/{asset}": version or "INITIAL",
            f"dagster/input_event_pointer/{asset}": str(records[0].storage_id) if records else "NULL",
        }
