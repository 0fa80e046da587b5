"""Rewrites a user's JSON Schema into the normal form, and says what had to change on the way.

A constraint that no provider enforces is dropped, and so is a field that cannot be sent. If such a field
holds an enum or a bool, the user has to say so in `leave_out`.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.variants.normal_form import (
    BOUNDS_BY_TYPE,
    FORMATS,
    NULL,
    UnsendableError,
    described,
    flatten,
    holds_answers,
    or_null,
    without,
)
from driftbench_assets.llm.types import Json

_UNENFORCED = (
    *("not", "if", "contains", "propertyNames", "disallow", "extends", "divisibleBy"),
    *("dependentRequired", "dependentSchemas", "dependencies"),
)
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_TYPES = (*_JSON_TYPES.values(), "null", "object", "array")
# Definitions that refer to each other can multiply without bound when they are written out.
_MOST_NODES = 100_000


@dataclass(frozen=True)
class Normalised:
    schema: Json
    changes: tuple[str, ...]
    left_out: frozenset[str]
    """The names in `leave_out` that this schema has."""
    wrapper: str | None
    """The field that holds the top level, where that is no object."""


def normalise(root: Json, leave_out: Collection[str] = ()) -> Normalised:
    try:
        reader, schema, wrapper = _read_top_level(root, leave_out)
    except UnsendableError as error:
        raise InputError(
            f"the top level {error}. It needs a named field that is an enum or a bool."
        ) from None
    return Normalised(schema, tuple(reader.changes), frozenset(reader.left_out), wrapper)


def normalise_field(raw: Any, root: Json) -> Json:
    """One field of a schema that `normalise` accepts."""
    return _Reader(root, ()).node(raw, "", ())


def only_constrains(options: list[Any], node: Json, root: Json) -> bool:
    """Whether a union beside an object's fields adds no field, and no answers to one that has none."""
    own = node.get("properties", {})
    fields = (field for option in options for field in flatten(option, root)[0]["properties"].items())
    adds = (
        name not in own or (holds_answers(field, root) and not holds_answers(own[name], root))
        for name, field in fields
    )
    return len(options) > 1 and bool(own) and not any(adds)


def _read_top_level(root: Json, leave_out: Collection[str]) -> tuple["_Reader", Json, str | None]:
    top = flatten(root, root)[0]
    options = top.get("anyOf") or top.get("oneOf") or []
    reader, raw, wrapper = _Reader(root, leave_out), root, None
    if only_constrains(options, top, root):
        raw, options = without(top, "anyOf", "oneOf"), []
        reader.drop(top, "", "anyOf", "oneOf")
    elif len(options) == 1:
        top = flatten({"allOf": [without(top, "anyOf", "oneOf"), *options]}, root)[0]
    kinds = top.get("type", "array" if "items" in top and not top["properties"] else "object")
    kinds = [kind for kind in (kinds if isinstance(kinds, list) else [kinds]) if kind != "null"]
    if len(options) > 1 or kinds != ["object"] or "enum" in top:
        wrapper = "items" if kinds == ["array"] else "answer"
        raw = {"properties": {wrapper: raw}, "required": [wrapper]}
        reader.changes[f"the top level is sent as the field `{wrapper}`, since providers need an object"] = (
            None
        )
    try:
        schema = reader.node(raw, "", ())
    finally:
        reader.require_choices_made(wrapper)
    if "properties" not in schema:
        first, *others = schema.get("anyOf", [schema])
        if "properties" not in first or others != [NULL]:
            raise UnsendableError("is neither an object nor a list", holds_answers=False)
        schema = described(first, schema.get("description"))
    return reader, schema, wrapper


class _Reader:
    def __init__(self, root: Json, leave_out: Collection[str]) -> None:
        self._root, self._leave_out, self._nodes = root, leave_out, 0
        self._undecided: dict[str, str] = {}
        self.changes: dict[str, None] = {}
        self.left_out: set[str] = set()

    def drop(self, raw: Json, path: str, *keywords: str) -> None:
        for keyword in (keyword for keyword in keywords if keyword in raw):
            parts = [raw.get("then"), raw.get("else")] if keyword == "if" else raw[keyword]
            lost = ", ".join(f"`{name}`" for name in _field_names(parts) if name not in raw["properties"])
            what = f"`{keyword}` at {_place(path)}" + f", with its fields {lost}," * bool(lost)
            self.changes[f"{what} is neither sent nor checked"] = None

    def require_choices_made(self, wrapper: str | None) -> None:
        if wrapper in self._undecided:
            raise UnsendableError(self._undecided[str(wrapper)], holds_answers=True)
        if self._undecided:
            found = "; ".join(f"`{path}` {why}" for path, why in self._undecided.items())
            line = json.dumps([*self._leave_out, *self._undecided], ensure_ascii=False)
            raise InputError(
                f"these fields may hold answers to measure, but cannot be sent: {found}. Give them named "
                f"fields and a fixed depth, or do without them by this line in [schema]:\nleave_out = {line}"
            )

    def node(self, raw: Any, path: str, open_refs: tuple[str, ...]) -> Json:
        self._nodes += 1
        if self._nodes > _MOST_NODES:
            raise InputError(f"written out, it has over {_MOST_NODES:,} parts. Put some in `leave_out`.")
        raw, open_refs = flatten(raw, self._root, open_refs)
        self.drop(raw, path, *_UNENFORCED, *(["oneOf"] if "anyOf" in raw else []))
        description = (raw.get("description") or "").strip()
        if raw.get("examples") and isinstance(raw["examples"], list):
            examples = ", ".join(json.dumps(example, ensure_ascii=False) for example in raw["examples"])
            description = f"{description} Examples: {examples}".strip()
        shared = without(raw, "description", "examples", "anyOf", "oneOf", "nullable")
        if options := raw.get("anyOf") or raw.get("oneOf"):
            node = self._any_of([{"allOf": [shared, option]} for option in options], path, open_refs)
        elif "const" in raw or "enum" in raw:
            node = _enum([raw["const"]] if "const" in raw else raw["enum"])
        elif isinstance(raw.get("type"), list):
            members = [kind if isinstance(kind, dict) else {**shared, "type": kind} for kind in raw["type"]]
            node = self._any_of(members, path, open_refs)
        else:
            node = self._typed(raw, path, open_refs)
        description = " ".join(filter(None, (description, node.get("description"))))
        return described(or_null(node) if raw.get("nullable") is True else node, description)

    def _any_of(self, options: list[Json], path: str, open_refs: tuple[str, ...]) -> Json:
        branches, errors = [], []
        for option in options:
            try:
                branches.append(self.node(option, path, open_refs))
            except UnsendableError as error:
                if error.holds_answers:
                    raise
                errors.append(error)
        if errors and all(branch.get("type") == "null" for branch in branches):
            raise errors[0]
        for failure in errors:
            self.changes[f"{_place(path)} is sent without its form that {failure}"] = None
        return _union(branches)

    def _typed(self, raw: Json, path: str, open_refs: tuple[str, ...]) -> Json:
        is_list = "items" in raw or "prefixItems" in raw
        kind = raw.get("type") or ("object" if raw["properties"] else "array" if is_list else "any")
        if kind == "any":
            raise self._unsendable("has no type", raw)
        if kind not in _TYPES:
            raise InputError(f"not a valid JSON Schema: {_place(path)} has the unknown type {kind!r}.")
        node: Json = {"type": kind}
        if kind == "object":
            node |= self._fields(raw, path, open_refs)
        elif kind == "array":
            node["items"] = self._items(raw, path, open_refs)
        for keyword in BOUNDS_BY_TYPE.get(kind, ()):
            bound = raw.get(keyword)
            if bound is not None and bound is not False and (keyword != "format" or bound in FORMATS):
                node[keyword] = int(bound) if isinstance(bound, float) and bound.is_integer() else bound
        return node

    def _items(self, raw: Json, path: str, open_refs: tuple[str, ...]) -> Json:
        members = [*raw.get("prefixItems", ()), *filter(None, [raw.get("items")])]
        if not members:
            raise self._unsendable("is a list of no one type", raw)
        if any(member != members[0] for member in members):
            raise self._unsendable("is a tuple of several types", raw)
        if "prefixItems" in raw:
            self.changes[f"the tuple {_place(path)} is sent as a list"] = None
        return self.node(members[0], path, open_refs)

    def _fields(self, raw: Json, path: str, open_refs: tuple[str, ...]) -> Json:
        if not raw["properties"]:
            raise self._unsendable("is an object with free keys", raw)
        if "patternProperties" in raw or isinstance(raw.get("additionalProperties"), dict):
            self.changes[f"{_place(path)} is sent with its named fields only"] = None
        properties = {}
        for name, child in raw["properties"].items():
            if node := self._field(child, f"{path}.{name}" if path else name, open_refs):
                properties[name] = node
        if not properties:
            raise UnsendableError("has no field left to send", holds_answers=False)
        # Leaving out a field with a default is an answer, but one that no variant tells the model about.
        required = [
            name
            for name in properties
            if name in raw["required"]
            or flatten(raw["properties"][name], self._root)[0].get("default") is not None
        ]
        return {"properties": properties, "required": required, "additionalProperties": False}

    def _field(self, raw: Any, path: str, open_refs: tuple[str, ...]) -> Json | None:
        if path in self._leave_out:
            self.left_out.add(path)
            self.changes[f"`{path}` is left out by `leave_out`"] = None
            return None
        try:
            return self.node(raw, path, open_refs)
        except UnsendableError as error:
            if error.holds_answers:
                self._undecided[path] = str(error)
            else:
                self.changes[f"`{path}` is left out, since it {error}"] = None
            return None

    def _unsendable(self, why: str, raw: Json) -> UnsendableError:
        return UnsendableError(why, holds_answers(raw, self._root))


def _field_names(part: Any) -> list[str]:
    """Those of the first objects that lie inside."""
    if isinstance(part, dict) and isinstance(part.get("properties"), dict):
        return list(part["properties"])
    inner = part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    return list(dict.fromkeys(name for each in inner for name in _field_names(each)))


def _place(path: str) -> str:
    return f"`{path}`" if path else "the top level"


def _enum(values: list[Any]) -> Json:
    if not values or any(value is not None and type(value) not in _JSON_TYPES for value in values):
        raise UnsendableError("is an enum of other things than texts, numbers and booleans", len(values) > 1)
    choices = list({json.dumps(value): value for value in values if value is not None}.values())
    if not choices:
        return NULL
    types = sorted({_JSON_TYPES[type(value)] for value in choices})
    if "number" in types and "integer" in types:
        types.remove("integer")
    node = {"type": types[0] if len(types) == 1 else types, "enum": choices}
    return or_null(node) if None in values else node


def _union(options: list[Json]) -> Json:
    """One flat union, in which all enums, and a boolean beside them, are one enum."""
    branches = [branch for option in options for branch in option.get("anyOf", [option])]
    kept = [branch for branch in branches if branch["type"] != "null"]
    closed = [branch for branch in kept if "enum" in branch or branch["type"] == "boolean"]
    if len(closed) > 1:
        merged = _enum([value for branch in closed for value in branch.get("enum", [True, False])])
        meanings = [
            f"{', '.join(map(str, branch.get('enum', ['true', 'false'])))}: {branch['description']}"
            for branch in closed
            if "description" in branch
        ]
        closed = [described(merged, "; ".join(meanings))]
    flat = closed + [branch for branch in kept if "enum" not in branch and branch["type"] != "boolean"]
    if len(kept) < len(branches):
        flat.append(NULL)
    return flat[0] if len(flat) == 1 else {"anyOf": flat}
