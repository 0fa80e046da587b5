"""The reference of study keys, from the study file's JSON Schema."""

import json
from collections.abc import Iterator

from driftbench_assets.cli.manual.study_schema import Json

_INTRODUCTION = """\
# The study file

<!-- Generated from the settings classes by `make docs`. -->

One TOML file describes a study: what to call, what to measure and what to spend. This is a whole one, which
checks one rule in a log of chats:

```toml
name = "support"

[[erosion.transcripts]]
name = "production"
path = "chats.jsonl"

[[erosion.rules]]
name = "signs_off"
must_contain = ["Ride easy"]
```

`driftbench init DIR` writes a longer, commented example. A study has `[erosion]`, `[schema]` or both. Paths
are relative to the study file, and an unknown key is an error.

**A study can run code.** Every Python file that it names, as `file.py:name`, is run. Use only studies that
you trust.

## Checking it in an editor

`init` also writes `study.schema.json`, and starts the study with the line `#:schema ./study.schema.json`. An
editor that reads that line, such as one that uses Taplo, can then explain each key and mark a misspelt one.
For another study, or after an upgrade, copy the file from a new `init` or from
[`data/`](../../data/study.schema.json). The schema checks each key by itself; `driftbench plan` also checks
that they fit together.
"""
_GUIDES = {
    "[models.NAME]": "providers.md",
    "[models.NAME.usd_per_mtok]": "../concepts/ledger-and-budget.md#prices",
    "[embedders.NAME]": "../how-to/local-models.md#embedders",
    "[compare]": "../how-to/compare.md",
    "[erosion]": "../concepts/erosion.md",
    "[erosion.user]": "../how-to/simulated-users.md",
    "[erosion.gates]": "../concepts/margin.md#checks-before-any-call",
    "[erosion.arms.NAME]": "../how-to/fixes.md",
    "[[erosion.transcripts]]": "../how-to/logs.md",
    "[[erosion.replays]]": "../how-to/replays.md",
    "[[erosion.rules]]": "../how-to/rules.md",
    "[[erosion.probes]]": "../how-to/probes.md",
    "[schema]": "../how-to/schema-wording.md",
    "[schema.telco]": "../start/schema-example.md#the-telco-prompts",
    "[schema.tune]": "../how-to/tune.md",
}
_TYPES = {
    "string": "text",
    "integer": "whole number",
    "number": "number",
    "boolean": "true or false",
    "array": "list",
    "object": "table",
}


def _subsection(path: str, key: Json) -> tuple[str, Json] | None:
    """The TOML header and the schema of the section that a key opens, if it opens one."""
    for header, inner in (
        (f"[{path}]", key),
        (f"[[{path}]]", key.get("items")),
        (f"[{path}.NAME]", key.get("additionalProperties")),
    ):
        if isinstance(inner, dict) and "properties" in inner:
            return header, inner
    return None


def _values(key: Json) -> str:
    if "anyOf" in key:
        return " or ".join(map(_values, key["anyOf"]))
    if "const" in key:
        return f"`{key['const']}`"
    if "enum" in key:
        return ", ".join(f"`{value}`" for value in key["enum"])
    if "minimum" in key and "maximum" in key:
        return f"{key['minimum']:g} to {key['maximum']:g}"
    return _TYPES[key["type"]]


def _default(name: str, section: Json) -> str:
    if name in section.get("required", []):
        return "required"
    key = section["properties"][name]
    return f"`{json.dumps(key['default'])}`" if "default" in key else ""


def _sections(header: str, section: Json) -> Iterator[str]:
    """One section's table of keys, then the sections within it."""
    path = header.strip("[]")
    yield f"## `{header}`\n" if header else "## Top level\n"
    if header:
        guide = f" [More]({_GUIDES[header]})." if header in _GUIDES else ""
        yield f"{section['description']}{guide}\n"
    yield "| Key | Takes | Default | Meaning |\n|---|---|---|---|"
    within = []
    for name, key in section["properties"].items():
        if inner := _subsection(f"{path}.{name}".lstrip("."), key):
            within.append(inner)
        else:
            yield f"| `{name}` | {_values(key)} | {_default(name, section)} | {key['description']} |"
    yield ""
    for inner_header, inner_section in within:
        yield from _sections(inner_header, inner_section)


def key_reference(schema: Json) -> str:
    return "\n".join([_INTRODUCTION, *_sections("", schema)])
