"""A schema's structure without its words, which all variants must share."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from driftbench_assets.experiments.schema.variants.normal_form import BOUNDS, children, walk
from driftbench_assets.hashing import digest
from driftbench_assets.llm.types import Json


def _traits(node: Json) -> dict[str, Any]:
    names = list(node.get("properties", ()))
    return {
        "type": node.get("type", "union"),
        "number of values": len(node["enum"]) if "enum" in node else None,
        "number of fields" if names else "number of member types": len(children(node)),
        "required positions": [i for i, name in enumerate(names, 1) if name in node["required"]],
        **{keyword: node.get(keyword) for keyword in BOUNDS},
    }


def _outline(schema: Json) -> Iterator[tuple[str, dict[str, Any]]]:
    """Nodes in order, each with its number of children, which fixes the nesting."""
    for path, node in walk(schema):
        yield f"`{'.'.join(path)}`" if path else "the top level", _traits(node)


def structure_hash(schema: Json) -> str:
    return digest([traits for _, traits in _outline(schema)])


def first_difference(baseline: Json, variant: Json) -> str | None:
    for (our_place, ours), (their_place, theirs) in zip_longest(_outline(baseline), _outline(variant)):
        for trait, value in ours.items():
            if theirs.get(trait) != value:
                found, wanted = ("none" if x is None else x for x in (theirs.get(trait), value))
                return f"{trait} is {found} at {their_place}, but {wanted} at {our_place} of the baseline"
    return None


def first_reordering(baseline: Json, variant: Json) -> str | None:
    """Where words that two schemas of one structure share come in another order."""
    for (path, ours), (_, theirs) in zip(walk(baseline), walk(variant), strict=True):
        for spelled in (str, _without_style):
            wanted, found = ({spelled(word): word for word in _words(node)} for node in (ours, theirs))
            if [word for word in wanted if word in found] != [word for word in found if word in wanted]:
                what = "values" if "enum" in ours else "fields"
                place = f"`{'.'.join(path)}`" if path else "the top level"
                listed = ", ".join(word for key, word in found.items() if key in wanted)
                return f"the {what} {listed} at {place} are the baseline's own in another order"
    return None


def _words(node: Json) -> list[str]:
    if "anyOf" in node:
        return [name for branch in node["anyOf"] for name in branch.get("properties", ())]
    return [str(word) for word in node.get("enum") or node.get("properties", ())]


def _without_style(word: str) -> str:
    return re.sub("[ _-]", "", word).casefold()
