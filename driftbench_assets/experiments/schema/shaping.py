"""What each setting of the schema experiment shapes, what a lock holds of it, and the roles that follow."""

import json
from collections.abc import Sequence
from enum import StrEnum, auto
from functools import cache

import polars as pl
from pydantic import JsonValue

from driftbench_assets.engine.shaping import Basis, Setting, amends, no_effect, on, own_cell
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.schema.inputs import inputs_of
from driftbench_assets.experiments.schema.settings import SchemaCell, schema_cells, schema_of, tuned_runs
from driftbench_assets.experiments.schema.variants.sources import read_raw_schema
from driftbench_assets.hashing import text_digest
from driftbench_assets.preregistration.lock_file import Lock
from driftbench_assets.preregistration.roles import Role, first_call, role_of
from driftbench_assets.study.settings import StudySettings


class Part(StrEnum):
    """The parts of the work, which steps make and settings shape."""

    PROMPTS = auto()
    LABELS = auto()
    VARIANT_CHECKS = auto()
    SAMPLES = auto()
    RESULTS = auto()
    TUNING = auto()


def _locked_prompts(w: Workspace, _: str) -> dict[str, str]:
    texts = inputs_of(w).prompts.prompts.select("prompt_id", "text").sort("prompt_id")
    return {prompt: text_digest(text) for prompt, text in texts.iter_rows()}


def _locked_labels(w: Workspace, _: str) -> list[str]:
    order = ["prompt_id", "field", "labelling"]
    labels = inputs_of(w).prompts.labels.select(*order, "value").sort(order)
    return [f"{prompt} {field} ({n}): {value}" for prompt, field, n, value in labels.iter_rows()]


def _variant(w: Workspace, name: str) -> JsonValue:
    """One schema is read differently as a custom variant and as a candidate."""
    schema: JsonValue = inputs_of(w).variants[name].schema
    return {"candidate": schema} if name in schema_of(w.study).candidates else schema


def _locked_cell(w: Workspace, key: str) -> dict[str, JsonValue]:
    cell = next(cell for cell in schema_cells(w.study) if cell.key == key)
    return {"samples": cell.samples if cell.method == "sampled" else None, "confirmatory": cell.confirmatory}


def _search(w: Workspace, _: str) -> list[object]:
    study, schema = w.study, schema_of(w.study)
    runs = tuned_runs(study)
    models = [*(run.model for run in runs), *filter(None, [schema.tune.writer])]
    return [
        schema.tune.model_dump(exclude_defaults=True),
        [[run.model, run.temperature, run.method, run.samples] for run in runs],
        {name: study.models[name].identity for name in models},
    ]


SETTINGS = (
    Setting("schema.max_tokens", on(Part.SAMPLES, Part.TUNING)),
    Setting("schema.min_validity", on(Part.SAMPLES, Part.RESULTS)),
    Setting("schema.equivalence", on(Part.RESULTS)),
    Setting(
        "schema.cells",
        on(Part.SAMPLES, where=own_cell),
        lambda w, key: _locked_cell(w, key)["samples"],
        names=lambda w: [cell.key for cell in schema_cells(w.study)],
        locked=_locked_cell,
        addable=True,
        keys="runs.model runs.temperature runs.method runs.samples runs.confirmatory",
        label="samples",
    ),
    Setting(
        "schema.variants",
        on(Part.SAMPLES, where=lambda name, cell: name in ("baseline", cell.variant))
        | on(Part.VARIANT_CHECKS),
        _variant,
        names=lambda w: inputs_of(w).variants,
        addable=True,
        keys="baseline variants custom candidates leave_out",
        label="a schema",
    ),
    Setting(
        "schema.system",
        on(Part.VARIANT_CHECKS, Part.SAMPLES, Part.TUNING),
        lambda w, _: inputs_of(w).prompts.system or None,
        keys="system",
        label="the system prompt",
    ),
    Setting(
        "schema.prompts",
        on(Part.PROMPTS, Part.SAMPLES),
        lambda w, _: inputs_of(w).prompts.prompts.rows(),
        locked=_locked_prompts,
        keys="prompts telco.path telco.customers",
        label="the prompts",
    ),
    Setting(
        "schema.labels",
        on(Part.LABELS),
        lambda w, _: inputs_of(w).prompts.labels.rows(),
        locked=_locked_labels,
        keys="labels",
        label="the labels",
    ),
    Setting(
        "a model",
        on(Part.VARIANT_CHECKS),
        lambda w, _: {name: model.identity for name, model in inputs_of(w).models.items()},
        locked=False,
    ),
    Setting(
        "compare.accuracy",
        on(Part.RESULTS, Part.TUNING),
        lambda w, _: w.study.compare.model_dump()["accuracy"],
        locked=False,
    ),
    Setting("[schema.tune], a run or a model", on(Part.TUNING), _search, locked=False, keys="tune.*"),
    Setting(
        "the baseline",
        on(Part.TUNING),
        lambda w, _: [json.dumps(read_raw_schema(schema_of(w.study).baseline)), schema_of(w.study).leave_out],
        locked=False,
    ),
    Setting("report.mask", on(Part.TUNING), lambda w, _: w.study.report.mask, locked=False),
    no_effect("runs.batch"),
)


def hypotheses(study: StudySettings) -> list[str]:
    return [
        "Wording (js_excess): a variant's answers diverge from the baseline's by more than noise, with "
        f"Holm's adjustment over a cohort's fields and variants, at alpha {study.alpha:g}. A divergence "
        f"of less than {schema_of(study).equivalence:g} bits counts as no effect."
    ]


def schema_roles(
    frame: pl.DataFrame,
    lock: Lock | None,
    cells: Sequence[SchemaCell],
    samples: pl.DataFrame,
    added: Sequence[str],
) -> pl.DataFrame:
    """Stamps each result of a cohort with the role that the lock gives it."""
    # Dropping a planned variant eases the adjustment of the others, though it is none of today's cells.
    siblings = ("schema.variants.", f"schema.cells.{cells[0].cohort}~")
    tied = {item for item in lock.plan.items if item.startswith(siblings)} if lock else set()

    @cache
    def role(variant: str, in_family: bool) -> Role:
        planned = [cell for cell in cells if cell.variant not in added]
        if in_family:  # Holm's adjustment ties it to every planned variant.
            involved = list(cells) if variant in added else planned
        else:
            involved = [cell for cell in cells if cell.variant in ("baseline", variant)]
        first = first_call(samples.filter(pl.col("variant").is_in([cell.variant for cell in involved])))
        basis = Basis(
            (Part.PROMPTS, Part.LABELS, Part.SAMPLES, Part.RESULTS), involved, {"models": cells[0].models}
        )

        def bears(item: str) -> bool:
            return (in_family and item in tied) or amends(SETTINGS, basis, item)

        return role_of(lock, involved, first, in_family=in_family, amends=bears)

    rows = frame.select("variant", pl.col("p_adjusted").is_not_null()).iter_rows()
    return frame.with_columns(role=pl.Series([role(*row) for row in rows], dtype=pl.String))
