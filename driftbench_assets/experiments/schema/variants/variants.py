"""A schema's fields, its variants and candidates, and the way back from their answers to the baseline's."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from string import ascii_uppercase
from typing import Any

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.settings import DerivedVariant
from driftbench_assets.experiments.schema.variants.normal_form import NULL, rewrite, walk, without
from driftbench_assets.llm.types import Json

NO_ANSWER = "null"
ANONYMOUS = ("vacuous", "descriptions_only")
_KINDS = {"boolean": "bool", "string": "text", "integer": "number", "number": "number", "null": "mixed"}


@dataclass(frozen=True)
class Field:
    path: tuple[str, ...]
    kind: str
    choices: tuple[str, ...]
    """An enum's or bool's values, as text."""
    repeated: bool
    optional: bool
    """Whether a valid answer can hold no value: null, left out, or an empty list."""

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def values(self) -> tuple[str, ...]:
        return (*self.choices, NO_ANSWER) if self.optional and self.choices else self.choices

    @property
    def categorical(self) -> bool:
        return len(self.values) > 1

    def found_in(self, answer: Json) -> list[Any]:
        """The field's values in an answer: several inside a list, none if it is null or absent.

        An object that a union allows in the field's place is no value of it; its own fields count it.
        """
        found: list[Any] = [answer]
        for step in self.path:
            found = _flatten([item.get(step) for item in found if isinstance(item, dict)])
        return [value for value in found if not isinstance(value, dict)]

    def shares(self, answer: Json) -> dict[str, float]:
        """One answer's single vote, split evenly among the items of a list."""
        found = [value_text(value) for value in self.found_in(answer)] or [NO_ANSWER]
        return {value: found.count(value) / len(found) for value in found}


def value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def list_text(values: Iterable[str]) -> str:
    """A list as it is labelled and scored: order and repeats do not count."""
    return json.dumps(sorted(set(values)), ensure_ascii=False)


def list_answer(answer: Json, name: str) -> str:
    """Goes by the field's name, which is all that the tables keep of it."""
    return list_text(value_text(value) for path, value in _values(answer, ()) if ".".join(path) == name)


def _values(node: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for item in _flatten([node]):
        if isinstance(item, dict):
            for key, child in item.items():
                yield from _values(child, (*path, key))
        else:
            yield path, item


def _flatten(values: list[Any]) -> list[Any]:
    flat = []
    for value in values:
        if isinstance(value, list):
            flat += _flatten(value)
        elif value is not None:
            flat.append(value)
    return flat


def schema_fields(schema: Json) -> list[Field]:
    """In schema order. Branches of a union that share a name are one field."""
    fields: dict[str, Field] = {}
    for leaf in _leaves(schema, (), repeated=False, optional=False):
        if len(set(leaf.values)) < len(leaf.values):
            raise InputError(f"Two values of `{leaf.name}` read alike as text: {leaf.values}. Rename one.")
        known = fields.setdefault(leaf.name, leaf)
        if known.path != leaf.path:
            raise InputError(f"Two fields would both be called `{leaf.name}`. Remove the dot from one name.")
        alike = known.kind == leaf.kind
        fields[leaf.name] = replace(
            known,
            kind=known.kind if alike else "mixed",
            choices=tuple(dict.fromkeys(known.choices + leaf.choices)) if alike else (),
            repeated=known.repeated or leaf.repeated,
            optional=known.optional or leaf.optional,
        )
    return list(fields.values())


def _leaves(node: Json, path: tuple[str, ...], repeated: bool, optional: bool) -> Iterator[Field]:
    if "properties" in node:
        for name, child in node["properties"].items():
            yield from _leaves(child, (*path, name), repeated, optional or name not in node["required"])
    elif "items" in node:
        yield from _leaves(node["items"], path, True, optional or not node.get("minItems"))
    elif "anyOf" in node:
        branches = [list(_leaves(b, path, repeated, optional)) for b in node["anyOf"] if b != NULL]
        everywhere = set.intersection(*({leaf.path for leaf in branch} for branch in branches))
        for leaf in (leaf for branch in branches for leaf in branch):
            missable = NULL in node["anyOf"] or leaf.path not in everywhere
            yield replace(leaf, optional=leaf.optional or missable)
    elif "enum" in node:
        yield Field(path, "enum", tuple(map(value_text, node["enum"])), repeated, optional)
    else:
        choices = ("true", "false") if node["type"] == "boolean" else ()
        yield Field(path, _KINDS[node["type"]], choices, repeated, optional)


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


@dataclass(frozen=True)
class Candidate(Variant):
    """A schema of another structure than the baseline's, which is compared with it on accuracy only.

    Its answers stay in its own words, and are scored by the names of their fields and values.
    """

    baseline_names: frozenset[str] = frozenset()

    def counterpart(self, field: Field) -> Field | None:
        """Its field of the same name or, if that was nested otherwise, the one of the same last name."""
        alike = [own for own in self.categorical_fields if own.repeated == field.repeated]
        found = [own for own in alike if own.name == field.name]
        if not found and not field.repeated:
            moved = (own for own in alike if own.name not in self.baseline_names)
            found = [own for own in moved if own.path[-1] == field.path[-1]]
        return found[0] if len(found) == 1 else None


def require_scorable(candidate: Candidate, labelled: Sequence[Field], labels: pl.DataFrame) -> None:
    """A candidate that could not give a right answer would only seem worse."""
    if not labelled:
        raise InputError(
            f"The candidate `{candidate.name}` is compared on accuracy, but there are no labels."
        )
    counterparts = [candidate.counterpart(field) for field in labelled]
    for field, found in zip(labelled, counterparts, strict=True):
        own = found if counterparts.count(found) == 1 else None
        values = labels.filter(field=field.name, labelling=1)["value"]
        wanted = {item for value in values for item in (json.loads(value) if field.repeated else [value])}
        if own is None or not wanted <= set(own.values):
            lack = f"the values {', '.join(sorted(wanted - set(own.values)))} of " if own else ""
            raise InputError(
                f"The candidate `{candidate.name}` lacks {lack}the labelled field `{field.name}`. Keep the "
                "baseline's names for it and its values. To test other names, use `custom`."
            )
