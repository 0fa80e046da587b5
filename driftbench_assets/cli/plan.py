"""`driftbench plan`."""

import math
from pathlib import Path

from driftbench_assets.cli.printing import print_table, say
from driftbench_assets.cli.status import print_heading, print_partitions, print_spend
from driftbench_assets.errors import RefusedError
from driftbench_assets.study.loading import open_project
from driftbench_assets.workflow import planning, readiness
from driftbench_assets.workflow.freshness import Survey
from driftbench_assets.workflow.graph import build_graph
from driftbench_assets.workflow.workspace import Workspace


def show_plan(study: str | None, warehouse: Path | None) -> None:
    with Workspace(open_project(study, warehouse)) as workspace:
        readiness.check_inputs(workspace)
        if refusal := workspace.preregistration.checked[1]:
            raise RefusedError(refusal)
        models = planning.plan_models(workspace)
        print_heading(workspace)
        for note in workspace.inputs.notes():
            say(note)
        for name in workspace.inputs.corpora_to_download if workspace.study.erosion else []:
            say(f"The {name} corpus will be fetched from its manifest.")
        print_partitions(Survey(workspace, build_graph(workspace.study)))
        _print_models(models)
        print_spend(workspace)
        _print_budget_fit(workspace, models)
        _print_power(planning.plan_power(workspace.study))
        _print_schema_designs(planning.plan_schema_designs(workspace))
        for warning in planning.check_schema_gates(workspace):
            say(f"\nWarning: {warning}")


def _dollars(costs: tuple[float, float]) -> str:
    """Rounded outward, so that the printed range still contains the bill."""
    low, high = math.floor(costs[0] * 100) / 100, math.ceil(costs[1] * 100) / 100
    return f"${low:,.2f} to ${high:,.2f}" if high else "free"


def _print_models(models: list[planning.ModelPlan]) -> None:
    if not models:
        return
    say()
    print_table(
        ["model", "calls needed", "input tokens", "output tokens", "cost", "time", "longest request"],
        [
            [
                model.name,
                model.calls,
                "{:,} to {:,}".format(*model.input_tokens),
                f"up to {model.output_tokens:,}",
                _dollars(model.cost_usd),
                f"up to about {math.ceil(model.most_seconds / 60):,} min",
                f"{model.tokens_needed:,} of "
                + (f"{model.context_tokens:,}" if model.context_tokens else "unknown"),
            ]
            for model in models
        ],
    )
    say("The upper ends take every reply to run to max_tokens. No model is known to refuse its settings.")
    for model in models:
        if model.key_problem:
            say(f"Before `run`: {model.key_problem}")
        for warning in model.warnings:
            say(f"Warning: {warning}")


def _print_budget_fit(workspace: Workspace, models: list[planning.ModelPlan]) -> None:
    budget, spent = workspace.study.budget_usd, workspace.ledger.spent_usd() if workspace.has_ledger else 0
    if budget is not None and spent + sum(model.cost_usd[1] for model in models) > budget:
        say("The run may reach the budget. It would stop there and keep everything paid for.")


def _print_power(cohorts: list[planning.CohortPower]) -> None:
    if not cohorts:
        return
    unit = "SDs of the paired difference" if cohorts[0].paired else "SDs"
    say(f"\nPower of the last-turn test before Holm, with effects in {unit}:")
    print_table(
        ["cohort", "sessions", f"power at {planning.LARGE_EFFECT}", "detectable with 80% power"],
        [
            [
                c.cohort,
                c.sessions,
                *(("none", "none") if c.sessions < 2 else (f"{c.power:.0%}", f"{c.detectable:.2f}")),
            ]
            for c in cohorts
        ],
    )


def _print_schema_designs(designs: list[planning.SchemaDesign]) -> None:
    if not designs:
        return
    say("\nPower of the schema experiment after Holm, for the field with the most values:")
    print_table(
        ["cohort", "prompts", "samples per prompt", "detectable with 80% power"],
        [
            [
                design.cohort,
                design.prompts,
                design.samples or "exact",
                f"about {design.detectable_bits:.2g} bits" if design.detectable_bits else "unknown",
            ]
            for design in designs
        ],
    )
    for design in designs:
        if design.warning:
            say(f"Warning: {design.warning}")
