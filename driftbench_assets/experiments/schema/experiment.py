"""The schema experiment, as the engine sees it."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from driftbench_assets.engine.experiment import Experiment, Measure, Measurements
from driftbench_assets.engine.step import Step
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.schema import (
    analysis_steps,
    input_steps,
    locking,
    measurements,
    sample_steps,
)
from driftbench_assets.experiments.schema import tables as t
from driftbench_assets.experiments.schema.cells import SchemaCell, schema_cells
from driftbench_assets.experiments.schema.inputs import inputs_of
from driftbench_assets.experiments.schema.settings import Schema, schema_of
from driftbench_assets.experiments.schema.tuning.step import schema_tuning
from driftbench_assets.hashing import digest
from driftbench_assets.preregistration.lock_file import Items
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
    addable_items = locking.ADDABLE

    def steps(self, study: StudySettings) -> list[Step]:
        return [
            input_steps.schema_prompts,
            input_steps.schema_labels,
            input_steps.schema_variants,
            sample_steps.schema_samples,
            analysis_steps.schema_distributions,
            analysis_steps.schema_results,
            schema_tuning,
            analysis_steps.schema_figures,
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
            provider = study.models[run.model].provider if run.model in study.models else None
            if provider == "python":
                yield f"`{run.model}` is an application, which only holds chats. A schema run needs a model."
            elif provider and run.method == "exact" and provider != "local":
                yield f'method = "exact" reads token probabilities: `{run.model}` needs provider = "local".'
            if provider and run.batch and provider not in ("anthropic", "openai"):
                yield f"batch = true needs a batch API, which `{run.model}` ({provider}) does not have."

    def read_inputs(self, workspace: Workspace) -> Sequence[str]:
        inputs_of(workspace).check_limits()
        inputs_of(workspace).check_candidates()
        return inputs_of(workspace).notes()

    def locked_items(self, workspace: Workspace) -> Items:
        return locking.locked_items(workspace)

    def hypotheses(self, study: StudySettings) -> list[str]:
        return locking.hypotheses(study)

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
        return measurements.measurements(tables, cell)

    def pairs_units(self, study: StudySettings, cell: Cell) -> bool:
        return True

    def comparison_notes(self, tables: Tables, compared: bool) -> list[str]:
        return measurements.comparison_notes(tables, compared)

    def chapter(self, tables: Tables) -> Chapter:
        from driftbench_assets.experiments.schema.report.chapter import schema_chapter

        return schema_chapter(tables)
