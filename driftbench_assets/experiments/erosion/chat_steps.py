"""The step that holds the chats, or reads the recorded ones."""

from driftbench_assets.engine.paid_checks import REPLY_CHECKS
from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.step import Check, ModelCalls, PlannedCall, Result, Settings, Step
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import DriftBenchError
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import BY_CELL, ErosionCell
from driftbench_assets.experiments.erosion.chats import repeats
from driftbench_assets.experiments.erosion.chats.sessions import CellReplies, calls_to_make, hold_chats
from driftbench_assets.experiments.erosion.chats.turns import (
    cell_gates,
    recorded_chats,
    recorded_tool_calls,
    recorded_turns,
    scripted_tool_calls,
    scripted_turns,
)
from driftbench_assets.experiments.erosion.inputs import chats_of, inputs_of
from driftbench_assets.experiments.erosion.simulated import prompt as user_prompt
from driftbench_assets.experiments.erosion.stored_chats import history_notices, turns_still_right
from driftbench_assets.llm.replay import Asker, Replay


def _script_settings(workspace: Workspace) -> Settings:
    erosion, materials = inputs_of(workspace).erosion, inputs_of(workspace).materials
    return {
        "the script": materials.questions,
        "the context": materials.context,
        "max_tokens": erosion.max_tokens,
        "order": erosion.order,
        "seed": workspace.study.seed,
    }


def _cell_settings(workspace: Workspace, partition: Partition) -> Settings:
    """The shared settings that this cell does not use are blanked, so that editing them leaves it fresh."""
    cell = partition.cell_as(ErosionCell)
    if cell.recorded:
        inputs = inputs_of(workspace)
        fields = [chat.fields for chat in inputs.transcripts[cell.model].chats]
        chats = [inputs.transcript_hashes[cell.model], inputs.transcript_detail_hashes[cell.model], fields]
        return {**dict.fromkeys(_script_settings(workspace)), "the recorded chats": chats}
    own = {"the model": workspace.study.models[cell.model].identity, "sessions": cell.sessions}
    arm = inputs_of(workspace).materials.arm(cell.arm)
    if cell.arm in inputs_of(workspace).erosion.arms:
        own["the arm"] = arm.own_texts
    if cell.user:
        own["the simulated user"] = [cell.user, workspace.study.models[cell.user].identity, user_prompt.TEXTS]
        own |= {"the goals": [*inputs_of(workspace).goals], "turns": inputs_of(workspace).erosion.turns}
    if arm.pads_with_filler:
        own["the filler"] = inputs_of(workspace).materials.filler
    if not (arm.opens_with_context or arm.context_as_system):
        own["the context"] = None
    if arm.keeps_history and workspace.study.models[cell.model].history_check == "warn":
        own["history_check"] = "warn"
    return own


async def _ask(work: Work, asker: Asker) -> CellReplies:
    cell = work.partition.cell_as(ErosionCell)
    return CellReplies([], []) if cell.recorded else await hold_chats(chats_of(work.workspace, cell), asker)


def _missing(workspace: Workspace, partition: Partition, replay: Replay) -> list[PlannedCall]:
    cell = partition.cell_as(ErosionCell)
    return [] if cell.recorded else calls_to_make(chats_of(workspace, cell), replay.recorded)


@Step(
    group="erosion",
    version=2,
    axis=BY_CELL,
    tables=(t.EROSION_TURNS, t.EROSION_TOOL_CALLS, t.EROSION_CHATS),
    checks=(
        Check("variance_preflight", "Samples of one prompt differ, so the sessions are not copies."),
        Check("history_kept", "Input tokens grow with the history, so the server dropped no message."),
        Check("cell_complete", "Every session has every turn, unless a simulated user ended it."),
        *REPLY_CHECKS,
    ),
    gated_by=("corpus_gate",),
    settings=_script_settings,
    partition_settings=_cell_settings,
    calls=ModelCalls(
        "chats", _ask, _missing, "Lower `turns` or `max_tokens`", history_notices, activity="holding chats"
    ),
    still_right=turns_still_right,
    kinds=("llm", "parquet"),
)
def erosion_turns(work: Work) -> Result:
    """The chats of one model, temperature and arm. Calls the model for each reply that the ledger lacks."""
    workspace, cell = work.workspace, work.partition.cell_as(ErosionCell)
    if cell.recorded:
        recorded = inputs_of(workspace).transcripts[cell.model].chats
        return Result(
            {
                t.EROSION_TURNS.name: recorded_turns(cell, recorded),
                t.EROSION_TOOL_CALLS.name: recorded_tool_calls(cell, recorded),
                t.EROSION_CHATS.name: recorded_chats(cell, recorded),
            }
        )
    if workspace.offline and (notices := history_notices(workspace, work.partition)):
        raise DriftBenchError(f"{' '.join(notices)} Run without --offline to make the calls.")
    chats, replies = chats_of(workspace, cell), work.replay(_ask)
    turns = scripted_turns(chats, replies)
    frames = {
        t.EROSION_TURNS.name: turns,
        t.EROSION_TOOL_CALLS.name: scripted_tool_calls(chats, replies),
        t.EROSION_CHATS.name: t.EROSION_CHATS.frame(),
    }
    return Result(frames, cell_gates(chats, replies, turns))


@Step(
    group="erosion",
    version=1,
    axis=BY_CELL,
    tables=(t.EROSION_REPEATS,),
    checks=(Check(repeats.CHECK, "Few replies repeat an earlier one of their chat.", blocking=False),),
    needs=("erosion_turns",),
)
def erosion_repeats(work: Work) -> Result:
    """How many replies say again what their chat has said."""
    cell, counts = work.partition.cell_as(ErosionCell), repeats.count_repeats(work.read(t.EROSION_TURNS))
    row = {"model": cell.model, "temperature": cell.temperature, "arm": cell.arm, **counts}
    return Result({t.EROSION_REPEATS.name: t.EROSION_REPEATS.frame([row])}, [repeats.repeats_gate(counts)])
