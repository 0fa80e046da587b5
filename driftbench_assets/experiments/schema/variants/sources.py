"""Reads a user's schema: a Pydantic model in a Python file, or a JSON Schema file."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.variants.normal_form import normalise
from driftbench_assets.inputs.text import read_json
from driftbench_assets.inputs.user_code import imported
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
    with imported(path) as module:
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
