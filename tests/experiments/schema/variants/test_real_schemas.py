"""Schemas as people have them."""

import json
import sys

import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.variants.normalising import normalise
from driftbench_assets.experiments.schema.variants.sources import load_variants, read_schema
from tests.support.schema_studies import object_of, schema_spec

LEVEL = {"type": "string", "enum": ["mild", "grave"]}
PLAIN = object_of(level=LEVEL)
TEXT = {"type": "string"}
EXPECTED = normalise(PLAIN).schema


@pytest.mark.parametrize(
    "wrapped",
    [
        {"type": "function", "function": {"name": "f", "parameters": PLAIN, "strict": True}},
        {"type": "function", "name": "f", "parameters": PLAIN},
        {"name": "f", "input_schema": PLAIN},
        {"name": "f", "inputSchema": PLAIN},
        [{"name": "f", "input_schema": PLAIN}],
        {"toolSpec": {"name": "f", "inputSchema": {"json": PLAIN}}},
        {"model": "m", "response_format": {"type": "text"}, "tools": [{"name": "f", "input_schema": PLAIN}]},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "f", "schema": PLAIN}}},
        {"text": {"format": {"type": "json_schema", "name": "f", "schema": PLAIN}}},
    ],
)
def test_a_wrapped_schema_reads_as_the_bare_one(save, wrapped):
    assert read_schema(save("s.json", json.dumps(wrapped))).schema == EXPECTED


def test_a_tools_description_is_kept_and_several_tools_are_refused(save):
    tool = {
        "name": "f",
        "description": "Grades a fault.",
        "input_schema": PLAIN | {"description": "Be fair."},
    }
    assert read_schema(save("s.json", json.dumps(tool))).schema["description"] == "Grades a fault. Be fair."
    with pytest.raises(InputError, match="or one tool"):
        read_schema(save("s.json", json.dumps({"tools": [tool, tool]})))


def test_a_field_named_like_a_wrapper_is_a_field(save):
    schema = read_schema(save("s.json", json.dumps(object_of(schema=PLAIN, parameters=LEVEL)))).schema
    assert list(schema["properties"]) == ["schema", "parameters"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_values_stay_as_they_are_written(save, encoding):
    text = "base: &b {type: string}\r\nproperties:\r\n  on:\r\n    <<: *b\r\n"
    text += "    enum: [yes, no, 10:30, 2026-01-01, 007, sí]\r\n  n: {enum: [1, 2.5, true, null]}\r\n"
    fields = read_schema(save("s.yml", text.encode(encoding))).schema["properties"]
    assert fields["on"]["enum"] == ["yes", "no", "10:30", "2026-01-01", "007", "sí"]
    assert json.dumps(fields["n"]["anyOf"][0]["enum"]) == "[1, 2.5, true]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("properties:\n  a: {type: boolean}\n  a: {type: string}", "'a' is repeated"),
        ("properties: [", "cannot be read as YAML"),
        ("a: !!python/name:os.getcwd", "cannot be read as YAML"),
        ("", "one JSON object"),
    ],
)
def test_bad_yaml(save, text, message):
    with pytest.raises(InputError, match=message):
        read_schema(save("s.yaml", text))


def test_older_drafts_keep_their_meaning(save):
    number = {
        "type": "number",
        "minimum": 0,
        "exclusiveMinimum": True,
        "maximum": 9,
        "exclusiveMaximum": False,
    }
    old = {
        "id": "urn:fault",
        "definitions": {"level": LEVEL | {"id": "#level"}},
        "properties": {"level": {"$ref": "#level", "required": True}, "n": number},
    }
    schema = read_schema(save("s.json", json.dumps(old))).schema
    assert schema["properties"] == {
        "level": LEVEL,
        "n": {"type": "number", "exclusiveMinimum": 0, "maximum": 9},
    }
    assert schema["required"] == ["level"]


@pytest.mark.parametrize("line", ["from depot.models.kinds import Level", "from .kinds import Level"])
def test_a_model_inside_a_package_is_read_afresh_each_time(save, line):
    save("depot/__init__.py", "")
    save("depot/models/__init__.py", "")
    save("depot/models/depot.py", "")
    file = save(
        "depot/models/fault.py", f"from pydantic import BaseModel\n{line}\nclass F(BaseModel):\n a: Level"
    )
    before = list(sys.path)
    for values in (["mild", "grave"], ["minor", "major"]):
        save("depot/models/kinds.py", f"from typing import Literal\nLevel = Literal{values}")
        assert read_schema(file.with_name("fault.py:F")).schema["properties"]["a"]["enum"] == values
    assert sys.path == before
    assert not [name for name in sys.modules if name.startswith("depot")]


@pytest.mark.parametrize(
    ("extra", "said"),
    [
        (
            {"dependencies": {"level": ["other"]}},
            "`dependencies` at the top level is neither sent nor checked",
        ),
        ({"not": {"required": ["other"]}}, "`not` at the top level"),
        ({"if": {"required": ["a"]}, "then": {"required": ["b"]}}, "`if` at the top level"),
        ({"oneOf": [{"required": ["level"]}, {"required": ["other"]}]}, "`oneOf` at the top level"),
        ({"if": {}, "then": object_of(cause=LEVEL)}, "with its fields `cause`, is neither sent"),
        ({"patternProperties": {"^x-": TEXT}}, "with its named fields only"),
        ({"additionalProperties": TEXT}, "with its named fields only"),
    ],
)
def test_a_constraint_is_dropped_and_reported(extra, said):
    found = normalise(PLAIN | extra)
    assert found.schema == EXPECTED
    assert said in found.changes[0]


@pytest.mark.parametrize(
    ("side", "why"),
    [
        ({"type": "object", "additionalProperties": TEXT}, "is an object with free keys"),
        ({"anyOf": [{}, {"type": "null"}]}, "has no type"),
        (True, "has no type"),
        ({"type": "array"}, "is a list of no one type"),
        ({"type": "array", "items": [TEXT, {"type": "number"}]}, "is a tuple of several types"),
        ({"$ref": "#/$defs/loop"}, "has no field left to send"),
    ],
)
def test_a_side_field_that_cannot_be_sent_is_left_out_and_reported(side, why):
    loop = {"$defs": {"loop": object_of(next={"$ref": "#/$defs/loop"})}}
    found = normalise(object_of(level=LEVEL, side=side) | loop)
    assert found.schema == EXPECTED
    assert found.changes[-1] == f"`side` is left out, since it {why}"


@pytest.mark.parametrize(
    ("top", "field"),
    [
        ({"type": "array", "items": PLAIN}, "items.level"),
        ({"items": LEVEL}, "items"),
        (LEVEL, "answer"),
        ({"anyOf": [{"type": "array", "items": LEVEL}]}, "items"),
        ({"allOf": [PLAIN, {"properties": {"level": {"description": "How bad."}}}]}, "level"),
        (object_of(k=TEXT) | {"oneOf": [{"properties": {"k": {"const": c}}} for c in "ab"]}, "answer.k"),
        (object_of(k={"$ref": "s#/$defs/k"}) | {"$id": "https://example.org/s", "$defs": {"k": LEVEL}}, "k"),
        ({"anyOf": [PLAIN, object_of(other=TEXT)]}, "answer.level"),
        (PLAIN | {"type": ["object", "null"]}, "level"),
    ],
)
def test_any_top_level(save, top, field):
    baseline = load_variants(schema_spec(save("s.json", json.dumps(top))))["baseline"]
    assert [each.name for each in baseline.categorical_fields] == [field]


def test_the_users_choices_are_listed_at_once_with_a_line_that_works(save):
    inner = object_of(flags={"type": "object", "additionalProperties": {"type": "boolean"}}, note=TEXT)
    raw = object_of(
        level=LEVEL, inner=inner, parts={"items": {"$ref": "#/$defs/all"}}, far={"$ref": "o.json"}
    )
    raw["$defs"] = {"all": {"anyOf": [LEVEL, {"items": {"$ref": "#/$defs/all"}}]}}
    file = save("s.json", json.dumps(raw))
    with pytest.raises(InputError, match=r"free keys.*recursive.*not in this file") as refusal:
        load_variants(schema_spec(file))
    names = json.loads(str(refusal.value).partition("\nleave_out = ")[2])
    assert names == ["inner.flags", "parts", "far"]
    baseline = load_variants(schema_spec(file, leave_out=names))["baseline"]
    assert [field.name for field in baseline.fields] == ["level", "inner.note"]
    with pytest.raises(InputError, match=r"`levle`, which is no field.*level"):
        load_variants(schema_spec(file, leave_out=[*names, "levle"]))


def test_a_study_runs_and_says_what_it_changed(lab):
    link = {"type": "string", "pattern": "^https?://"}
    schema = object_of(level=LEVEL, link={"anyOf": [link, {"type": "null"}]}, extra={}) | {
        "not": {"const": 1}
    }
    (lab.folder / "schema.json").write_text(json.dumps({"name": "f", "input_schema": schema}))
    lab.with_schema().cli("run")
    assert "`extra` is left out, since it has no type" in (lab.warehouse / "report.md").read_text().replace(
        "\\", ""
    )
    assert "spell https" in lab.column("SELECT detail FROM gates WHERE gate = 'vacuous_leaks_nothing'")[0]
    assert {len(seen.schema["properties"]) for seen in lab.server.requests} == {2}


def test_geminis_types_and_yamls_null_read_as_the_standard_ones(save):
    def schema(whole, text):
        fields = {"type": {"type": text, "enum": ["OBJECT", "STRING"]}, "default": {"type": [text, "null"]}}
        return {"type": whole, "properties": fields, "required": ["type"]}

    tool = {"function_declarations": [{"name": "sort", "parameters": schema("OBJECT", "STRING")}]}
    standard = json.dumps(schema("object", "string"))
    expected = read_schema(save("standard.json", standard))
    assert expected.schema["properties"]["type"]["enum"] == ["OBJECT", "STRING"]
    assert read_schema(save("gemini.json", json.dumps(tool))) == expected
    assert read_schema(save("bare_null.yaml", standard.replace('"null"', "null"))) == expected
