"""The record of every draw. It lies beside the study, so that it outlasts the warehouse."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from driftbench_assets.atomic import write_atomically
from driftbench_assets.engine.workspace import Project
from driftbench_assets.errors import InputError
from driftbench_assets.hashing import digest
from driftbench_assets.inputs.text import read_text
from driftbench_assets.study.locating import file_stem


class Group(BaseModel):
    """What one draw took from the judged turns of one rule in one cell."""

    rule: str
    cell: str
    turns: str
    """The `fingerprint` of all those turns."""
    ids: list[str]


class Draw(BaseModel):
    sheets: list[str]
    """The files written for it, relative to the study's folder."""
    groups: list[Group]

    @property
    def ids(self) -> list[str]:
        return [each for group in self.groups for each in group.ids]


class _Record(BaseModel):
    format: Literal[1] = 1
    draws: list[Draw]


def fingerprint(ids: Iterable[str]) -> str:
    return digest(sorted(ids))


def draws_file(project: Project) -> Path:
    return project.home / f"{file_stem(project.study.name)}.draws.json"


def read_draws(project: Project) -> list[Draw]:
    """Oldest first."""
    path = draws_file(project)
    try:
        return _Record.model_validate_json(read_text(path)).draws if path.exists() else []
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged, or from a newer release: {error.errors()[0]['msg']}. It says which turns "
            "were drawn for labelling, so restore it from a copy, or upgrade."
        ) from None


def write_draws(project: Project, draws: Sequence[Draw]) -> None:
    write_atomically(draws_file(project), _Record(draws=list(draws)).model_dump_json(indent=1).encode())


def sheets_of(project: Project, named: Path | None, draws: Sequence[Draw]) -> list[Path]:
    """The file that `labels` names and the draws' own sheets, also as workbooks. They need not exist."""
    written = [project.home / sheet for draw in draws for sheet in draw.sheets]
    workbooks = [path.with_suffix(".xlsx") for path in written]
    return list(dict.fromkeys(path.resolve() for path in (named, *written, *workbooks) if path))
