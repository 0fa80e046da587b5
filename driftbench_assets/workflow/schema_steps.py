"""The schema-variant experiment, from prompts to statistics."""

from driftbench_assets.experiments.schema import tables as t
from driftbench_assets.experiments.schema.analysis.distributions import distributions_frame
from driftbench_assets.experiments.schema.prompts import label_agreement
from driftbench_assets.experiments.schema.sampling import samples_frame
from driftbench_assets.experiments.schema.variants import gates
from driftbench_assets.experiments.schema.variants.delivery import check_limits
from driftbench_assets.llm import reply_checks
from driftbench_assets.llm.caller import Caller
from driftbench_assets.llm.types import Reply
from driftbench_assets.study.cells import SchemaCell
from driftbench_assets.workflow import roles
from driftbench_assets.workflow.calls import samples_of
from driftbench_assets.workflow.chat_steps import DELIVERY_CHECKS
from driftbench_assets.workflow.locked_items import model_identity
from driftbench_assets.workflow.steps import Axis, Check, Partition, Result, Settings, Step, Work
from driftbench_assets.workflow.stored_replies import samples_still_right
from driftbench_assets.workflow.workspace import Workspace


def _prompt_settings(workspace: Workspace) -> Settings:
    return {"the prompts": workspace.inputs.prompts.prompts.rows()}


def _label_settings(workspace: Workspace) -> Settings:
    return {"the labels": workspace.inputs.prompts.labels.rows()}


def _tabulate_labels(work: Work) -> Result:
    labels = work.workspace.inputs.prompts.labels
    return Result({t.SCHEMA_LABELS.name: labels, t.SCHEMA_LABEL_AGREEMENT.name: label_agreement(labels)})


def _variant_settings(workspace: Workspace) -> Settings:
    inputs = workspace.inputs
    return {
        "a schema": {name: variant.schema for name, variant in inputs.variants.items()},
        "a model": {name: model_identity(model) for name, model in inputs.schema_models.items()},
    }


def _judge_variants(work: Work) -> Result:
    inputs = work.workspace.inputs
    models, variants = inputs.schema_models, inputs.variants
    for name, model in models.items():
        for variant in variants.values():
            check_limits(name, model, variant)
    frames = {
        t.SCHEMA_VARIANTS.name: gates.variants_frame(models, variants),
        t.SCHEMA_FIELDS.name: gates.fields_frame(variants["baseline"]),
    }
    return Result(frames, gates.variant_gates(models, variants, inputs.prompts))


def _sample_settings(workspace: Workspace) -> Settings:
    schema = workspace.inputs.schema
    return {
        **_prompt_settings(workspace),
        "the baseline": workspace.inputs.variants["baseline"].schema,
        "max_tokens": schema.max_tokens,
        "min_validity": schema.min_validity,
        "seed": workspace.study.seed,
    }


def _cell_settings(workspace: Workspace, partition: Partition) -> Settings:
    cell = partition.schema_cell
    return {
        "the model": model_identity(workspace.study.models[cell.model]),
        "the variant": workspace.inputs.variants[cell.variant].schema,
        "samples": cell.samples if cell.method == "sampled" else None,
    }


async def _ask(workspace: Workspace, partition: Partition, caller: Caller) -> list[Reply]:
    cell = partition.schema_cell
    return await caller.ask_many(samples_of(workspace, cell), batch=cell.batch)


def _tabulate_samples(work: Work) -> Result:
    inputs, cell, replies = work.workspace.inputs, work.partition.schema_cell, work.replies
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


def _tabulate_distributions(work: Work) -> Result:
    baseline = work.workspace.inputs.variants["baseline"]
    frame = distributions_frame(work.partition.schema_cell, baseline, work.read(t.SCHEMA_SAMPLES))
    return Result({t.SCHEMA_DISTRIBUTIONS.name: frame})


def _analysis_settings(workspace: Workspace) -> Settings:
    return {
        "alpha": workspace.study.alpha,
        "analysis_seed": workspace.study.analysis_seed,
        "equivalence": workspace.inputs.schema.equivalence,
        "min_validity": workspace.inputs.schema.min_validity,
        **roles.lock_settings(workspace),
    }


def _analyse(work: Work) -> Result:
    from driftbench_assets.experiments.schema.analysis.metrics import analyse_cohort

    study, inputs, lock = work.workspace.study, work.workspace.inputs, work.workspace.preregistration.lock
    samples = work.read(t.SCHEMA_SAMPLES)
    delivered = gates.delivery_gate(samples, study.models[samples["model"][0]], inputs.variants)
    planned = lock.plan.items if lock and "schema.variants.baseline" in lock.plan.items else None
    added = [name for name in inputs.variants if planned and f"schema.variants.{name}" not in planned]
    frames = analyse_cohort(
        samples,
        work.read(t.SCHEMA_DISTRIBUTIONS),
        work.read(t.SCHEMA_LABELS),
        work.read(t.SCHEMA_PROMPTS),
        inputs.variants["baseline"],
        inputs.schema,
        study.alpha,
        study.analysis_seed,
        added,
    )
    cells = [cell for cell in work.partition.cells if isinstance(cell, SchemaCell)]
    for table in (t.SCHEMA_RESULTS, t.SCHEMA_VERDICTS):
        frames[table.name] = roles.schema_roles(frames[table.name], lock, cells, samples, added)
    return Result(frames, [delivered])


STEPS = (
    Step(
        "schema_prompts",
        "schema_inputs",
        "The prompts, from a table or drawn from the Telco customers.",
        lambda work: Result({t.SCHEMA_PROMPTS.name: work.workspace.inputs.prompts.prompts}),
        tables=(t.SCHEMA_PROMPTS,),
        after=("preregistration",),
        settings=_prompt_settings,
    ),
    Step(
        "schema_labels",
        "schema_inputs",
        "The right answers, and Cohen's kappa where there are two labellings.",
        _tabulate_labels,
        tables=(t.SCHEMA_LABELS, t.SCHEMA_LABEL_AGREEMENT),
        needs=("schema_prompts",),
        settings=_label_settings,
    ),
    Step(
        "schema_variants",
        "schema_inputs",
        "Each variant as each model is sent it. No model is called until its gates pass.",
        _judge_variants,
        tables=(t.SCHEMA_VARIANTS, t.SCHEMA_FIELDS),
        checks=(
            Check("schemas_isomorphic", "Every variant has the baseline's structure, as it is sent."),
            Check("vacuous_leaks_nothing", "No word of the baseline reaches the model under `vacuous`."),
            Check(
                "prompts_avoid_schema_words", "The prompts use none of the baseline's words.", blocking=False
            ),
        ),
        needs=("schema_prompts",),
        settings=_variant_settings,
    ),
    Step(
        "schema_samples",
        "schema",
        "One model's answers under one variant. Calls the model for each sample that the ledger lacks.",
        _tabulate_samples,
        Axis.SCHEMA_CELL,
        tables=(t.SCHEMA_SAMPLES,),
        checks=(
            Check(
                "structural_validity",
                "At least `min_validity` of the outputs fit the schema.",
                blocking=False,
            ),
            *DELIVERY_CHECKS,
        ),
        gated_by=("schema_variants",),
        settings=_sample_settings,
        partition_settings=_cell_settings,
        ask=_ask,
        version=2,
        still_right=samples_still_right,
        kinds=("llm", "parquet"),
    ),
    Step(
        "schema_distributions",
        "schema",
        "Each prompt's distribution over the values of each enum and bool field.",
        _tabulate_distributions,
        Axis.SCHEMA_CELL,
        tables=(t.SCHEMA_DISTRIBUTIONS,),
        needs=("schema_samples",),
    ),
    Step(
        "schema_results",
        "schema",
        "Validity, accuracy, divergence from the baseline, verdicts, and the fields ranked by sensitivity.",
        _analyse,
        Axis.SCHEMA_COHORT,
        tables=(t.SCHEMA_RESULTS, t.SCHEMA_VERDICTS, t.SCHEMA_SENSITIVITY, t.SCHEMA_EXAMPLES),
        checks=(Check("schema_delivered", "Variants with other words have other token counts."),),
        needs=(
            "schema_prompts",
            "schema_labels",
            "schema_variants",
            "schema_samples",
            "schema_distributions",
        ),
        settings=_analysis_settings,
        partition_settings=roles.planned_cells,
    ),
)
