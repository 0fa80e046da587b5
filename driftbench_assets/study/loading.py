"""Reads a study file into a validated `Study`, with errors that a user can act on."""

import difflib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from dotenv import load_dotenv
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from driftbench_assets.errors import InputError
from driftbench_assets.study import locating
from driftbench_assets.study.cells import erosion_cells, schema_cells
from driftbench_assets.study.settings import Study


@dataclass(frozen=True)
class Project:
    """A study, and the places where it keeps things."""

    study: Study
    file: Path
    home: Path
    warehouse: Path

    def _beside(self, suffix: str) -> Path:
        return self.home / f"{locating.file_stem(self.study.name)}.{suffix}"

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
    def input_paths(self) -> list[Path]:
        """The study file first, then the lock and every file or folder that the study names."""
        return [self.file, self.lock_file, *_paths_in(self.study.model_dump())]

    @property
    def downloads(self) -> Path:
        return self._beside("downloads")


def _paths_in(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths_in(item)


def open_project(
    study: str | None = None, warehouse: Path | None = None, fallback: str | None = None
) -> Project:
    file = locating.find_study(study, fallback)
    home = locating.home_folder(file)
    for folder in (home, Path.cwd()):
        load_dotenv(folder / ".env", encoding="utf-8-sig")
    loaded = load_study(file)
    output = locating.chosen_warehouse(warehouse) or locating.default_warehouse(file, loaded.name)
    project = Project(loaded, file, home, output)
    if "://" not in project.ledger and Path(project.ledger).resolve().is_relative_to(output):
        raise InputError(
            f"The ledger {project.ledger} would lie inside the warehouse {output}, where deleting the "
            "warehouse would lose paid replies. Choose another --warehouse or `ledger`."
        )
    return project


def load_study(file: Path) -> Study:
    try:
        study = Study.model_validate(locating.read_study_file(file), context={"folder": file.parent})
        problems = list(_contradictions(study))
    except ValidationError as error:
        details = error.errors()
        # A misspelt key also counts as a missing one; name only the cause.
        misspelt = {detail["loc"][:-1] for detail in details if detail["type"] == "extra_forbidden"}
        problems = [_explain(d) for d in details if d["type"] != "missing" or d["loc"][:-1] not in misspelt]
    if problems:
        separator = " " if len(problems) == 1 else "\n  "
        raise InputError(f"{file}:{separator}{separator.join(problems)}")
    return study


def did_you_mean(word: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(word.strip().lower(), known, n=1, cutoff=0.5)
    return f"Did you mean `{nearest[0]}`?" if nearest else f"Known: {', '.join(known) or 'none'}."


def _explain(error: ErrorDetails) -> str:
    where = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in error["loc"])[1:]
    if error["type"] == "extra_forbidden":
        return f"unknown key `{where}`. {did_you_mean(str(error['loc'][-1]), _keys_at(error['loc'][:-1]))}"
    if error["type"] == "missing":
        return f"the key `{where}` is missing."
    if error["type"] == "value_error":
        return f"`{where}`: {error['msg'].removeprefix('Value error, ')}."
    return f"`{where}`: {error['msg']}, not {str(repr(error['input']))[:80]}."


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)


def _keys_at(location: tuple[int | str, ...]) -> list[str]:
    def keys(section: type[BaseModel]) -> dict[str, Any]:
        return {field.alias or name: field.annotation for name, field in section.model_fields.items()}

    section: type[BaseModel] = Study
    for part in location:
        # List positions and the user's own names stay in the same section.
        section = _section_in(keys(section).get(str(part))) or section
    return list(keys(section))


def _repeated(names: list[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _contradictions(study: Study) -> Iterator[str]:
    erosion, schema = study.erosion, study.schema_
    if erosion is None and schema is None:
        yield "there is no experiment. Add an [erosion] or a [schema] section."
    if erosion and not study.embedders:
        yield "[erosion] needs at least one [embedders.NAME] section."
    used = [run.model for run in erosion.runs] if erosion else []
    used += [run.model for run in schema.runs] if schema else []
    for name in dict.fromkeys(used):
        if name not in study.models:
            hint = did_you_mean(name, list(study.models))
            yield f"a run uses the model `{name}`, which [models] lacks. {hint}"
    for cells in (erosion_cells(study), schema_cells(study)):
        for key in _repeated([cell.key for cell in cells]):
            yield f"the cell {key} is listed twice. Keep it in one run only."
    for chats in erosion.transcripts if erosion else []:
        if chats.name in study.models:
            yield f"`{chats.name}` names both a model and recorded chats. Rename one."
    for name in _repeated([rule.name for rule in erosion.rules] if erosion else []):
        yield f"two rules are named `{name}`. Rename one."
    for run in schema.runs if schema else []:
        provider = study.models[run.model].provider if run.model in study.models else None
        if provider and run.method == "exact" and provider != "local":
            yield f'method = "exact" reads token probabilities, so `{run.model}` needs provider = "local".'
        if provider and run.batch and provider not in ("anthropic", "openai"):
            yield f"batch = true needs a batch API, which `{run.model}` ({provider}) does not have."
