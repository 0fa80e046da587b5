import json

import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.variants.sources import load_variants
from tests.support.schema_studies import object_of, schema_spec

MODULE = '''
from __future__ import annotations
from enum import IntEnum
from typing import Literal
from pydantic import BaseModel, Field
from neighbour import Colour

class Code(IntEnum):
    GONE = 410
    FINE = 200

class Line(BaseModel):
    """One line."""
    colour: Colour = Field(alias="hue")

class Cat(BaseModel):
    species: Literal["cat"]
    purrs: bool

class Dog(BaseModel):
    species: Literal["dog"]

class Order(BaseModel):
    title: Code
    lines: list[Line] = Field(min_length=1)
    first: Line | None = None
    pet: Cat | Dog = Field(discriminator="species")
    description: str = Field("secret", max_length=5, examples=["hint"])
'''
BOOL = {"type": "boolean"}


def write_neighbour(folder, *colours):
    (folder / "neighbour.py").write_text(f"from typing import Literal\nColour = Literal{list(colours)}")


def test_a_rich_model_loads_and_maps_back(tmp_path):
    (tmp_path / "m.py").write_text(MODULE)
    write_neighbour(tmp_path, "red", "blue")
    variants = load_variants(schema_spec(tmp_path / "m.py:Order"))
    assert {field.name: field.values for field in variants["baseline"].fields} == {
        "title": ("410", "200"),
        "lines.hue": ("red", "blue"),
        "first.hue": ("red", "blue", "null"),
        "pet.species": ("cat", "dog"),
        "pet.purrs": ("true", "false", "null"),
        "description": (),
    }
    answer = {
        "field_1": 2,
        "field_2": [{"field_6": "OPTION_B"}],
        "field_3": None,
        "field_4": {"field_10": "OPTION_A"},
    }
    meant = {"title": 200, "lines": [{"hue": "blue"}], "first": None, "pet": {"species": "dog"}}
    assert variants["vacuous"].to_baseline(answer) == meant
    assert "hint" in json.dumps(variants["baseline"].schema)
    assert not any(
        word in json.dumps(variants["names_only"].schema) for word in ("hint", "secret", "Line", "$ref")
    )
    assert not list(tmp_path.rglob("__pycache__"))


def test_an_edited_neighbour_is_read_again(tmp_path):
    (tmp_path / "m.py").write_text(MODULE)
    for colours in (("red", "blue"), ("tan", "teal")):
        write_neighbour(tmp_path, *colours)
        assert load_variants(schema_spec(tmp_path / "m.py:Line"))["baseline"].fields[0].values == colours


def test_json_schema_idioms(tmp_path):
    schema = {
        "definitions": {"base": object_of(flag={"type": "boolean", "nullable": True})},
        "allOf": [
            {"$ref": "#/definitions/base"},
            object_of(size={"oneOf": [{"const": "s", "description": "Small"}, {"const": "l"}]}),
            object_of(many={"enum": [f"v{i}" for i in range(28)]}),
        ],
    }
    (tmp_path / "s.json").write_text(json.dumps(schema))
    variants = load_variants(schema_spec(tmp_path / "s.json"))
    assert [field.values for field in variants["baseline"].fields][:2] == [
        ("true", "false", "null"),
        ("s", "l"),
    ]
    assert variants["baseline"].schema["properties"]["size"]["description"] == "s: Small"
    assert variants["vacuous"].fields[2].values[-3:] == ("OPTION_Z", "OPTION_AA", "OPTION_AB")


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (object_of(a={"type": "string"}), "no enum or bool"),
        (object_of(a=BOOL, b={"$ref": "#"}), "recursive"),
        (object_of(a=BOOL, b={"$ref": "other.json"}), "not in this file"),
        (object_of(a={"enum": [[1], [2]]}), "`a` is an enum of other things"),
        (object_of(a={"enum": ["null", "x", None]}), "read alike"),
        (object_of(a={"type": "bool"}), "not a valid JSON Schema"),
        (object_of(a=object_of(b=BOOL), **{"a.b": BOOL}), "both be called"),
        ({"type": "object"}, "the top level is an object with free keys"),
        ([], "one JSON object"),
    ],
)
def test_bad_json_schemas(tmp_path, schema, message):
    (tmp_path / "s.json").write_text(json.dumps(schema))
    with pytest.raises(InputError, match=message):
        load_variants(schema_spec(tmp_path / "s.json"))


@pytest.mark.parametrize(
    ("code", "source", "message"),
    [
        ("import no_such_module", "m.py:A", "line 2: ModuleNotFoundError.* could not be imported"),
        ("class A(:", "m.py:A", "SyntaxError"),
        ("raise SystemExit(1)", "m.py:A", "could not be imported"),
        ("class B(BaseModel):\n a: bool", "m.py:A", "no class 'A'. Its models: B"),
        ("class A: pass", "m.py:A", "has no JSON Schema"),
        ("class A(BaseModel):\n a: bool\n b: list['A']", "m.py:A", "recursive"),
        ("", "m.py", "name the model"),
        ("", "absent.py:A", "absent.py"),
    ],
)
def test_bad_python_files(tmp_path, code, source, message):
    (tmp_path / "m.py").write_text(f"from pydantic import BaseModel\n{code}")
    with pytest.raises(InputError, match=message):
        load_variants(schema_spec(tmp_path / source))
