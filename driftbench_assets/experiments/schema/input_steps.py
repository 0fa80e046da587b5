"""The prompts, their labels, and the variants with their gates."""

from driftbench_assets.engine.step import Check, Result, Settings, Step
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.schema import tables as t
from driftbench_assets.experiments.schema.inputs import inputs_of
from driftbench_assets.experiments.schema.prompts import label_agreement
from driftbench_assets.experiments.schema.variants import gates


def prompt_settings(workspace: Workspace) -> Settings:
    return {"the prompts": inputs_of(workspace).prompts.prompts.rows()}


@Step(group="schema_inputs", version=1, tables=(t.SCHEMA_PROMPTS,), settings=prompt_settings)
def schema_prompts(work: Work) -> Result:
    """The prompts, from a table or drawn from the Telco customers."""
    return Result({t.SCHEMA_PROMPTS.name: inputs_of(work.workspace).prompts.prompts})


@Step(
    group="schema_inputs",
    version=2,
    tables=(t.SCHEMA_LABELS, t.SCHEMA_LABEL_AGREEMENT),
    needs=("schema_prompts",),
    settings=lambda workspace: {"the labels": inputs_of(workspace).prompts.labels.rows()},
)
def schema_labels(work: Work) -> Result:
    """The right answers, and Cohen's kappa where there are two labellings."""
    prompts = inputs_of(work.workspace).prompts
    agreement = label_agreement(prompts.labels, prompts.units)
    return Result({t.SCHEMA_LABELS.name: prompts.labels, t.SCHEMA_LABEL_AGREEMENT.name: agreement})


def system_setting(workspace: Workspace) -> Settings:
    """Nothing if it is unset, so that it enters no hash."""
    system = inputs_of(workspace).prompts.system
    return {"the system prompt": system} if system else {}


def candidate_setting(workspace: Workspace, *names: str) -> Settings:
    """One schema is read differently as a custom variant and as a candidate."""
    candidates = [name for name in names if name in inputs_of(workspace).schema.candidates]
    return {"the candidates": candidates} if candidates else {}


def _variant_settings(workspace: Workspace) -> Settings:
    inputs = inputs_of(workspace)
    return {
        **system_setting(workspace),
        **candidate_setting(workspace, *inputs.variants),
        "a schema": {name: variant.schema for name, variant in inputs.variants.items()},
        "a model": {name: model.identity for name, model in inputs.models.items()},
    }


@Step(
    group="schema_inputs",
    version=1,
    tables=(t.SCHEMA_VARIANTS, t.SCHEMA_FIELDS),
    checks=(
        Check("schemas_isomorphic", "Every variant has the baseline's structure, as it is sent."),
        Check("vacuous_leaks_nothing", "No word of the baseline reaches the model under `vacuous`."),
        Check("prompts_avoid_schema_words", "The prompts use none of the baseline's words.", blocking=False),
    ),
    needs=("schema_prompts",),
    settings=_variant_settings,
)
def schema_variants(work: Work) -> Result:
    """Each variant as each model is sent it. No model is called until its gates pass."""
    inputs = inputs_of(work.workspace)
    inputs.check_limits()
    inputs.check_candidates()
    frames = {
        t.SCHEMA_VARIANTS.name: gates.variants_frame(inputs.models, inputs.variants),
        t.SCHEMA_FIELDS.name: gates.fields_frame(inputs.variants["baseline"]),
    }
    return Result(frames, gates.variant_gates(inputs.models, inputs.variants, inputs.prompts))
