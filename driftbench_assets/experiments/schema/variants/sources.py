"""Reads a user's schema: a Pydantic model in a Python file, or a JSON Schema file."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.variants.normal_form import normalise
from driftbench_assets.hashing import text_digest
from driftbench_assets.inputs.text import read_json, read_text
from driftbench_assets.llm.types import Json


class _DefaultsRequired(GenerateJsonSchema):
    """A default from a factory leaves no trace in the JSON Schema, where `normalise` looks for defaults."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return "default_factory" in field["schema"] or super().field_is_required(field, total)


def read_schema(source: Path) -> Json:
    """The schema at `file.py:Class` or `file.json`, in normal form."""
    file, colon, class_name = source.name.rpartition(":")
    if colon and file.lower().endswith(".py"):
        raw = _model_schema(source.with_name(file), class_name.strip())
    elif source.suffix.lower() == ".py":
        raise InputError(f"{source}: name the model too, as in `{source.name}:MyModel`.")
    else:
        raw = _file_schema(source)
    try:
        return normalise(raw)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _file_schema(path: Path) -> Json:
    from jsonschema import Draft202012Validator, SchemaError

    raw = read_json(path)
    if not isinstance(raw, dict):
        raise InputError(f"{path} is not a JSON Schema: it must hold one JSON object.")
    try:
        Draft202012Validator.check_schema(raw)
    except SchemaError as error:
        raise InputError(
            f"{path} is not a valid JSON Schema (draft 2020-12). Correct {error.json_path}: {error.message}."
        ) from None
    return raw


def _model_schema(path: Path, class_name: str) -> Json:
    code = read_text(path)
    with _fresh_module(path) as module:
        try:
            exec(compile(code, path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
            raise InputError(
                f"{path}{lines[-1] if lines else ''} could not be imported: {type(error).__name__}: {error}. "
                "Fix the file, or export the model as a JSON Schema file."
            ) from None
        model = getattr(module, class_name, None)
        if not isinstance(model, type):
            found = [
                name
                for name, value in vars(module).items()
                if isinstance(value, type) and issubclass(value, BaseModel) and value is not BaseModel
            ]
            raise InputError(f"{path} has no class {class_name!r}. Its models: {', '.join(found) or 'none'}.")
        try:
            return TypeAdapter(model).json_schema(schema_generator=_DefaultsRequired)
        except Exception as error:
            raise InputError(
                f"{path}: {class_name} has no JSON Schema: {str(error).splitlines()[0]} "
                "Use a Pydantic model whose fields are JSON types."
            ) from None


@contextmanager
def _fresh_module(path: Path) -> Iterator[ModuleType]:
    """A module that can import its neighbours and leaves nothing behind, on disk or for the next load."""
    module = ModuleType(f"driftbench_schema_{text_digest(str(path))[:12]}")
    module.__file__ = str(path)
    loaded, bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.modules[module.__name__] = module
    sys.path.append(str(path.parent))
    sys.dont_write_bytecode = True
    try:
        yield module
    finally:
        sys.dont_write_bytecode = bytecode
        del sys.path[-1 - sys.path[::-1].index(str(path.parent))]
        del sys.modules[module.__name__]
        for name in set(sys.modules) - loaded:
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            neighbour = path.parent.joinpath(*name.split("."))
            if file in (neighbour.with_suffix(".py"), neighbour / "__init__.py"):
                del sys.modules[name]
