"""The schema experiment as the engine sees it, and what `compare` measures of it."""

import json
from collections.abc import Iterator, Sequence
from typing import ClassVar

import polars as pl

from driftbench_assets.engine.experiment import Experiment, Measure, Measurements
from driftbench_assets.engine.measurements import of_model, required_rows
from driftbench_assets.engine.shaping import Setting
from driftbench_assets.engine.step import Step
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.schema import steps
from driftbench_assets.experiments.schema import tables as t
from driftbench_assets.experiments.schema.analysis.distributions import validity_by_prompt
from driftbench_assets.experiments.schema.inputs import inputs_of
from driftbench_assets.experiments.schema.prompts import Units
from driftbench_assets.experiments.schema.settings import Schema, SchemaCell, schema_cells, schema_of
from driftbench_assets.experiments.schema.shaping import SETTINGS, hypotheses
from driftbench_assets.experiments.schema.tuning.step import schema_tuning
from driftbench_assets.experiments.schema.variants.variants import list_answer
from driftbench_assets.hashing import digest
from driftbench_assets.report.chapter import Chapter
from driftbench_assets.report.selection import Tables
from driftbench_assets.storage.declaration import tables_in
from driftbench_assets.study.cells import Cell
from driftbench_assets.study.settings import StudySettings


class SchemaExperiment(Experiment):
    """Statistics and the report are imported on use, since every command loads this class."""

    name = "schema"
    settings = Schema
    tables = tables_in(t)
    measures: ClassVar = {"accuracy": Measure(0.05, is_share=True), "validity": Measure(0.02, is_share=True)}

    def steps(self, study: StudySettings) -> list[Step]:
        return [
            steps.schema_prompts,
            steps.schema_labels,
            steps.schema_variants,
            steps.schema_samples,
            steps.schema_distributions,
            steps.schema_results,
            schema_tuning,
            steps.schema_figures,
        ]

    def cells(self, study: StudySettings) -> list[SchemaCell]:
        return schema_cells(study)

    def models(self, study: StudySettings) -> list[str]:
        return [*super().models(study), *filter(None, [schema_of(study).tune.writer])]

    def contradictions(self, study: StudySettings) -> Iterator[str]:
        writer = schema_of(study).tune.writer
        if writer and writer in study.models and study.models[writer].is_application:
            yield f"`{writer}` is an application, which only holds chats. The `writer` must be a model."
        for run in schema_of(study).runs:
            if not (model := study.models.get(run.model)):
                continue
            if model.is_application:
                yield f"`{run.model}` is an application, which only holds chats. A schema run needs a model."
            elif run.method == "exact" and not model.is_local:
                yield f'method = "exact" reads token probabilities: `{run.model}` needs provider = "local".'
            if run.batch and not model.habits.has_batches:
                yield f"batch = true needs a batch API, which `{run.model}` ({model.provider}) does not have."

    def read_inputs(self, workspace: Workspace) -> Sequence[str]:
        inputs_of(workspace).check_limits()
        inputs_of(workspace).check_candidates()
        return inputs_of(workspace).notes()

    def shaping(self) -> Sequence[Setting]:
        return SETTINGS

    def hypotheses(self, study: StudySettings) -> list[str]:
        return hypotheses(study)

    def provenance(self, workspace: Workspace) -> dict[str, object]:
        inputs, keys = inputs_of(workspace), ("equivalence", "min_validity", "max_tokens")
        return {
            **{f"schema.{key}": getattr(inputs.schema, key) for key in keys},
            "hash.prompts": digest(inputs.prompts.prompts.rows()),
            **{f"hash.schema.{name}": digest(variant.schema) for name, variant in inputs.variants.items()},
        }

    def describe_design(self, workspace: Workspace) -> list[str]:
        from driftbench_assets.experiments.schema import power

        return [*power.describe_power(workspace), *power.gate_warnings(workspace)]

    def measurements(self, study: StudySettings, tables: Tables, cell: Cell) -> Measurements:
        assert isinstance(cell, SchemaCell)
        return measurements(tables, cell)

    def pairs_units(self, study: StudySettings, cell: Cell) -> bool:
        return True

    def comparison_notes(self, tables: Tables, compared: bool) -> list[str]:
        return comparison_notes(tables, compared)

    def chapter(self, tables: Tables) -> Chapter:
        from driftbench_assets.experiments.schema.report.chapter import schema_chapter

        return schema_chapter(tables)


def measurements(tables: Tables, cell: SchemaCell) -> Measurements:
    own = of_model(cell) & (pl.col("method") == cell.method) & (pl.col("variant") == cell.variant)
    samples = required_rows(tables["schema_samples"], own, cell, "samples")
    validity = validity_by_prompt(samples)
    answers = tables["schema_distributions"].filter(own)
    if any(validity.values()) and tables["schema_labels"].height and cell.method == "sampled":
        required_rows(answers, own, cell, "distributions")
    # An exact run is held to the schema by a grammar, so its validity says nothing about the model.
    scores: dict[tuple[str, str | None], dict[str, float]] = (
        {("validity", None): validity} if cell.method == "sampled" else {}
    )
    labels = tables["schema_labels"].filter(pl.col("labelling") == 1).sort("field")
    for (field,), labelled in labels.group_by("field", maintain_order=True):
        given = answers.filter(pl.col("field") == field)
        if given.is_empty() and any(validity.values()):
            continue  # An exact run gives no distribution for a list.
        # Only a list has labels that are none of the field's values. `schema_fields` may be stale here.
        if (label := labelled["value"][0]).startswith("[") and label not in given["value"]:
            given = _list_shares(samples.filter("valid"), field)
        matches = labelled.join(given, ["prompt_id", "value"])
        right = dict(matches.select("prompt_id", "probability").iter_rows())
        scores["accuracy", field] = {
            prompt: right.get(prompt, 0.0) * validity[prompt]
            for prompt in labelled["prompt_id"]
            if prompt in validity
        }
    units = Units(tables["schema_prompts"])
    return {key: dict(units.scores(by_prompt).items()) for key, by_prompt in scores.items()}


def _list_shares(valid: pl.DataFrame, field: str) -> pl.DataFrame:
    """A list is right only as a whole, which the distributions over its items cannot tell."""
    lists = pl.Series([list_answer(json.loads(answer), field) for answer in valid["answer"]], dtype=pl.String)
    counts = valid.with_columns(value=lists).group_by("prompt_id", "value").len()
    return counts.with_columns(probability=pl.col("len") / pl.sum("len").over("prompt_id"))


def comparison_notes(tables: Tables, compared: bool) -> list[str]:
    if not compared:
        return [
            "They share only exact runs with no labelled field. Add the right answers to the prompts, "
            'or a run with method = "sampled" for both.'
        ]
    labelled = set(tables["schema_labels"].filter(labelling=1)["field"])
    if not labelled:
        return [
            "Accuracy was not compared, since no prompt has a label. `driftbench plan` lists unused columns."
        ]
    others = sorted(set(tables["schema_distributions"]["field"].unique()) - labelled)
    listed = ", ".join(f"`{field}`" for field in others)
    return [f"Accuracy was not compared for the fields without labels: {listed}."] if others else []
