"""The schema experiment's cells, and the axes of its assets."""

from dataclasses import dataclass, field

from driftbench_assets.engine.partitions import Axis
from driftbench_assets.experiments.schema.settings import Method, schema_of
from driftbench_assets.study.cells import Cell
from driftbench_assets.study.settings import StudySettings


@dataclass(frozen=True)
class SchemaCell(Cell):
    """One variant of the schema, put to one model at one temperature by one method."""

    experiment = "schema"
    model: str
    temperature: float
    method: Method
    variant: str
    samples: int
    confirmatory: bool = False
    batch: bool = field(default=False, compare=False)

    @property
    def condition(self) -> str:
        return self.variant

    @property
    def cohort(self) -> str:
        return f"{super().cohort}~{self.method}"

    @property
    def counterpart(self) -> str | None:
        return f"{self.method}~{self.variant}" if self.variant == "baseline" else None

    @property
    def units(self) -> str:
        return "prompts"


def schema_cells(study: StudySettings) -> list[SchemaCell]:
    schema = schema_of(study)
    return [
        SchemaCell(
            run.model, float(run.temperature), run.method, name, run.samples, run.confirmatory, run.batch
        )
        for run in schema.runs
        for name in schema.variant_names
    ]


BY_CELL = Axis(schema_cells, "cell")
BY_COHORT = Axis(schema_cells, "cohort")
