"""What the engine asks of an experiment. Only `name`, `settings` and `steps` are required."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple, cast

from driftbench_assets.engine.measurements import (
    ByField,
    Evidence,
    Measured,
    Parts,
    Scores,
    Sides,
    Since,
    is_chosen,
)
from driftbench_assets.engine.shaping import (
    EVERYTHING,
    STUDY_WIDE,
    Setting,
    content_of,
    lock_items,
    on,
    undeclared,
)
from driftbench_assets.engine.step import Step
from driftbench_assets.engine.workspace import Project, Workspace
from driftbench_assets.preregistration.lock_file import STUDY, Items
from driftbench_assets.report.chapter import Chapter
from driftbench_assets.report.selection import Tables
from driftbench_assets.storage.declaration import Table
from driftbench_assets.study.cells import Cell
from driftbench_assets.study.settings import Section, StudySettings

Measurements = dict[tuple[str, str | None], Scores]
"""By measure and by item, such as a rule or a field."""


class Measure(NamedTuple):
    """Something that `compare` can gate on. Its name is a key of the study's [compare] section."""

    tolerance: float | None
    """None where the experiment's own `evidence` says what holds if the study sets none."""
    is_share: bool


class Experiment(ABC):
    name: ClassVar[str]
    """Its section of the study file, and the prefix of its locked items."""
    settings: ClassVar[type[Section]]
    tables: ClassVar[tuple[Table, ...]] = ()
    """Tables to publish, if empty, even where no step of the study fills them."""
    measures: ClassVar[Mapping[str, Measure]] = {}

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

    def shaping(self) -> Sequence[Setting]:
        """What can change its results, and which. By default its whole section shapes everything."""

        def section(workspace: Workspace) -> Section:
            return workspace.study.section(self.name, Section)

        whole = Setting(
            f"{self.name}.settings",
            on(EVERYTHING),
            lambda w, _: content_of(section(w)),
            locked=lambda w, _: section(w).model_dump(mode="json"),
            keys="*",
            label=f"[{self.name}]",
        )
        return [whole]

    def all_settings(self, study: StudySettings) -> list[Setting]:
        """Its own, the study's, and one for each key that is set although nobody declared it."""
        own, section = self.shaping(), study.section(self.name, Section)
        shared = [name for name, field in type(study).model_fields.items() if not field.alias]
        return [
            *STUDY_WIDE,
            *own,
            *undeclared(STUDY, study, shared, STUDY_WIDE),
            *undeclared(self.name, section, type(section).model_fields, own),
        ]

    def locked_items(self, workspace: Workspace) -> Items:
        return lock_items(workspace, self.all_settings(workspace.study))

    def may_gain(self, item: str) -> bool:
        """Whether this item may be added to a locked study without an amendment."""
        return any(
            each.addable and each.entry_of(item) is not None for each in (*STUDY_WIDE, *self.shaping())
        )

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

    def parts(self, workspace: Workspace, split: Since | ByField) -> Parts | None:
        """The cells to compare for a split of its recorded chats, if it has any."""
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
