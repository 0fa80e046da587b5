"""The small form of JSON Schema that the experiment works on.

A node is an object (`properties`), an array (`items`), an `enum`, a scalar with one `type`, or a flat `anyOf`
of those with null last. Beside that it has only bounds and a `description`: no `$ref`, title or default.
"""

from collections.abc import Callable, Iterator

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
