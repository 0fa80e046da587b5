"""Turns each step of the workflow into an asset with its checks."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import dagster as dg

from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.hashing import digest
from driftbench_assets.orchestration import metadata
from driftbench_assets.orchestration.instance import is_orphan
from driftbench_assets.orchestration.partitions import can_map, mapping_between, partitions_of
from driftbench_assets.orchestration.resources import connect_for_publishing
from driftbench_assets.workflow.execution import execute
from driftbench_assets.workflow.graph import PREREGISTRATION
from driftbench_assets.workflow.steps import Partition, Step
from driftbench_assets.workflow.workspace import Workspace

EXIT_CODE = "exit_code"


def _failure(error: DriftBenchError) -> dg.Failure:
    """The exit code travels with the message, since the step may run on another machine."""
    return dg.Failure(str(error), {EXIT_CODE: error.exit_code}, allow_retries=False)


def _parents(step: Step, steps: Mapping[str, Step]) -> list[str]:
    names = dict.fromkeys((*step.after, *step.gated_by, *step.needs))
    return [name for name in names if can_map(steps[name].axis, step.axis)]


def _direct_parents(step: Step, steps: Mapping[str, Step]) -> list[str]:
    """Without the edges that a longer path implies, which would only tangle the graph."""

    def ancestors(name: str) -> set[str]:
        return {found for parent in _parents(steps[name], steps) for found in (parent, *ancestors(parent))}

    parents = _parents(step, steps)
    implied = set().union(*map(ancestors, parents))
    return [name for name in parents if name not in implied]


def _code_version(step: Step, workspace: Workspace) -> str:
    """Covers the shared settings too, so that the UI marks an asset when its script or corpus changes."""
    try:
        return f"{step.version}-{digest(dict(step.settings(workspace)))[:10]}"
    except DriftBenchError:  # Materializing the asset says what is wrong with its input.
        return str(step.version)


def _partition(step: Step, workspace: Workspace, key: str) -> Partition:
    for partition in step.axis.partitions(workspace.study):
        if partition.key == key:
            return partition
    raise InputError(f"The study has no partition {key} any more. Reload the definitions.")


def build_asset(
    step: Step, steps: Mapping[str, Step], loaded: Workspace, pooled: bool
) -> dg.AssetsDefinition:
    study = loaded.study
    partitions = partitions_of(step.axis, study)

    @dg.asset(
        name=step.name,
        description=step.description,
        group_name=step.group,
        kinds=set(step.kinds),
        partitions_def=partitions,
        deps=[
            dg.AssetDep(name, partition_mapping=mapping_between(steps[name].axis, step.axis, study))
            for name in _direct_parents(step, steps)
        ],
        check_specs=[
            dg.AssetCheckSpec(
                c.name,
                asset=step.name,
                description=c.description,
                blocking=c.blocking,
                partitions_def=partitions,
            )
            for c in step.checks
        ],
        code_version=_code_version(step, loaded),
        metadata=metadata.definition_metadata(step),
        pool="publisher" if pooled and step.name == "warehouse" else None,
        required_resource_keys={"study"},
    )
    def asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
        # A worker can be handed a step long after its run was stopped.
        if context.run.is_finished or is_orphan(context.run, Path(context.instance.root_directory)):
            raise dg.Failure("The run has ended, so this step does not start.", allow_retries=False)
        workspace: Workspace = context.resources.study
        workspace.connect = connect_for_publishing
        try:
            outcome = execute(
                workspace, step, _partition(step, workspace, context.partition_key if partitions else "")
            )
        except DriftBenchError as error:
            raise _failure(error) from error
        if refusal := outcome.refusal:
            # The verdict is stored, since a blocking check alone would not stop a later run.
            workspace.store.write(outcome.receipt, outcome.contents)
            yield from metadata.check_results(step, outcome.gates, refused=True)
            raise _failure(refusal) from refusal
        shown = metadata.materialization_metadata(workspace, step, outcome)
        # The inputs only come after the lock, so a new lock must not mark them as unsynced.
        version = "holds" if step is PREREGISTRATION else outcome.receipt.version
        yield dg.Output(outcome, metadata=shown, data_version=dg.DataVersion(version))
        yield from metadata.check_results(step, outcome.gates, refused=False)

    return asset
