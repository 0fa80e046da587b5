"""The small form of JSON Schema that the experiment works on.

A node is an object (`properties`), an array (`items`), an `enum`, a scalar with one `type`, or a flat `anyOf`
of those with null last. Beside that it has only bounds and a `description`: no `$ref`, title or default.
"""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote, urljoin

from driftbench_assets.llm.types import Json

_NUMBER_BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf")
BOUNDS_BY_TYPE = {
    "integer": _NUMBER_BOUNDS,
    "number": _NUMBER_BOUNDS,
    "string": ("minLength", "maxLength", "pattern", "format"),
    "array": ("minItems", "maxItems", "uniqueItems"),
}
BOUNDS = (*_NUMBER_BOUNDS, *BOUNDS_BY_TYPE["string"], *BOUNDS_BY_TYPE["array"])
FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
NULL: Json = {"type": "null"}
_SHAPE_KEYS = ("type", "enum", "const", "properties", "items", "$ref", "allOf", "anyOf", "oneOf")
_NOT_ANSWERS = ("default", "examples", "definitions", "$defs", "propertyNames", "not", "if")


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
    return described({"anyOf": branches if NULL in branches else [*branches, NULL]}, node.get("description"))


def described(node: Json, description: str | None) -> Json:
    return {**node, "description": description} if description else node


class UnsendableError(Exception):
    """A part of the schema that structured output cannot express. The text continues a field's name."""

    def __init__(self, why: str, holds_answers: bool) -> None:
        super().__init__(why)
        self.holds_answers = holds_answers


def flatten(raw: Any, root: Json, open_refs: tuple[str, ...] = ()) -> tuple[Json, tuple[str, ...]]:
    """Folds `$ref`, `allOf` and the spellings of older drafts into one plain node.

    The node's own keywords win. The result always has `properties` and `required`.
    """
    if not isinstance(raw, dict):
        return {"properties": {}, "required": []}, open_refs
    raw = _in_current_draft(raw)
    parts = [flatten(part, root, open_refs) for part in raw.get("allOf", [])]
    if reference := raw.get("$ref"):
        if (target := _follow(reference, root)) is None:
            raise UnsendableError(f"refers to {reference!r}, which is not in this file", holds_answers=True)
        if reference in open_refs:
            raise UnsendableError("is recursive", holds_answers(target, root))
        parts.append(flatten(target, root, (*open_refs, reference)))
    merged: Json = {}
    for part in (*(part for part, _ in parts), without(raw, "$ref", "allOf")):
        properties = dict(merged.get("properties", {}))
        for name, field in part.get("properties", {}).items():
            only_refines = name in properties and isinstance(field, dict) and not field.keys() & _SHAPE_KEYS
            properties[name] = {"allOf": [properties[name], field]} if only_refines else field
        required = [*merged.get("required", []), *part.get("required", [])]
        merged = {**merged, **part, "properties": properties, "required": required}
    return merged, (*open_refs, *(ref for _, opened in parts for ref in opened if ref not in open_refs))


def holds_answers(raw: Any, root: Json) -> bool:
    """Whether an enum or a bool lies anywhere inside."""
    pending, followed = [raw], set()
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            kind, reference = node.get("type"), node.get("$ref")
            if "enum" in node or "const" in node or "boolean" in (kind if isinstance(kind, list) else [kind]):
                return True
            if isinstance(reference, str) and reference not in followed:
                followed.add(reference)
                pending.append(_follow(reference, root))
            pending += without(node, "properties", *_NOT_ANSWERS).values()
            if isinstance(node.get("properties"), dict):
                pending += node["properties"].values()
    return False


def _in_current_draft(raw: Json) -> Json:
    node = dict(raw)
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and inclusive in node:
            node[exclusive] = node.pop(inclusive)
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
    # Draft 3 marks a required field on the field itself.
    marked = [
        name
        for name, child in node.get("properties", {}).items()
        if isinstance(child, dict) and child.get("required") is True
    ]
    listed = node.get("required")
    node["required"] = [*(listed if isinstance(listed, list) else ()), *marked]
    return node


def _follow(reference: str, root: Json) -> Any:
    address, _, pointer = unquote(reference).partition("#")
    own = str(root.get("$id", root.get("id", ""))).rstrip("#")
    if urljoin(own, address) != own or pointer[:1] not in ("", "/"):
        return _named(reference, root)
    target: Any = root
    for step in pointer.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        options = {str(i): item for i, item in enumerate(target)} if isinstance(target, list) else target
        target = options.get(key) if isinstance(options, dict) else None
    return target


def _named(reference: str, node: Any) -> Json | None:
    """The part of the schema that calls itself so."""
    if isinstance(node, dict) and reference in (node.get("$id"), node.get("id"), f"#{node.get('$anchor')}"):
        return node
    parts = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return next(filter(None, (_named(reference, part) for part in parts)), None)
