"""A schema's enum and bool fields, and where an unfinished reply stands with one of them."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from driftbench_assets.llm.types import Json

# A string, which may be unfinished, or a mark that gives JSON its shape.
LEXEME = re.compile(rb'"(?:[^"\\]|\\.)*"?|[{}\[\]:]', re.DOTALL)


@dataclass(frozen=True)
class Choice:
    path: tuple[str, ...]
    values: list[Any]

    def written(self, reply: bytes) -> bytes | None:
        """The reply from this field's value on, or None before that. A null parent stands for the value."""
        keys: list[str | None] = []
        previous = b""
        for lexeme in LEXEME.finditer(reply):
            mark = lexeme[0]
            if mark in (b"{", b"["):
                keys.append(None)
            elif mark in (b"}", b"]"):
                keys.pop()
            elif mark == b":":
                keys[-1] = json.loads(previous)
                rest = reply[lexeme.end() :].lstrip()
                if tuple(keys) == self.path or (tuple(keys) == self.path[: len(keys)] and rest[:1] == b"n"):
                    return rest
            previous = mark
        return None

    def settled(self, reply: bytes) -> int | None:
        """The index of the value, once the reply rules out the others."""
        written = self.written(reply)
        if written is None:
            return None
        possible = {
            index
            for index, spelling in self._spellings
            if spelling.startswith(written) or written.startswith(spelling)
        }
        return possible.pop() if len(possible) == 1 else None

    @cached_property
    def _spellings(self) -> list[tuple[int, bytes]]:
        # With the mark that follows, which tells 1 from 10.
        return [
            (index, (json.dumps(_plain(value), ensure_ascii=False) + end).encode())
            for index, value in enumerate(self.values)
            for end in ",}"
        ]


def choices(schema: Json, path: tuple[str, ...] = (), optional: bool = False) -> list[Choice]:
    """In schema order, leaving out those in arrays. A field in an optional object can also be null."""
    options = _options(schema)
    optional = optional or {"type": "null"} in options
    given = [option for option in options if option != {"type": "null"}]
    if len(given) == 1 and "properties" in given[0]:
        fields = given[0]["properties"].items()
        return [choice for name, field in fields for choice in choices(field, (*path, name), optional)]
    if not path or not given or not all("enum" in option for option in given):
        return []
    values = [*(value for option in given for value in option["enum"]), *([None] if optional else [])]
    return [Choice(path, list({json.dumps(value): value for value in values}.values()))]


def _options(schema: Any) -> list[Json]:
    """A schema's alternatives, with constants and bools as enums."""
    if not isinstance(schema, dict):
        return [{}]
    if "enum" in schema or "const" in schema:
        return [{"enum": schema["enum"] if "enum" in schema else [schema["const"]]}]
    if alternatives := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf", [])[:1]:
        return [option for alternative in alternatives for option in _options(alternative)]
    kind = schema.get("type")
    if isinstance(kind, list):
        return [option for one in kind for option in _options({**schema, "type": one})]
    if kind == "boolean":
        return [{"enum": [True, False]}]
    return [{"type": "null"} if kind == "null" else schema]


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value
