"""What the engine asks of an experiment. Only `name`, `settings` and `steps` are required."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple, cast

from driftbench_assets.engine.measurements import Evidence, Measured, Scores, Sides, is_chosen
from driftbench_assets.engine.step import Step
from driftbench_assets.engine.workspace import Project, Workspace
from driftbench_assets.preregistration.lock_file import Items
from driftbench_assets.report.chapter import Chapter
from driftbench_assets.report.selection import Tables
from driftbench_assets.storage.declaration import Table
from driftbench_assets.study.cells import Cell
from driftbench_assets.study.settings import Section, StudySettings

Measurements = dict[tuple[str, str | None], Scores]
"""By measure and by item, such as a rule or a field."""


class Measure(NamedTuple):
    """Something that `compare` can gate on. Its name is a key of the study's [compare] section."""

    tolerance: float
    is_share: bool


class Experiment(ABC):
    name: ClassVar[str]
    """Its section of the study file, and the prefix of its locked items."""
    settings: ClassVar[type[Section]]
    tables: ClassVar[tuple[Table, ...]] = ()
    """Tables to publish, if empty, even where no step of the study fills them."""
    measures: ClassVar[Mapping[str, Measure]] = {}
    addable_items: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the locked items that may be added to a locked study without an amendment."""

    @abstractmethod
    def steps(self, study: StudySettings) -> Sequence[Step]:
        """Each after its parents."""

    def cells(self, study: StudySettings) -> Sequence[Cell]:
        return ()

    def models(self, study: StudySettings) -> Iterable[str]:
        """The study's names of the models that it calls."""
        return (cell.model for cell in self.cells(study) if not cell.recorded)

    def contradictions(self, study: StudySettings) -> Iterable[str]:
        """What is wrong with its section in the light of the rest of the study."""
        return ()

    def read_inputs(self, workspace: Workspace) -> Sequence[str]:
        """Reads every local input, so that a bad one fails early. Says what was read and left out."""
        return ()

    def unnamed_inputs(self, project: Project) -> Iterable[Path]:
        """The files that it reads besides those that its settings name."""
        return ()

    def locked_items(self, workspace: Workspace) -> Items:
        """Everything that can change one of its results."""
        return {f"{self.name}.settings": workspace.study.section(self.name, Section).model_dump(mode="json")}

    def hypotheses(self, study: StudySettings) -> Sequence[str]:
        return ()

    def provenance(self, workspace: Workspace) -> Mapping[str, object]:
        """Its rows of `study_facts`."""
        return {}

    def describe_design(self, workspace: Workspace) -> Iterable[str]:
        """The closing lines of `plan`, such as the power. May refuse by a gate that needs no model."""
        return ()

    def measurements(self, study: StudySettings, tables: Tables, cell: Cell) -> Measurements:
        return {}

    def pairs_units(self, study: StudySettings, cell: Cell) -> bool:
        """Whether a unit of this cell has a counterpart under the same key in another model's cell."""
        return False

    def own_pair(self, study: StudySettings, base: str, new: str) -> tuple[Cell, Cell] | None:
        """The cells to compare for these two names, where they are not those that two models share."""
        return None

    def evidence(
        self, workspace: Workspace, tables: Tables, base: Cell, new: Cell, only: Collection[str]
    ) -> Evidence:
        """The rows that `only` chooses. Override it, not `measurements`, where they depend on both cells."""
        study, found = workspace.study, Evidence()
        before, after = (self.measurements(study, tables, cell) for cell in (base, new))
        paired = self.pairs_units(study, base)
        # A measure that only one side has stays in, as inconclusive.
        for key in before | after:
            measure, item = key
            found.names += filter(None, key)
            if is_chosen(only, measure, item):
                sides, setting = Sides(before.get(key, {}), after.get(key, {})), f"`compare.{measure}`"
                is_share, tolerance = self.measures[measure].is_share, getattr(study.compare, measure)
                found.rows.append(Measured(measure, item, sides, paired, is_share, tolerance, setting))
        return found

    def unread_steps(self, workspace: Workspace, only: Collection[str]) -> Collection[str]:
        """The steps that may be stale for `evidence`, although it reads a table that they add to."""
        return ()

    def comparison_notes(self, tables: Tables, compared: bool) -> Iterable[str]:
        """What could not be compared, and why. `compared` is false if nothing could."""
        return ()

    def chapter(self, tables: Tables) -> Chapter:
        """Its findings and its sections of the report."""
        return Chapter()


def experiments_of(project: Project) -> list[Experiment]:
    """Those for which the study has a section."""
    return cast(list[Experiment], project.experiments)
