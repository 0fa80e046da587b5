"""YAML files, read as the JSON that they stand for."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from driftbench_assets.errors import InputError
from driftbench_assets.inputs.text import parse_json, read_text, unfenced

# Only JSON's own spellings are anything but text. PyYAML would read `no` as false, and `10:30` as 630.
_NOT_TEXT = {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9]\d*)",
    "float": r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?",
    "merge": "<<",
}


class _JsonLoader(yaml.SafeLoader):
    yaml_implicit_resolvers: Any = {  # noqa: RUF012
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(rf"({form})\Z")) for tag, form in _NOT_TEXT.items()]
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position]:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark
                )
        return node


def read_yaml(path: Path) -> Any:
    try:
        return parse_json(json.dumps(yaml.load(unfenced(read_text(path)), _JsonLoader)), path)
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as YAML: {error}") from None
