"""The erosion chats."""

from driftbench_assets.errors import DriftBenchError
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.chats.arms import arm_named
from driftbench_assets.experiments.erosion.chats.sessions import CellReplies, hold_chats
from driftbench_assets.experiments.erosion.chats.turns import cell_gates, recorded_turns, scripted_turns
from driftbench_assets.llm.caller import Caller
from driftbench_assets.workflow.calls import chats_of
from driftbench_assets.workflow.locked_items import model_identity
from driftbench_assets.workflow.steps import Axis, Check, Partition, Result, Settings, Step, Work
from driftbench_assets.workflow.stored_replies import history_notices, turns_still_right
from driftbench_assets.workflow.workspace import Workspace

DELIVERY_CHECKS = (
    Check("output_limit_kept", "No reply is longer than `max_tokens`.", blocking=False),
    Check("one_served_model", "One model served the whole cell.", blocking=False),
    Check("one_endpoint", "One endpoint served the whole cell.", blocking=False),
)


def _script_settings(workspace: Workspace) -> Settings:
    erosion, materials = workspace.inputs.erosion, workspace.inputs.materials
    return {
        "the script": materials.questions,
        "the context": materials.context,
        "max_tokens": erosion.max_tokens,
        "order": erosion.order,
        "seed": workspace.study.seed,
    }


def _cell_settings(workspace: Workspace, partition: Partition) -> Settings:
    """The shared settings that this cell does not use are blanked, so that editing them leaves it fresh."""
    cell = partition.erosion_cell
    if cell.recorded:
        chats = workspace.inputs.transcript_hashes[cell.model]
        return {**dict.fromkeys(_script_settings(workspace)), "the recorded chats": chats}
    own = {"the model": model_identity(workspace.study.models[cell.model]), "sessions": cell.sessions}
    arm = arm_named(cell.arm)
    if arm.pads_with_filler:
        own["the filler"] = workspace.inputs.materials.filler
    if not (arm.opens_with_context or arm.context_as_system):
        own["the context"] = None
    if arm.keeps_history and workspace.study.models[cell.model].history_check == "warn":
        own["history_check"] = "warn"
    return own


async def _ask(workspace: Workspace, partition: Partition, caller: Caller) -> CellReplies | None:
    cell = partition.erosion_cell
    if workspace.offline and (notices := history_notices(workspace, partition)):
        raise DriftBenchError(f"{' '.join(notices)} Run without --offline to make the calls.")
    return None if cell.recorded else await hold_chats(chats_of(workspace, cell), caller)


def _tabulate(work: Work) -> Result:
    cell = work.partition.erosion_cell
    if cell.recorded:
        chats = work.workspace.inputs.transcripts[cell.model].chats
        return Result({t.EROSION_TURNS.name: recorded_turns(cell, chats)})
    scripted = chats_of(work.workspace, cell)
    turns = scripted_turns(scripted, work.replies)
    return Result({t.EROSION_TURNS.name: turns}, cell_gates(scripted, work.replies, turns))


STEPS = (
    Step(
        "erosion_turns",
        "erosion",
        "The chats of one model, temperature and arm. Calls the model for each reply that the ledger lacks.",
        _tabulate,
        Axis.EROSION_CELL,
        tables=(t.EROSION_TURNS,),
        checks=(
            Check("variance_preflight", "Samples of one prompt differ, so the sessions are not copies."),
            Check("history_kept", "Input tokens grow with the history, so the server dropped no message."),
            Check("cell_complete", "Every session has every turn."),
            *DELIVERY_CHECKS,
        ),
        gated_by=("corpus_gate",),
        settings=_script_settings,
        partition_settings=_cell_settings,
        ask=_ask,
        version=2,
        still_right=turns_still_right,
        notices=history_notices,
        kinds=("llm", "parquet"),
    ),
)
