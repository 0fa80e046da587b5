"""Validates what a study file holds, with errors that a user can act on."""

import difflib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from driftbench_assets.errors import InputError
from driftbench_assets.masking import head

M = TypeVar("M", bound=BaseModel)


def _refusal(file: Path, problems: list[str]) -> InputError:
    separator = " " if len(problems) == 1 else "\n  "
    return InputError(f"{file}:{separator}{separator.join(problems)}")


def refuse(file: Path, problems: list[str]) -> None:
    if problems:
        raise _refusal(file, problems)


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def validate(kind: type[M], content: dict[str, Any], file: Path, is_draft: bool = False) -> M:
    try:
        return kind.model_validate(content, context={"folder": file.parent, "is_draft": is_draft})
    except ValidationError as error:
        details = error.errors()
        # A misspelt key also counts as a missing one; name only the cause.
        misspelt = {detail["loc"][:-1] for detail in details if detail["type"] == "extra_forbidden"}
        causes = [d for d in details if d["type"] != "missing" or d["loc"][:-1] not in misspelt]
        raise _refusal(file, [_explain(kind, detail) for detail in causes]) from None


def did_you_mean(word: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(word.strip().lower(), known, n=1, cutoff=0.5)
    return f"Did you mean `{nearest[0]}`?" if nearest else f"Known: {', '.join(known) or 'none'}."


def _explain(kind: type[BaseModel], error: ErrorDetails) -> str:
    where = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in error["loc"])[1:]
    if error["type"] == "extra_forbidden":
        known = _keys_at(kind, error["loc"][:-1])
        return f"unknown key `{where}`. {did_you_mean(str(error['loc'][-1]), known)}"
    if error["type"] == "missing":
        return f"the key `{where}` is missing."
    if error["type"] == "value_error":
        return f"`{where}`: {error['msg'].removeprefix('Value error, ')}."
    return f"`{where}`: {error['msg']}, not {head(repr(error['input']), 80)}."


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)


def _keys_at(section: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    def keys(section: type[BaseModel]) -> dict[str, Any]:
        return {field.alias or name: field.annotation for name, field in section.model_fields.items()}

    for part in location:
        # List positions and the user's own names stay in the same section.
        section = _section_in(keys(section).get(str(part))) or section
    return list(keys(section))
