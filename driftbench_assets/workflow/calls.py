"""The calls that a cell is made of, for either experiment."""

from driftbench_assets.experiments.erosion.chats.sessions import Chats, calls_to_make
from driftbench_assets.experiments.schema.sampling import cell_calls
from driftbench_assets.llm.caller import Caller
from driftbench_assets.llm.types import Call
from driftbench_assets.preregistration.deviations import Cell
from driftbench_assets.study.cells import ErosionCell, SchemaCell, erosion_cells, schema_cells
from driftbench_assets.study.settings import Study
from driftbench_assets.workflow.workspace import Workspace


def called_cells(study: Study) -> list[Cell]:
    return [*(cell for cell in erosion_cells(study) if not cell.recorded), *schema_cells(study)]


def chats_of(workspace: Workspace, cell: ErosionCell) -> Chats:
    study, inputs = workspace.study, workspace.inputs
    return Chats(
        cell, inputs.erosion, inputs.materials, study.seed, study.models[cell.model].history_check == "block"
    )


def samples_of(workspace: Workspace, cell: SchemaCell) -> list[Call]:
    inputs, model = workspace.inputs, workspace.study.models[cell.model]
    return cell_calls(cell, model, inputs.variants[cell.variant], inputs.prompts, inputs.schema.max_tokens)


def missing_calls(workspace: Workspace, cell: Cell) -> list[tuple[Call, int]]:
    """The calls that the ledger lacks, each with the number of unknown replies in its history."""
    caller = Caller(workspace.study, workspace.ledger) if workspace.has_ledger else None
    if isinstance(cell, ErosionCell):
        if cell.recorded:
            return []
        return calls_to_make(chats_of(workspace, cell), caller.recorded if caller else lambda call: None)
    calls = samples_of(workspace, cell)
    replies = caller.recorded_many(calls) if caller else [None] * len(calls)
    return [(call, 0) for call, reply in zip(calls, replies, strict=True) if reply is None]
