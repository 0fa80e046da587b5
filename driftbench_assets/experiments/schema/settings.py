"""The [schema] section of a study file."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from driftbench_assets.study.settings import (
    Count,
    InputPath,
    Name,
    Section,
    Share,
    StudySettings,
    Temperature,
)

Method = Literal["sampled", "exact"]
DerivedVariant = Literal["names_only", "vacuous", "descriptions_only", "reordered"]


class SchemaRun(Section):
    model: Name
    temperature: Temperature
    method: Method = "sampled"
    samples: Count = 20
    batch: bool = False
    confirmatory: bool = True


class Telco(Section):
    """Prompts drawn from the Telco Customer Churn table; with no `path` it is downloaded."""

    path: InputPath | None = None
    customers: Count = 50


class Tune(Section):
    writer: Name | None = None
    candidates: Count = 30


class Schema(Section):
    # `file.py:Class` or a JSON Schema file. The whole string resolves as a path.
    baseline: InputPath
    variants: list[DerivedVariant] = ["names_only", "vacuous"]
    custom: dict[Name, InputPath] = {}
    candidates: dict[Name, InputPath] = {}
    leave_out: list[str] = []
    system: InputPath | None = None
    prompts: InputPath | None = None
    telco: Telco | None = None
    labels: Annotated[list[InputPath], Field(max_length=2)] = []
    max_tokens: Count = 1024
    min_validity: Share = 0.9
    equivalence: Annotated[float, Field(gt=0)] = 0.02
    tune: Tune = Tune()
    runs: Annotated[list[SchemaRun], Field(min_length=1)]

    @property
    def variant_names(self) -> list[str]:
        return ["baseline", *self.variants, *self.custom, *self.candidates]

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if (self.prompts is None) == (self.telco is None):
            raise ValueError("give exactly one of `prompts` and `telco`")
        if len(set(self.variant_names)) != len(self.variant_names):
            raise ValueError(f"a variant's name is used twice: {', '.join(self.variant_names)}")
        return self


def schema_of(study: StudySettings) -> Schema:
    return study.section("schema", Schema)


def tuned_runs(study: StudySettings) -> list[SchemaRun]:
    """Those that `tune` asks: the ones that a plain `run` makes."""
    return [run for run in schema_of(study).runs if run.model not in study.on_request]
