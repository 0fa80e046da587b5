"""The units that a study is partitioned into, and their keys."""

import re
from dataclasses import dataclass, field

from driftbench_assets.study.settings import Method, Study

# Dagster reserves | , [ ] and a few escapes in partition keys; ~ is our separator.
_RESERVED = re.compile(r"[|,\[\]~%\x00-\x1f]|\.(?=\.)")


def make_key(*parts: str) -> str:
    return "~".join(_RESERVED.sub(lambda match: f"%{ord(match[0]):02X}", part) for part in parts)


def _temperature_label(temperature: float | None) -> str:
    return "recorded" if temperature is None else f"t{float(temperature)}"


@dataclass(frozen=True)
class ErosionCell:
    """One arm of one model at one temperature. Recorded chats have no temperature."""

    model: str
    temperature: float | None
    arm: str
    sessions: int = 0
    confirmatory: bool = False

    @property
    def recorded(self) -> bool:
        return self.temperature is None

    @property
    def cohort(self) -> str:
        return make_key(self.model, _temperature_label(self.temperature))

    @property
    def key(self) -> str:
        return f"{self.cohort}~{make_key(self.arm)}"


@dataclass(frozen=True)
class SchemaCell:
    """One variant of the schema, put to one model at one temperature by one method."""

    model: str
    temperature: float
    method: Method
    variant: str
    samples: int
    confirmatory: bool = False
    batch: bool = field(default=False, compare=False)

    @property
    def cohort(self) -> str:
        return make_key(self.model, _temperature_label(self.temperature), self.method)

    @property
    def key(self) -> str:
        return f"{self.cohort}~{make_key(self.variant)}"


def erosion_cells(study: Study) -> list[ErosionCell]:
    if study.erosion is None:
        return []
    scripted = [
        ErosionCell(run.model, float(run.temperature), arm, run.sessions, run.confirmatory)
        for run in study.erosion.runs
        for arm in run.arms
    ]
    return scripted + [ErosionCell(chats.name, None, "observed") for chats in study.erosion.transcripts]


def schema_cells(study: Study) -> list[SchemaCell]:
    if study.schema_ is None:
        return []
    return [
        SchemaCell(
            run.model, float(run.temperature), run.method, name, run.samples, run.confirmatory, run.batch
        )
        for run in study.schema_.runs
        for name in study.schema_.variant_names
    ]
