"""The distributions, the statistics and the figures."""

import polars as pl

from driftbench_assets.engine.graph import GROUP, as_figures, lock_settings, planned_cells
from driftbench_assets.engine.step import Check, Result, Settings, Step, importing
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.schema import tables as t
from driftbench_assets.experiments.schema.analysis.distributions import distributions_frame
from driftbench_assets.experiments.schema.cells import BY_CELL, BY_COHORT, SchemaCell
from driftbench_assets.experiments.schema.inputs import inputs_of
from driftbench_assets.experiments.schema.roles import schema_roles
from driftbench_assets.experiments.schema.variants import gates
from driftbench_assets.storage.common_tables import LLM_CALLS


@Step(group="schema", version=1, axis=BY_CELL, tables=(t.SCHEMA_DISTRIBUTIONS,), needs=("schema_samples",))
def schema_distributions(work: Work) -> Result:
    """Each prompt's distribution over the values of each enum and bool field."""
    variants, cell = inputs_of(work.workspace).variants, work.partition.cell_as(SchemaCell)
    frame = distributions_frame(
        cell, variants["baseline"], work.read(t.SCHEMA_SAMPLES), variants[cell.variant]
    )
    return Result({t.SCHEMA_DISTRIBUTIONS.name: frame})


def accuracy_bound(workspace: Workspace) -> float:
    return float(workspace.study.compare.model_dump()["accuracy"])


def _analysis_settings(workspace: Workspace) -> Settings:
    return {
        "alpha": workspace.study.alpha,
        "analysis_seed": workspace.study.analysis_seed,
        "equivalence": inputs_of(workspace).schema.equivalence,
        "min_validity": inputs_of(workspace).schema.min_validity,
        "compare.accuracy": accuracy_bound(workspace),
        **lock_settings(workspace),
    }


@Step(
    group="schema",
    version=4,
    axis=BY_COHORT,
    tables=(
        t.SCHEMA_RESULTS,
        t.SCHEMA_VERDICTS,
        t.SCHEMA_CHOICES,
        t.SCHEMA_ANSWERS,
        t.SCHEMA_SENSITIVITY,
        t.SCHEMA_EXAMPLES,
    ),
    checks=(Check("schema_delivered", "Variants with other words have other token counts."),),
    needs=("schema_prompts", "schema_labels", "schema_variants", "schema_samples", "schema_distributions"),
    settings=_analysis_settings,
    partition_settings=planned_cells,
)
def schema_results(work: Work) -> Result:
    """Validity, accuracy, divergence from the baseline, verdicts, and the wording to ship."""
    from driftbench_assets.experiments.schema.analysis.metrics import analyse_cohort

    study, inputs, lock = work.workspace.study, inputs_of(work.workspace), work.workspace.preregistration.lock
    samples = work.read(t.SCHEMA_SAMPLES)
    delivered = gates.delivery_gate(samples, study.models[samples["model"][0]], inputs.variants)
    planned = lock.plan.items if lock and "schema.variants.baseline" in lock.plan.items else None
    added = [name for name in inputs.variants if planned and f"schema.variants.{name}" not in planned]
    candidates = {name: inputs.variants[name] for name in inputs.schema.candidates}
    if candidates:  # Another structure, such as a reasoning field, costs output tokens too.
        samples = samples.join(work.read(LLM_CALLS).select("call_id", "output_tokens"), "call_id", "left")
    frames = analyse_cohort(
        samples,
        work.read(t.SCHEMA_DISTRIBUTIONS),
        work.read(t.SCHEMA_LABELS),
        work.read(t.SCHEMA_PROMPTS),
        inputs.variants["baseline"],
        inputs.schema,
        study.alpha,
        study.analysis_seed,
        accuracy_bound(work.workspace),
        added,
        candidates,
    )
    cells = work.partition.cells_as(SchemaCell)
    for table in (t.SCHEMA_RESULTS, t.SCHEMA_VERDICTS):
        frames[table.name] = schema_roles(frames[table.name], lock, cells, samples, added)
    # No lock names this metric.
    role = pl.when(metric="answers_changed").then(pl.lit("exploratory")).otherwise("role")
    frames[t.SCHEMA_RESULTS.name] = frames[t.SCHEMA_RESULTS.name].with_columns(role=role)
    return Result(frames, [delivered])


@Step(
    group=GROUP,
    version=2,
    needs=("schema_results",),
    partial=True,
    warm_up=importing(f"{__package__}.report.figures"),
    kinds=("matplotlib",),
)
def schema_figures(work: Work) -> Result:
    """Right answers and changed answers for each wording, and divergence by field, as PNG and PDF."""
    from driftbench_assets.experiments.schema.report import figures

    return as_figures(figures.schema_figures(work.tables))
