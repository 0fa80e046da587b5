"""The step that samples a model's answers."""

from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.step import REPLY_CHECKS, Check, ModelCalls, PlannedCall, Result, Settings, Step
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.schema import tables as t
from driftbench_assets.experiments.schema.cells import BY_CELL, SchemaCell
from driftbench_assets.experiments.schema.input_steps import (
    candidate_setting,
    prompt_settings,
    system_setting,
)
from driftbench_assets.experiments.schema.inputs import inputs_of
from driftbench_assets.experiments.schema.sampling import cell_calls, samples_frame
from driftbench_assets.experiments.schema.variants import gates
from driftbench_assets.llm import reply_checks
from driftbench_assets.llm.replay import Asker, Replay
from driftbench_assets.llm.types import Call, Reply


def _sample_settings(workspace: Workspace) -> Settings:
    schema = inputs_of(workspace).schema
    return {
        **prompt_settings(workspace),
        **system_setting(workspace),
        "the baseline": inputs_of(workspace).variants["baseline"].schema,
        "max_tokens": schema.max_tokens,
        "min_validity": schema.min_validity,
        "seed": workspace.study.seed,
    }


def _cell_settings(workspace: Workspace, partition: Partition) -> Settings:
    cell = partition.cell_as(SchemaCell)
    return {
        **candidate_setting(workspace, cell.variant),
        "the model": workspace.study.models[cell.model].identity,
        "the variant": inputs_of(workspace).variants[cell.variant].schema,
        "samples": cell.samples if cell.method == "sampled" else None,
    }


def _calls(workspace: Workspace, cell: SchemaCell) -> list[Call]:
    inputs, model = inputs_of(workspace), workspace.study.models[cell.model]
    return cell_calls(cell, model, inputs.variants[cell.variant], inputs.prompts, inputs.schema.max_tokens)


async def _ask(work: Work, asker: Asker) -> list[Reply]:
    cell = work.partition.cell_as(SchemaCell)
    return await asker.ask_many(_calls(work.workspace, cell), batch=cell.batch)


def _missing(workspace: Workspace, partition: Partition, replay: Replay) -> list[PlannedCall]:
    cell = partition.cell_as(SchemaCell)
    calls = _calls(workspace, cell)
    replies = zip(calls, replay.recorded_many(calls), strict=True)
    return [PlannedCall(call, batch=cell.batch) for call, reply in replies if reply is None]


@Step(
    group="schema",
    version=2,
    axis=BY_CELL,
    tables=(t.SCHEMA_SAMPLES,),
    checks=(
        Check(
            "structural_validity", "At least `min_validity` of the outputs fit the schema.", blocking=False
        ),
        *REPLY_CHECKS,
    ),
    gated_by=("schema_variants",),
    settings=_sample_settings,
    partition_settings=_cell_settings,
    calls=ModelCalls("samples", _ask, _missing, activity="sampling answers"),
    kinds=("llm", "parquet"),
)
def schema_samples(work: Work) -> Result:
    """One model's answers under one variant. Calls the model for each sample that the ledger lacks."""
    inputs, cell, replies = inputs_of(work.workspace), work.partition.cell_as(SchemaCell), work.replay(_ask)
    model = work.workspace.study.models[cell.model]
    samples = samples_frame(cell, model, inputs.variants[cell.variant], inputs.prompts, replies)
    verdicts = [
        gates.validity_gate(samples, inputs.schema.min_validity),
        reply_checks.one_served_model(replies),
        reply_checks.one_endpoint(replies),
    ]
    if cell.method == "sampled":
        verdicts.append(reply_checks.output_limit_kept(replies, inputs.schema.max_tokens))
    return Result({t.SCHEMA_SAMPLES.name: samples}, verdicts)
