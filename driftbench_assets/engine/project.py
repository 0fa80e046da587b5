"""A study file, read, with its experiments and the places where it keeps things."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dotenv import dotenv_values, load_dotenv

from driftbench_assets.engine.experiment import Experiment
from driftbench_assets.errors import InputError
from driftbench_assets.failures import keep_secret
from driftbench_assets.inputs.user_code import load_instance
from driftbench_assets.study import locating
from driftbench_assets.study.cells import Cell
from driftbench_assets.study.loading import did_you_mean, refuse, repeated, validate
from driftbench_assets.study.settings import Extensions, StudySettings, settings_class


@dataclass(frozen=True)
class Project:
    study: StudySettings
    file: Path
    home: Path
    warehouse: Path
    known_experiments: tuple[Experiment, ...]
    """The built-in ones and those that the study names, whether or not it has a section for them."""

    @property
    def experiments(self) -> list[Experiment]:
        return [each for each in self.known_experiments if self.study.has_section(each.name)]

    @property
    def cells(self) -> list[Cell]:
        return [cell for each in self.experiments for cell in each.cells(self.study)]

    @property
    def models(self) -> list[str]:
        """The names of the models that the study calls."""
        return list(dict.fromkeys(name for each in self.experiments for name in each.models(self.study)))

    @property
    def ledger(self) -> str:
        chosen = self.study.ledger
        if chosen and "://" in chosen:
            return chosen
        return str(self.home / Path(chosen).expanduser() if chosen else self._beside("ledger.sqlite"))

    @property
    def lock_file(self) -> Path:
        return self._beside("lock.json")

    @property
    def downloads(self) -> Path:
        return self._beside("downloads")

    @property
    def input_paths(self) -> list[Path]:
        """The study file first, then the lock and every file or folder that the study reads."""
        unnamed = (path for each in self.experiments for path in each.unnamed_inputs(self))
        applications = (model.source for model in self.study.models.values() if model.is_application)
        return [self.file, self.lock_file, *_paths_in(self.study.model_dump()), *applications, *unnamed]

    def _beside(self, suffix: str) -> Path:
        return self.home / f"{locating.file_stem(self.study.name)}.{suffix}"


def _paths_in(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(item)


@contextmanager
def environment_of(file: Path) -> Iterator[None]:
    """With the variables of the study's `.env`, for this long only, so that no key reaches another study."""
    before = set(os.environ)
    load_env(locating.home_folder(file))
    load_env(Path.cwd())
    added = set(os.environ) - before
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def load_env(folder: Path) -> None:
    """Sets the variables of the folder's `.env` file, if it has one, and keeps their values out of errors."""
    file = folder / ".env"
    try:
        load_dotenv(file, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8. Retype the damaged character, or save it as UTF-8.") from None
    keep_secret(dotenv_values(file, encoding="utf-8-sig").values())


def read_project(file: Path, warehouse: Path | None, built_in: Sequence[Experiment]) -> Project:
    load_env(locating.home_folder(file))
    load_env(Path.cwd())
    content = locating.read_study_file(file)
    own = validate(Extensions, {"experiments": content.get("experiments", [])}, file).experiments
    known = (*built_in, *(load_instance(source, Experiment)[0] for source in own))  # type: ignore[type-abstract]
    names = [*StudySettings.model_fields, *(each.name for each in known)]
    refuse(file, [f"the name `{name}` of an experiment is taken." for name in repeated(names)])
    sections = {each.name: each.settings for each in known}
    measures = {name: measure for each in known for name, measure in each.measures.items()}
    study = validate(settings_class(sections, measures), content, file)
    for model in study.models.values():
        keep_secret(os.environ.get(name) for name in (model.api_key_env, *model.headers.values()) if name)
    output = locating.chosen_warehouse(warehouse) or locating.default_warehouse(file, study.name)
    project = Project(study, file, locating.home_folder(file), output, known)
    refuse(file, list(_contradictions(project)))
    if "://" not in project.ledger and Path(project.ledger).resolve().is_relative_to(output):
        raise InputError(
            f"The ledger {project.ledger} would lie inside the warehouse {output}, where deleting the "
            "warehouse would lose paid replies. Choose another --warehouse or `ledger`."
        )
    return project


def _contradictions(project: Project) -> Iterator[str]:
    study = project.study
    if not project.experiments:
        sections = " or ".join(f"[{each.name}]" for each in project.known_experiments)
        yield f"there is no experiment. Add a section: {sections}."
    for name in project.models:
        if name not in study.models:
            hint = did_you_mean(name, list(study.models))
            yield f"the study uses the model `{name}`, which [models] lacks. {hint}"
    for experiment in project.experiments:
        for key in repeated([cell.key for cell in experiment.cells(study)]):
            yield f"the cell {key} is listed twice. Keep it in one run only."
        yield from experiment.contradictions(study)
