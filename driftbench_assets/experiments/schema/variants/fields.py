"""A schema's leaf fields, and what an answer says about each."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.variants.normal_form import NULL
from driftbench_assets.llm.types import Json

NO_ANSWER = "null"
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
