"""A schema as plain lines of text. Small models follow these far better than raw JSON Schema.

Every word written here must be neutral in the sense of `words.py`, or it could leak a user's field name.
"""

import json
from collections.abc import Iterator

from driftbench_assets.experiments.schema.variants.normal_form import BOUNDS, children
from driftbench_assets.llm.types import Json

_PHRASES = {
    "exclusiveMinimum": "more than {}",
    "exclusiveMaximum": "under {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
    "uniqueItems": "unique items",
}


def bound_phrase(keyword: str, bound: object) -> str:
    return _PHRASES.get(keyword, keyword + " {}").format(bound)


def field_list(schema: Json) -> str:
    lines = [schema.get("description"), "Answer in JSON with these fields:", *_lines(schema, "")]
    return "\n".join(filter(None, lines))


def _lines(node: Json, indent: str) -> Iterator[str]:
    for name, child in node["properties"].items():
        optional = "" if name in node["required"] else " (optional)"
        parts = list(_parts(child))
        meaning = " ".join(" ".join(part.get("description", "") for part in parts).split())
        yield f"{indent}- {name}{optional}: {_shape(child)}. {meaning}".rstrip()
        for position, nested in enumerate(part for part in parts if "properties" in part):
            if position:
                yield f"{indent}  or"
            yield from _lines(nested, indent + "  ")


def _parts(node: Json) -> Iterator[Json]:
    """The nodes that one line describes: down through lists and unions, as far as the next object."""
    yield node
    if "properties" not in node:
        for child in children(node):
            yield from _parts(child)


def _shape(node: Json) -> str:
    if "anyOf" in node:
        return ", or ".join(map(_shape, node["anyOf"]))
    if "enum" in node:
        return "one of " + ", ".join(json.dumps(value, ensure_ascii=False) for value in node["enum"])
    bounds = ", ".join(bound_phrase(keyword, node[keyword]) for keyword in BOUNDS if keyword in node)
    shape = "true or false" if node["type"] == "boolean" else str(node["type"])
    shape += f" ({bounds})" if bounds else ""
    return f"{shape}, each {_shape(node['items'])}" if "items" in node else shape
