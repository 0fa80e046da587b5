"""What a study still needs: calls, tokens, money and time, and what its design can detect. Calls no model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from driftbench_assets.errors import InputError, RefusedError
from driftbench_assets.experiments.schema.analysis.comparison import samples_to_rule_out
from driftbench_assets.experiments.schema.analysis.verdicts import FEWEST_PROMPTS
from driftbench_assets.experiments.schema.variants.gates import variant_gates
from driftbench_assets.llm import pricing, requirements
from driftbench_assets.llm.providers.registry import concurrency
from driftbench_assets.llm.types import Call
from driftbench_assets.preregistration.deviations import Cell
from driftbench_assets.stats.divergence import detectable_divergence
from driftbench_assets.stats.power import minimum_detectable_effect, t_test_power
from driftbench_assets.study.cells import ErosionCell, SchemaCell, erosion_cells, schema_cells
from driftbench_assets.study.settings import Model, Study
from driftbench_assets.workflow import readiness
from driftbench_assets.workflow.calls import called_cells, missing_calls
from driftbench_assets.workflow.workspace import Workspace

LARGE_EFFECT = 0.9
"""Hedges' g of the level effect that DriftBench-SE reports."""
# Rough rates, for an order of magnitude: output tokens a second for one call, and for a whole local batch.
_HOSTED_TOKENS_PER_SECOND = 50
_LOCAL_TOKENS_PER_SECOND = 40
_SECONDS_BEFORE_FIRST_TOKEN = 1.0


@dataclass(frozen=True)
class ModelPlan:
    name: str
    calls: int
    input_tokens: tuple[int, int]
    output_tokens: int
    cost_usd: tuple[float, float]
    most_seconds: float
    tokens_needed: int
    context_tokens: int | None
    key_problem: str | None
    warnings: list[str]


@dataclass(frozen=True)
class CohortPower:
    cohort: str
    sessions: int
    paired: bool
    power: float
    detectable: float


@dataclass(frozen=True)
class SchemaDesign:
    cohort: str
    prompts: int
    samples: int | None
    """None in an exact run."""
    detectable_bits: float | None
    warning: str | None


def _token_ranges(model: Model, calls: Sequence[tuple[Call, int]]) -> list[tuple[int, int]]:
    """From every reply to come being empty, to every one running to `max_tokens`."""
    known: dict[int, tuple[int, int]] = {}
    ranges = []
    for call, unknown_replies in calls:
        # A prompt's samples share one request.
        if id(call.request) not in known:
            known[id(call.request)] = requirements.token_range(model, call.request)
        low, high = known[id(call.request)]
        ranges.append((low, high + unknown_replies * call.request.max_tokens))
    return ranges


def _plan_model(workspace: Workspace, name: str, cells: Sequence[Cell]) -> ModelPlan:
    model = workspace.study.models[name]
    inputs, outputs, costs, longest_chain = [], [], [], 0
    for cell in cells:
        if calls := missing_calls(workspace, cell):
            readiness.check_design(workspace, cell)
        batch = isinstance(cell, SchemaCell) and cell.batch
        for (call, unknown_replies), tokens in zip(calls, _token_ranges(model, calls), strict=True):
            inputs.append(tokens)
            outputs.append(requirements.most_output_tokens(model, call.request))
            costs.append(pricing.cost_range(model, tokens, (0, outputs[-1]), batch))
            longest_chain = max(longest_chain, unknown_replies + 1)
    if model.provider == "local":
        seconds = sum(outputs) / _LOCAL_TOKENS_PER_SECOND
    else:
        rounds = max(longest_chain, math.ceil(len(outputs) / concurrency(model)))
        seconds = rounds * (_SECONDS_BEFORE_FIRST_TOKEN + max(outputs, default=0) / _HOSTED_TOKENS_PER_SECOND)
    return ModelPlan(
        name,
        len(outputs),
        (sum(low for low, _ in inputs), sum(high for _, high in inputs)),
        sum(outputs),
        (sum(low for low, _ in costs), sum(high for _, high in costs)),
        seconds,
        max(readiness.tokens_needed(workspace, cell) for cell in cells),
        requirements.context_tokens(model),
        _key_problem(name, model) if outputs else None,
        readiness.model_warnings(workspace, cells) if outputs else [],
    )


def _key_problem(name: str, model: Model) -> str | None:
    try:
        requirements.check_key(name, model)
    except InputError as error:
        return str(error)
    return None


def plan_models(workspace: Workspace) -> list[ModelPlan]:
    readiness.check_budget(workspace)
    by_model: dict[str, list[Cell]] = {}
    for cell in called_cells(workspace.study):
        by_model.setdefault(cell.model, []).append(cell)
    return [_plan_model(workspace, name, cells) for name, cells in by_model.items()]


def plan_power(study: Study) -> list[CohortPower]:
    """For the last-turn contrast of each cohort that has both control and treatment, before Holm."""
    cohorts: dict[str, list[ErosionCell]] = {}
    for cell in erosion_cells(study):
        if cell.arm in ("control", "treatment"):
            cohorts.setdefault(cell.cohort, []).append(cell)
    paired = study.erosion is not None and study.erosion.order == "counterbalanced"
    groups = 1 if paired else 2
    sessions = {
        key: min(cell.sessions for cell in cells) for key, cells in cohorts.items() if len(cells) == 2
    }
    return [
        CohortPower(
            key,
            n,
            paired,
            t_test_power(LARGE_EFFECT, n, study.alpha, groups),
            minimum_detectable_effect(n, study.alpha, 0.8, groups),
        )
        for key, n in sessions.items()
    ]


def plan_schema_designs(workspace: Workspace) -> list[SchemaDesign]:
    inputs = workspace.inputs
    designs = []
    for cohort, cell in {cell.cohort: cell for cell in schema_cells(workspace.study)}.items():
        prompts = inputs.prompts.prompts.height
        only_lists = all(field.repeated for field in inputs.variants["baseline"].categorical_fields)
        warning = schema_design_warning(cell, prompts, len(inputs.variants), only_lists)
        samples = None if cell.method == "exact" else cell.samples
        detectable = _detectable_bits(workspace, cell) if samples and not warning else None
        designs.append(SchemaDesign(cohort, prompts, samples, detectable, warning))
    return designs


def _detectable_bits(workspace: Workspace, cell: SchemaCell) -> float | None:
    """For the field with the most values, at Holm's strictest level. None where the formula does not hold."""
    inputs = workspace.inputs
    fields = inputs.variants["baseline"].categorical_fields
    arity = max(len(field.values) for field in fields)
    if cell.temperature == 0 or cell.samples < arity:
        return None
    alpha = workspace.study.alpha / (len(fields) * (len(inputs.variants) - 1))
    return detectable_divergence(inputs.prompts.prompts.height, cell.samples, arity, alpha)


def schema_design_warning(cell: SchemaCell, prompts: int, variants: int, only_lists: bool) -> str | None:
    """The verdicts that the cohort cannot reach, whatever the model answers."""
    exact, samples = cell.method == "exact", samples_to_rule_out(cell.temperature)
    untested = {
        "the study has no variant beside the baseline": variants < 2,
        "an exact run covers no lists": exact and only_lists,
        "an exact run needs at least 2 prompts": exact and prompts < 2,
        f"one sample per prompt cannot tell an effect from noise. Set `samples` to {samples} or more": (
            not exact and cell.samples < 2
        ),
    }
    if why := next((why for why, holds in untested.items() if holds), None):
        return f"{cell.cohort} has no test of wording: {why}."
    wanted = [f"{FEWEST_PROMPTS} prompts"] if prompts < FEWEST_PROMPTS else []
    if not exact and cell.samples < samples:
        wanted.append(f"{samples} samples per prompt")
    if wanted:
        return f"{cell.cohort} cannot reach `no_effect`, which takes at least {' and '.join(wanted)}."
    return None


def check_schema_gates(workspace: Workspace) -> list[str]:
    """These gates need no model, so `plan` can already refuse. Returns their warnings."""
    if workspace.study.schema_ is None:
        return []
    inputs = workspace.inputs
    failed = [
        gate
        for gate in variant_gates(inputs.schema_models, inputs.variants, inputs.prompts)
        if not gate.passed
    ]
    if refusals := [f"The gate {gate.name} would fail. {gate.detail}" for gate in failed if gate.blocking]:
        raise RefusedError("\n".join(refusals))
    return [gate.detail for gate in failed]
