"""The JSON Schema of a study file, from the settings classes and their docstrings."""

import ast
import inspect
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from driftbench_assets.experiments import BUILT_IN
from driftbench_assets.study.settings import Section, settings_class

Json = dict[str, Any]

# The keys of [compare] are made from the experiments' measures, so they have no docstrings.
_TOLERANCES = {
    "margin": "The largest acceptable drop in a chat's mean margin.",
    "decay": "The largest acceptable further fall of the margin from a chat's first turn to its last.",
    "compliance": "The largest acceptable drop in the share of replies that keep a rule.",
    "answered": "The largest acceptable drop in the share of replies that are neither refused nor empty.",
    "accuracy": "The largest acceptable drop in the share of right answers. Two wordings of a schema also "
    "count as equally accurate if they are shown to differ by less.",
    "validity": "The largest acceptable drop in the share of outputs that fit the schema.",
}


def _key_docstrings(section: type[Section]) -> dict[str, str]:
    """Read from the source here, since Pydantic's own option for it would slow every command's start."""
    found = {}
    for kind in reversed(section.__mro__):
        if issubclass(kind, Section) and _is_written_out(kind):
            (definition,) = ast.parse(inspect.getsource(kind)).body
            assert isinstance(definition, ast.ClassDef)
            for pair in pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                        found[key] = text
    return found


def _is_written_out(kind: type) -> bool:
    """False for a class that `create_model` made, which has no source."""
    return getattr(inspect.getmodule(kind), kind.__name__, None) is kind


class _ForToml(GenerateJsonSchema):
    """TOML has no null, and its editors show descriptions but no titles."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> Json:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def sort(self, value: Json, parent_key: str | None = None) -> Json:
        return value

    def model_schema(self, schema: core_schema.ModelSchema) -> Json:
        section = super().model_schema(schema)
        del section["title"]
        for key, text in _key_docstrings(schema["cls"]).items():
            section["properties"][key]["description"] = text
        return section


def _inlined(node: Json, definitions: Json) -> Json:
    """With each `$ref` replaced by its target, since draft 7 ignores a description beside one."""
    if "$ref" in node:
        node = {**node, **definitions[node["$ref"].rpartition("/")[2]]}
    node = {key: value for key, value in node.items() if key not in ("$ref", "$defs", "format")}
    if node.get("default") in (None, []) or node.get("type") == "object":
        node.pop("default", None)
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = _inlined(node[key], definitions)
    if "properties" in node:
        node["properties"] = {key: _inlined(each, definitions) for key, each in node["properties"].items()}
    return node


def _closed_unless_extended(schema: Json) -> Json:
    """An experiment of the user's own adds a section, and perhaps keys of [compare]."""

    def moved_out(section: Json) -> Json:
        known: Json = {key: {} for key in section["properties"]}
        return {"properties": known, "additionalProperties": section.pop("additionalProperties")}

    closed = moved_out(schema)
    closed["properties"]["compare"] = moved_out(schema["properties"]["compare"])
    return schema | {"if": {"required": ["experiments"]}, "else": closed}


def study_schema() -> Json:
    sections = {each.name: each.settings for each in BUILT_IN}
    measures = {name: measure for each in BUILT_IN for name, measure in each.measures.items()}
    generated = settings_class(sections, measures).model_json_schema(schema_generator=_ForToml)
    schema = _inlined(generated, generated["$defs"])
    for name, tolerance in schema["properties"]["compare"]["properties"].items():
        tolerance["description"] = _TOLERANCES[name]
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A DriftBench study"}
    return heading | _closed_unless_extended(schema)
