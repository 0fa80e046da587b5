"""A variant of the baseline, how to derive one, and the way back from its answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from string import ascii_uppercase
from typing import Any

from driftbench_assets.experiments.schema.settings import DerivedVariant
from driftbench_assets.experiments.schema.variants.fields import Field, schema_fields
from driftbench_assets.experiments.schema.variants.normal_form import NULL, rewrite, walk, without
from driftbench_assets.llm.types import Json

ANONYMOUS = ("vacuous", "descriptions_only")


@dataclass(frozen=True)
class Variant:
    name: str
    schema: Json
    meaning: Json
    """The same structure in the baseline's words: what each field and value stands for, by position."""
    changes: tuple[str, ...] = ()
    """How it differs from what the user wrote."""

    @cached_property
    def fields(self) -> list[Field]:
        return schema_fields(self.schema)

    @cached_property
    def categorical_fields(self) -> list[Field]:
        return [field for field in self.fields if field.categorical]

    def counterpart(self, field: Field) -> Field | None:
        """Where its answers, once mapped back, hold this field of the baseline."""
        return field

    def to_baseline(self, answer: Json) -> Json:
        """A valid answer in the baseline's names and values."""
        translated: Json = _translate(answer, self.schema, self.meaning)
        return translated

    def value_to_baseline(self, field: str, value: Any) -> tuple[str, Any]:
        """One value of the enum or bool `parent.child`, with the baseline's name for that field."""
        for (path, node), (meant_path, meant) in zip(walk(self.schema), walk(self.meaning), strict=True):
            if ".".join(path) == field:
                if value is None or (node.get("type") == "boolean" and isinstance(value, bool)):
                    return ".".join(meant_path), value
                if (position := _position(node.get("enum", []), value)) is not None:
                    return ".".join(meant_path), meant["enum"][position]
        raise ValueError(f"{value!r} is not a value of `{field}`")


def derive(name: DerivedVariant, baseline: Json) -> Variant:
    if name == "reordered":
        reordered = rewrite(
            baseline, lambda node: {**node, "enum": node["enum"][::-1]} if "enum" in node else node
        )
        return Variant(name, reordered, reordered)
    bare = rewrite(baseline, lambda node: without(node, "description"))
    if name == "names_only":
        return Variant(name, bare, baseline)
    # Numbering runs on through nested objects, so that the branches of a union stay distinguishable.
    numbers = count(1)
    worded = bare if name == "vacuous" else baseline
    return Variant(name, rewrite(worded, lambda node: _anonymous(node, numbers)), baseline)


def _anonymous(node: Json, numbers: Iterator[int]) -> Json:
    if "properties" in node:
        names = {name: f"field_{next(numbers)}" for name in node["properties"]}
        properties = {names[name]: child for name, child in node["properties"].items()}
        return {**node, "properties": properties, "required": [names[name] for name in node["required"]]}
    if "enum" in node:
        return {**node, "enum": [_placeholder(value, i) for i, value in enumerate(node["enum"], 1)]}
    return node


def _placeholder(value: Any, position: int) -> Any:
    if isinstance(value, bool):
        return value
    return f"OPTION_{_letters(position)}" if isinstance(value, str) else position


def _letters(position: int) -> str:
    rest, last = divmod(position - 1, len(ascii_uppercase))
    return (_letters(rest) if rest else "") + ascii_uppercase[last]


def _position(values: list[Any], value: Any) -> int | None:
    is_bool = isinstance(value, bool)  # True == 1 in Python, but not in JSON
    return next((i for i, v in enumerate(values) if v == value and isinstance(v, bool) == is_bool), None)


def _translate(value: Any, node: Json, meant: Json) -> Any:
    if value is None:
        return None
    if "anyOf" in node:
        branch = _branch_of(value, node["anyOf"])
        return _translate(value, node["anyOf"][branch], meant["anyOf"][branch])
    if "properties" in node:
        pairs = zip(node["properties"].items(), meant["properties"].items(), strict=True)
        return {
            meant_name: _translate(value[name], child, meant_child)
            for (name, child), (meant_name, meant_child) in pairs
            if name in value
        }
    if "items" in node:
        return [_translate(item, node["items"], meant["items"]) for item in value]
    return meant["enum"][_position(node["enum"], value)] if "enum" in node else value


def _branch_of(value: Any, branches: list[Json]) -> int:
    if branches[1:] == [NULL]:
        return 0
    from driftbench_assets.experiments.schema.variants.formats import validator_for

    return next(i for i, branch in enumerate(branches) if validator_for(branch).is_valid(value))
