"""Reports a partition outside an asset run, with the metadata, checks and versions that its asset gives."""

import dagster as dg

from driftbench_assets.engine.execution import Outcome
from driftbench_assets.engine.graph import staleness_now
from driftbench_assets.engine.partitions import Node, Partition
from driftbench_assets.engine.step import Step
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.orchestration import history, metadata
from driftbench_assets.orchestration.failed_partitions import clear_failures
from driftbench_assets.orchestration.partitions import dagster_key, partitions_of


class AssetEvents:
    def __init__(self, workspace: Workspace, context: dg.OpExecutionContext) -> None:
        self._workspace, self._context, self._instance = workspace, context, context.instance
        self._input_tags: dict[str, dict[str, str]] = {}
        failed_runs = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE])
        self._any_run_failed = self._instance.get_runs_count(failed_runs) > 0
        self._failed_keys: dict[str, set[str]] = {}
        self._mended: list[Node] = []

    def report(self, step: Step, partition: Partition, outcome: Outcome) -> None:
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
            self._failed_keys[step.name] = history.keys_with_status(self._instance, step, study, "FAILED")
        return partition.key in self._failed_keys.get(step.name, ())

    def _version_tags(self, step: Step, outcome: Outcome) -> dict[str, str]:
        """The tags from which the UI tells that an asset is unsynced."""
        tags = {
            history.CODE_VERSION: str(step.version),
            history.DATA_VERSION: metadata.data_version(step, outcome),
            "dagster/data_version_is_user_provided": "true",
        }
        for parent in step.parents:
            if parent not in self._input_tags:
                self._input_tags[parent] = self._latest(parent)
            tags |= self._input_tags[parent]
        return tags

    def _latest(self, asset: str) -> dict[str, str]:
        record = history.latest_materialization(self._instance, asset)
        return {
            history.INPUT_VERSION + asset: history.tags_of(record).get(history.DATA_VERSION, "INITIAL"),
            history.INPUT_POINTER + asset: str(record.storage_id) if record else "NULL",
        }
