"""What the schema experiment's design can detect, and whether its gates would pass, for `plan`."""

from collections.abc import Iterator

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import RefusedError
from driftbench_assets.experiments.schema.analysis.comparison import samples_to_rule_out
from driftbench_assets.experiments.schema.analysis.verdicts import FEWEST_PROMPTS
from driftbench_assets.experiments.schema.inputs import inputs_of
from driftbench_assets.experiments.schema.settings import SchemaCell, schema_cells
from driftbench_assets.experiments.schema.variants.gates import variant_gates
from driftbench_assets.report.text_tables import render
from driftbench_assets.stats.divergence import detectable_divergence


def describe_power(workspace: Workspace) -> Iterator[str]:
    inputs, rows, warnings = inputs_of(workspace), [], []
    prompts = inputs.prompts.distinct
    isomorphic = len(inputs.variants) - len(inputs.schema.candidates)
    only_lists = all(field.repeated for field in inputs.variants["baseline"].categorical_fields)
    for cohort, cell in {cell.cohort: cell for cell in schema_cells(workspace.study)}.items():
        warning, exact = (
            design_warning(cell, prompts, isomorphic, only_lists),
            cell.method == "exact",
        )
        bits = None if exact or warning else _detectable_bits(workspace, cell)
        rows.append(
            [
                cohort,
                prompts,
                "exact" if exact else cell.samples,
                f"about {bits:.2g} bits" if bits else "unknown",
            ]
        )
        warnings += [f"Warning: {warning}"] if warning else []
    yield "\nPower of the schema experiment after Holm, for the field with the most values:"
    yield render(["cohort", "prompts", "samples per prompt", "detectable with 80% power"], rows, "table")
    yield from warnings


def _detectable_bits(workspace: Workspace, cell: SchemaCell) -> float | None:
    """For the field with the most values, at Holm's strictest level. None where the formula does not hold."""
    inputs = inputs_of(workspace)
    fields = inputs.variants["baseline"].categorical_fields
    arity = max(len(field.values) for field in fields)
    if cell.temperature == 0 or cell.samples < arity:
        return None
    alpha = workspace.study.alpha / (len(fields) * (len(inputs.variants) - len(inputs.schema.candidates) - 1))
    return detectable_divergence(inputs.prompts.distinct, cell.samples, arity, alpha)


def design_warning(cell: SchemaCell, prompts: int, variants: int, only_lists: bool) -> str | None:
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


def gate_warnings(workspace: Workspace) -> list[str]:
    """These gates need no model, so `plan` can already refuse."""
    inputs = inputs_of(workspace)
    failed = [
        gate for gate in variant_gates(inputs.models, inputs.variants, inputs.prompts) if not gate.passed
    ]
    if refusals := [f"The gate {gate.name} would fail. {gate.detail}" for gate in failed if gate.blocking]:
        raise RefusedError("\n".join(refusals))
    return [f"\nWarning: {gate.detail}" for gate in failed]
