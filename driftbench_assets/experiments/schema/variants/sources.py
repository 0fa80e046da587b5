"""Reads a study's schemas, each a Pydantic model in a Python file or a JSON Schema in JSON or YAML."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.settings import Schema
from driftbench_assets.experiments.schema.variants.normalising import Normalised, normalise
from driftbench_assets.experiments.schema.variants.variants import Candidate, Variant, derive
from driftbench_assets.inputs.text import read_json, read_yaml
from driftbench_assets.inputs.user_code import imported
from driftbench_assets.llm.types import Json
from driftbench_assets.study.loading import did_you_mean

# Where tools, functions and response formats keep their schema, or the next layer around it.
_WRAPPER_KEYS = (
    *("response_format", "text", "format", "json_schema", "tools", "functions", "function", "toolSpec"),
    *("schema", "parameters", "input_schema", "inputSchema", "json"),
    *("function_declarations", "functionDeclarations", "response_schema", "responseSchema"),
)
_SCHEMA_KEYS = ("properties", "items", "$ref", "allOf", "anyOf", "oneOf")
_SCHEMAS_BY_NAME = ("properties", "$defs", "definitions")
_DATA_KEYS = ("enum", "const", "default", "examples", "example")


class _DefaultsRequired(GenerateJsonSchema):
    """A default from a factory leaves no trace in the JSON Schema, where `normalise` looks for defaults."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return "default_factory" in field["schema"] or super().field_is_required(field, total)


def read_schema(source: Path, leave_out: Collection[str] = ()) -> Normalised:
    raw = read_raw_schema(source)
    try:
        return normalise(raw, leave_out)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except (TypeError, AttributeError) as error:  # No draft checks a definition outside its own keywords.
        raise InputError(
            f"{source}: a `$ref` leads to a part that is no valid JSON Schema ({error})."
        ) from None


def read_raw_schema(source: Path) -> Json:
    """The JSON Schema at `file.py:Class`, `file.json` or `file.yaml`, as its author wrote it."""
    file, colon, class_name = source.name.rpartition(":")
    if colon and file.lower().endswith(".py"):
        return _model_schema(source.with_name(file), class_name.strip())
    if source.suffix.lower() == ".py":
        raise InputError(f"{source}: name the model too, as in `{source.name}:MyModel`.")
    read = read_yaml if source.suffix.lower() in (".yaml", ".yml") else read_json
    raw: Json = _with_standard_types(_unwrapped(read(source), source))
    _require_valid(raw, source)
    return raw


def _unwrapped(raw: Any, path: Path) -> Json:
    """A wrapper's description reaches the model too, so it joins the schema's own."""
    if isinstance(raw, list) and len(raw) == 1:
        return _unwrapped(raw[0], path)
    if not isinstance(raw, dict):
        raise InputError(f"{path} is not a JSON Schema: it must hold one JSON object, or one tool.")
    key = next((key for key in _WRAPPER_KEYS if _leads_to_schema(raw.get(key))), None)
    if key is None or raw.keys() & _SCHEMA_KEYS:
        return raw
    schema = _unwrapped(raw[key], path)
    texts = [part["description"] for part in (raw, schema) if isinstance(part.get("description"), str)]
    return {**schema, "description": " ".join(dict.fromkeys(texts))} if texts else schema


def _leads_to_schema(part: Any) -> bool:
    if not isinstance(part, dict):
        return isinstance(part, list) and any(map(_leads_to_schema, part))
    return bool(part.keys() & _SCHEMA_KEYS) or any(_leads_to_schema(part.get(key)) for key in _WRAPPER_KEYS)


def _with_standard_types(node: Any) -> Any:
    """Gemini writes `STRING`, and YAML reads the `null` of `[string, null]` as nothing."""
    if isinstance(node, list):
        return list(map(_with_standard_types, node))
    if not isinstance(node, dict):
        return node
    result = {}
    for key, value in node.items():
        if key == "type":
            result[key] = (
                list(map(_standard_type, value)) if isinstance(value, list) else _standard_type(value)
            )
        elif key in _SCHEMAS_BY_NAME and isinstance(value, dict):
            result[key] = {name: _with_standard_types(each) for name, each in value.items()}
        else:
            result[key] = value if key in _DATA_KEYS else _with_standard_types(value)
    return result


def _standard_type(kind: Any) -> Any:
    return "null" if kind is None else kind.lower() if isinstance(kind, str) else kind


def _require_valid(raw: Json, path: Path) -> None:
    """Any draft will do, since files often name none or the wrong one."""
    import jsonschema as js

    drafts: list[Any] = [js.Draft202012Validator, js.Draft7Validator, js.Draft4Validator, js.Draft3Validator]
    declared = js.validators.validator_for({"$schema": str(raw.get("$schema"))}, default=drafts[0])
    errors = []
    for draft in (declared, *drafts):
        try:
            draft.check_schema(raw)
            return
        except js.SchemaError as error:
            errors.append(f"{error.json_path}: {error.message}")
    raise InputError(f"{path} is not a valid JSON Schema. Correct {errors[0]}.")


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


def load_variants(spec: Schema) -> dict[str, Variant]:
    """Every variant of the study by name, the baseline first and the candidates last."""
    sources = {"baseline": spec.baseline, **spec.custom, **spec.candidates}
    read = {name: read_schema(source, spec.leave_out) for name, source in sources.items()}
    schema = read["baseline"].schema
    baseline = Variant("baseline", schema, schema, read["baseline"].changes)
    for name in spec.leave_out:
        if not any(name in each.left_out for each in read.values()):
            hint = did_you_mean(name, [field.name for field in baseline.fields])
            raise InputError(f"`leave_out` names `{name}`, which is no field of the study's schemas. {hint}")
    if not any(len(field.choices) > 1 for field in baseline.fields):
        raise InputError(
            f"{spec.baseline} has no enum or bool field, so there are no answers to compare. "
            "Add a bool, or an Enum or Literal with at least two values."
        )
    derived = [derive(name, schema) for name in spec.variants]
    custom = [Variant(name, read[name].schema, schema, read[name].changes) for name in spec.custom]
    names = frozenset(field.name for field in baseline.fields)
    candidates = [
        Candidate(name, read[name].schema, read[name].schema, read[name].changes, names)
        for name in spec.candidates
    ]
    return {variant.name: variant for variant in (baseline, *derived, *custom, *candidates)}
