"""Everything that can be found wrong before the first call."""

from collections.abc import Sequence

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.variants.delivery import check_limits
from driftbench_assets.llm import compatibility, pricing, requirements
from driftbench_assets.preregistration.deviations import Cell
from driftbench_assets.study.cells import ErosionCell
from driftbench_assets.workflow.calls import called_cells, chats_of, missing_calls, samples_of
from driftbench_assets.workflow.workspace import Workspace


def check_inputs(workspace: Workspace) -> None:
    """Reads every local input. A corpus that must be fetched first is left until it is needed."""
    study, inputs = workspace.study, workspace.inputs
    if study.erosion:
        _ = inputs.materials, inputs.notes()
        if not inputs.corpora_to_download:
            _ = inputs.corpora
    if study.schema_:
        for name, model in inputs.schema_models.items():
            for variant in inputs.variants.values():
                check_limits(name, model, variant)
        _ = inputs.prompts


def check_budget(workspace: Workspace) -> None:
    study = workspace.study
    for name in dict.fromkeys(cell.model for cell in called_cells(study)):
        if pricing.is_priced(name, study.models[name]) and study.budget_usd is None:
            raise InputError(
                f"Model {name!r} costs money, so the study needs a cap. Add a line such as "
                f"budget_usd = 10 at the top of {workspace.project.file}."
            )


def tokens_needed(workspace: Workspace, cell: Cell) -> int:
    """The longest prompt and its reply, if every reply runs to `max_tokens`."""
    model = workspace.study.models[cell.model]
    if isinstance(cell, ErosionCell):
        chats = chats_of(workspace, cell)
        prompts = chats.prompts(chats.items(1))
        turns = [len(prompts) - 1] if chats.arm.keeps_history else range(len(prompts))
        replies = len(prompts) if chats.arm.keeps_history else 1
        requests = [chats.next_call(1, prompts, ["."] * earlier).request for earlier in turns]
    else:
        replies = 1
        requests = list({id(call.request): call.request for call in samples_of(workspace, cell)}.values())
    longest = max(requirements.count_tokens(model, request) for request in requests)
    return longest + replies * requests[0].max_tokens


def _settings(workspace: Workspace, cell: Cell) -> tuple[float, int, bool]:
    """The temperature and `max_tokens` of the cell's calls, and whether they carry a schema."""
    if isinstance(cell, ErosionCell):
        return cell.temperature or 0.0, workspace.inputs.erosion.max_tokens, False
    return cell.temperature, workspace.inputs.schema.max_tokens, True


def model_warnings(workspace: Workspace, cells: Sequence[Cell]) -> list[str]:
    """Defaults of a model or its server that would distort the replies of these cells."""
    called, models = called_cells(workspace.study), workspace.study.models
    found = (
        f"Model {cell.model!r} ({models[cell.model].id}) {warning}"
        for cell in cells
        if cell in called
        for warning in compatibility.warnings(models[cell.model], *_settings(workspace, cell))
    )
    return list(dict.fromkeys(found))


def check_design(workspace: Workspace, cell: Cell) -> None:
    model = workspace.study.models[cell.model]
    requirements.check_settings(cell.model, model, *_settings(workspace, cell))
    limit = requirements.context_tokens(model)
    if limit is not None and (needed := tokens_needed(workspace, cell)) > limit:
        remedy = "Lower `turns` or `max_tokens`" if isinstance(cell, ErosionCell) else "Lower `max_tokens`"
        raise InputError(
            f"{cell.key} can need {needed:,} tokens, but the context of {model.id} holds {limit:,}. "
            f"{remedy}, shorten the texts, or set the model's `context_tokens` if it can take more."
        )


def check_cells(workspace: Workspace, cells: Sequence[Cell]) -> None:
    """A cell whose replies are all in the ledger needs no key and no model."""
    if workspace.offline:
        return
    called = called_cells(workspace.study)
    for cell in (cell for cell in cells if cell in called):
        try:
            check_budget(workspace)
            requirements.check_key(cell.model, workspace.study.models[cell.model])
            check_design(workspace, cell)
        except InputError:
            if missing_calls(workspace, cell):
                raise
