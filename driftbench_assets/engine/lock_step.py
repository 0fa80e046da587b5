"""The first step of every study."""

from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.step import Check, Result, Settings, Step
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.gate import Gate
from driftbench_assets.preregistration.deviations import deviations_frame
from driftbench_assets.storage.common_tables import DEVIATIONS


def _lock_state(workspace: Workspace, partition: Partition) -> Settings:
    lock, refusal = workspace.preregistration.checked
    return {"the lock": lock and lock.hashes, "the study's match with the lock": refusal}


@Step(
    group="preregistration",
    version=1,
    tables=(DEVIATIONS,),
    checks=(Check("lock_holds", "No locked item differs, and the lock was not edited by hand."),),
    partition_settings=_lock_state,
)
def preregistration(work: Work) -> Result:
    """The study against its lock, and the log of deviations. With no lock, every result is exploratory."""
    lock, refusal = work.workspace.preregistration.checked
    frames = {DEVIATIONS.name: deviations_frame(lock)}
    if lock is None and refusal is None:
        return Result(frames)
    detail = refusal or "The study matches its lock."
    return Result(frames, [Gate("lock_holds", not refusal, None, None, detail)])


def lock_settings(workspace: Workspace) -> Settings:
    """For a step that gives roles. Additions are left out: they change no role of what was there before."""
    lock = workspace.preregistration.lock
    if lock is None:
        return {"the lock": None}
    amended = [entry for entry in lock.log if any(change.kind == "amendment" for change in entry.changes)]
    return {"the lock": [lock.hashes[0], *(entry.model_dump_json() for entry in amended)]}


def planned_cells(workspace: Workspace, partition: Partition) -> Settings:
    return {"confirmatory": [cell.confirmatory for cell in partition.cells]}
