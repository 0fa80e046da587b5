"""A study's steps by name, each after those it depends on."""

from driftbench_assets.gate import Gate
from driftbench_assets.preregistration.enforcement import deviations_frame
from driftbench_assets.storage.common_tables import DEVIATIONS
from driftbench_assets.study.settings import Study
from driftbench_assets.workflow import analysis_steps, chat_steps, corpus_steps, schema_steps, score_steps
from driftbench_assets.workflow.output_steps import output_steps
from driftbench_assets.workflow.steps import Check, Partition, Result, Settings, Step, Work
from driftbench_assets.workflow.workspace import Workspace


def _lock_state(workspace: Workspace, partition: Partition) -> Settings:
    lock, refusal = workspace.preregistration.checked
    return {"the lock": lock and lock.hashes, "the study's match with the lock": refusal}


def _check_lock(work: Work) -> Result:
    lock, refusal = work.workspace.preregistration.checked
    frames = {DEVIATIONS.name: deviations_frame(lock)}
    if lock is None and refusal is None:
        return Result(frames)
    return Result(
        frames, [Gate("lock_holds", not refusal, None, None, refusal or "The study matches its lock.")]
    )


PREREGISTRATION = Step(
    "preregistration",
    "preregistration",
    "The study against its lock, and the log of deviations. With no lock, every result is exploratory.",
    _check_lock,
    tables=(DEVIATIONS,),
    checks=(Check("lock_holds", "No locked item differs, and the lock was not edited by hand."),),
    partition_settings=_lock_state,
)


def build_graph(study: Study) -> dict[str, Step]:
    steps = [PREREGISTRATION]
    if study.erosion:
        steps += [*corpus_steps.STEPS, *chat_steps.STEPS, *score_steps.STEPS, *analysis_steps.STEPS]
    if study.schema_:
        steps += schema_steps.STEPS
    return {step.name: step for step in [*steps, *output_steps(steps)]}
