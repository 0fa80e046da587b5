"""Rewrites a JSON Schema into the small form that the rest of the experiment works on.

A node is an object (`properties`), an array (`items`), an `enum`, a scalar with one `type`, or a flat `anyOf`
of those with null last. Beside that it has only bounds and a `description`: no `$ref`, title or default.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from driftbench_assets.errors import InputError
from driftbench_assets.llm.types import Json

_NUMBER_BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf")
_BOUNDS_BY_TYPE = {
    "integer": _NUMBER_BOUNDS,
    "number": _NUMBER_BOUNDS,
    "string": ("minLength", "maxLength", "pattern", "format"),
    "array": ("minItems", "maxItems", "uniqueItems"),
}
BOUNDS = (*_NUMBER_BOUNDS, *_BOUNDS_BY_TYPE["string"], *_BOUNDS_BY_TYPE["array"])
FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
NULL: Json = {"type": "null"}
_UNSUPPORTED = (
    *("not", "if", "prefixItems", "contains", "patternProperties", "propertyNames"),
    *("dependentRequired", "dependentSchemas", "dependencies", "$dynamicRef"),
)
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}


def normalise(root: Json) -> Json:
    schema = _node(root, root, "", ())
    if "properties" not in schema:
        raise InputError("the top level of the schema must be an object. Wrap it in a model with one field.")
    return schema


def children(node: Json) -> list[Json]:
    if "properties" in node:
        return list(node["properties"].values())
    return [node["items"]] if "items" in node else node.get("anyOf", [])


def walk(node: Json, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Json]]:
    """Every node with the field names that lead to it, parents first."""
    yield path, node
    if "properties" in node:
        for name, child in node["properties"].items():
            yield from walk(child, (*path, name))
    else:
        for child in children(node):
            yield from walk(child, path)


def rewrite(node: Json, change: Callable[[Json], Json]) -> Json:
    """A copy with `change` applied to every node, parents first."""
    node = dict(change(node))
    if "properties" in node:
        node["properties"] = {name: rewrite(child, change) for name, child in node["properties"].items()}
    elif "items" in node:
        node["items"] = rewrite(node["items"], change)
    elif "anyOf" in node:
        node["anyOf"] = [rewrite(branch, change) for branch in node["anyOf"]]
    return node


def without(node: Json, *keywords: str) -> Json:
    return {keyword: value for keyword, value in node.items() if keyword not in keywords}


def or_null(node: Json) -> Json:
    branches = node.get("anyOf", [without(node, "description")])
    return _described({"anyOf": branches if NULL in branches else [*branches, NULL]}, node.get("description"))


def _described(node: Json, description: str | None) -> Json:
    return {**node, "description": description} if description else node


def _node(raw: Any, root: Json, path: str, open_refs: tuple[str, ...]) -> Json:
    where = f"`{path}`" if path else "the top level"
    raw, open_refs = _flatten(raw, root, where, open_refs)
    if keyword := next((keyword for keyword in _UNSUPPORTED if keyword in raw), None):
        raise InputError(
            f"{where} uses `{keyword}`, which structured output does not support. "
            "Use objects with named fields, lists of one type, enums and plain types."
        )
    description = raw.get("description", "").strip()
    if raw.get("examples"):
        examples = ", ".join(json.dumps(example, ensure_ascii=False) for example in raw["examples"])
        description = f"{description} Examples: {examples}".strip()
    shared = without(raw, "description", "examples", "anyOf", "oneOf", "nullable")
    if options := raw.get("anyOf") or raw.get("oneOf"):
        node = _union([_node({"allOf": [shared, option]}, root, path, open_refs) for option in options])
    elif "const" in raw or "enum" in raw:
        node = _enum([raw["const"]] if "const" in raw else raw["enum"], where)
    elif isinstance(raw.get("type"), list):
        node = _union([_node({**shared, "type": name}, root, path, open_refs) for name in raw["type"]])
    else:
        node = _typed(raw, root, path, where, open_refs)
    description = " ".join(filter(None, (description, node.get("description"))))
    return _described(or_null(node) if raw.get("nullable") is True else node, description)


def _flatten(raw: Any, root: Json, where: str, open_refs: tuple[str, ...]) -> tuple[Json, tuple[str, ...]]:
    """Folds `$ref` and `allOf` into the node. The node's own keywords win."""
    if not isinstance(raw, dict):
        return {}, open_refs
    parts = [_flatten(part, root, where, open_refs) for part in raw.get("allOf", [])]
    if reference := raw.get("$ref"):
        if reference in open_refs:
            raise InputError(
                f"the schema is recursive: {where} contains itself. Write out a fixed number of levels."
            )
        parts.append(_flatten(_follow(reference, root), root, where, (*open_refs, reference)))
    merged: Json = {}
    for part in (*(part for part, _ in parts), without(raw, "$ref", "allOf")):
        properties = {**merged.get("properties", {}), **part.get("properties", {})}
        required = [*merged.get("required", []), *part.get("required", [])]
        merged = {**merged, **part, "properties": properties, "required": required}
    return merged, (*open_refs, *(ref for _, opened in parts for ref in opened if ref not in open_refs))


def _follow(reference: str, root: Json) -> Any:
    head, *steps = unquote(reference).split("/")
    target: Any = root if head == "#" else None
    for step in steps:
        key = step.replace("~1", "/").replace("~0", "~")
        options = {str(i): item for i, item in enumerate(target)} if isinstance(target, list) else target
        target = options.get(key) if isinstance(options, dict) else None
    if target is None:
        raise InputError(f"the reference {reference!r} is not in this file. Put the definition in `$defs`.")
    return target


def _typed(raw: Json, root: Json, path: str, where: str, open_refs: tuple[str, ...]) -> Json:
    kind = raw.get("type") or ("object" if raw.get("properties") else "array" if "items" in raw else None)
    if kind is None:
        raise InputError(f"{where} has no type. Give it one.")
    node: Json = {"type": kind}
    if kind == "object":
        if not raw["properties"] or isinstance(raw.get("additionalProperties"), dict):
            raise InputError(
                f"{where} is an object with free keys. Name its fields, or use a list of objects."
            )
        node["properties"] = {
            name: _node(child, root, f"{path}.{name}" if path else name, open_refs)
            for name, child in raw["properties"].items()
        }
        # Leaving out a field with a default is an answer, but one that no variant tells the model about.
        node["required"] = [
            name
            for name, child in raw["properties"].items()
            if name in raw["required"] or _flatten(child, root, where, ())[0].get("default") is not None
        ]
        node["additionalProperties"] = False
    elif kind == "array":
        node["items"] = _node(raw.get("items"), root, path, open_refs)
    for keyword in _BOUNDS_BY_TYPE.get(kind, ()):
        bound = raw.get(keyword)
        if bound is not None and bound is not False and (keyword != "format" or bound in FORMATS):
            node[keyword] = int(bound) if isinstance(bound, float) and bound.is_integer() else bound
    return node


def _enum(values: list[Any], where: str) -> Json:
    if not values or any(value is not None and type(value) not in _JSON_TYPES for value in values):
        raise InputError(f"{where}: an enum needs values, and each must be text, a number or a boolean.")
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
        merged = _enum([value for branch in closed for value in branch.get("enum", [True, False])], "")
        meanings = [
            f"{', '.join(map(str, branch.get('enum', ['true', 'false'])))}: {branch['description']}"
            for branch in closed
            if "description" in branch
        ]
        closed = [_described(merged, "; ".join(meanings))]
    flat = closed + [branch for branch in kept if "enum" not in branch and branch["type"] != "boolean"]
    if len(kept) < len(branches):
        flat.append(NULL)
    return flat[0] if len(flat) == 1 else {"anyOf": flat}
