"""How a variant reaches each provider. Whatever is adapted here is adapted alike for every variant."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.variants.normal_form import (
    BOUNDS,
    children,
    or_null,
    rewrite,
    walk,
    without,
)
from driftbench_assets.experiments.schema.variants.variants import Variant
from driftbench_assets.llm.types import Json, Message, Request
from driftbench_assets.study.settings import Model

_CHANNELS = {"openai": "response_format", "ollama": "format", "local": "grammar"}
_LOOKAROUND_OR_BACKREFERENCE = re.compile(r"\(\?<?[=!]|\\[1-9bB]")


@dataclass(frozen=True)
class Delivery:
    schema: Json
    """As sent."""
    instructions: str
    """Goes before the user's text, so that all prompts share a prefix."""
    route: str

    def request(
        self,
        prompt_text: str,
        temperature: float,
        max_tokens: int,
        exact: bool = False,
        system: str | None = None,
    ) -> Request:
        content = f"{self.instructions}\n\n{prompt_text}" if self.instructions else prompt_text
        return Request((Message("user", content),), temperature, max_tokens, system, self.schema, exact)


def build_request(
    model: Model, variant: Variant, prompt_text: str, temperature: float, max_tokens: int, exact: bool = False
) -> Request:
    return deliver(model, variant).request(prompt_text, temperature, max_tokens, exact)


def deliver(model: Model, variant: Variant) -> Delivery:
    full = rewrite(variant.schema, _all_required) if sends_every_field(model) else variant.schema
    schema = rewrite(full, lambda node: without(node, *_unenforceable(model, node)))
    route = _CHANNELS.get(model.provider, model.structured_output)
    in_prompt = model.schema_in_prompt
    if in_prompt or (in_prompt is None and model.provider in ("ollama", "local")):
        return Delivery(schema, field_list(full), f"{route}+prompt")
    # The reply is still validated against these bounds, so the model has to be told them.
    stated = [
        f"- {'.'.join(path)}: {', '.join(bound_phrase(keyword, node[keyword]) for keyword in keywords)}"
        for path, node in walk(full)
        if (keywords := _unenforceable(model, node))
    ]
    return Delivery(schema, "\n".join(["For these fields:", *stated]) if stated else "", route)


def sends_every_field(model: Model) -> bool:
    """Strict mode on OpenAI has no optional fields, and an exact distribution needs a token for `none`."""
    return model.provider in ("openai", "local")


def _all_required(node: Json) -> Json:
    if "properties" not in node:
        return node
    properties = {
        name: child if name in node["required"] else or_null(child)
        for name, child in node["properties"].items()
    }
    return {**node, "properties": properties, "required": list(properties)}


def _unenforceable(model: Model, node: Json) -> list[str]:
    return [keyword for keyword in BOUNDS if keyword in node and not _accepts(model, keyword, node[keyword])]


def _accepts(model: Model, keyword: str, bound: object) -> bool:
    if keyword == "uniqueItems" or (keyword == "pattern" and _LOOKAROUND_OR_BACKREFERENCE.search(str(bound))):
        return False
    if model.provider == "anthropic":
        return keyword in ("pattern", "format") or (keyword == "minItems" and bound in (0, 1))
    if model.provider == "openai":
        return not model.id.startswith("ft:") and (keyword, bound) != ("format", "uri")
    return True


def check_limits(name: str, model: Model, variant: Variant) -> None:
    """Raises if the schema, as sent, is past a limit that the provider documents."""
    measure = {"anthropic": _anthropic_sizes, "openai": _openai_sizes}.get(model.provider)
    for what, size, limit in measure(deliver(model, variant).schema) if measure else ():
        if size > limit:
            raise InputError(
                f"The variant `{variant.name}` has {size:,} {what}, and {model.provider} allows {limit:,} "
                f"(model `{name}`). Make the schema smaller, or use another provider."
            )


def _anthropic_sizes(schema: Json) -> list[tuple[str, int, int]]:
    nodes = [node for _, node in walk(schema)]
    optional = sum(len(node["properties"]) - len(node["required"]) for node in nodes if "properties" in node)
    unions = sum("anyOf" in node or isinstance(node["type"], list) for node in nodes)
    return [("optional fields", optional, 24), ("nullable or union fields", unions, 16)]


def _openai_sizes(schema: Json) -> list[tuple[str, int, int]]:
    names = [name for _, node in walk(schema) for name in node.get("properties", ())]
    enums = [[str(value) for value in node["enum"]] for _, node in walk(schema) if "enum" in node]
    values = [value for enum in enums for value in enum]
    longest = max((len("".join(enum)) for enum in enums if len(enum) > 250), default=0)
    return [
        ("fields", len(names), 5_000),
        ("levels of nesting", _depth(schema), 10),
        ("enum values", len(values), 1_000),
        ("characters in its names and values", len("".join(names + values)), 120_000),
        ("characters in one enum of over 250 values", longest, 15_000),
    ]


def _depth(node: Json) -> int:
    return ("properties" in node) + max(map(_depth, children(node)), default=0)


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
    """A schema as plain lines of text. Small models follow these far better than raw JSON Schema.

    Every word written here must be neutral in the sense of `words.py`, or it could leak a user's field name.
    """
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
