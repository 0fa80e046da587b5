import json
from datetime import UTC, datetime

import pytest

from driftbench_assets import pattern_search
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.analysis.cohort import CohortAnalysis
from driftbench_assets.experiments.schema.analysis.distributions import distributions_frame
from driftbench_assets.experiments.schema.prompts import Prompts
from driftbench_assets.experiments.schema.sampling import cell_calls, samples_frame
from driftbench_assets.experiments.schema.settings import SchemaCell
from driftbench_assets.experiments.schema.tables import SCHEMA_LABELS, SCHEMA_PROMPTS
from driftbench_assets.experiments.schema.variants.delivery import deliver
from driftbench_assets.experiments.schema.variants.formats import validator_for
from driftbench_assets.experiments.schema.variants.gates import validity_gate
from driftbench_assets.experiments.schema.variants.normal_form import FORMATS
from driftbench_assets.experiments.schema.variants.sources import load_variants
from driftbench_assets.experiments.schema.variants.variants import derive
from driftbench_assets.llm.types import Reply
from tests.experiments.schema.variants.test_gates import MODELS
from tests.support.schema_studies import baseline_of, object_of, schema_spec

PROMPTS = Prompts(
    SCHEMA_PROMPTS.frame([{"prompt_id": "p", "position": 1, "text": "t"}]), SCHEMA_LABELS.frame()
)
BASELINE = baseline_of(
    object_of(
        tier={"enum": ["high", "low"]},
        steps={"type": "array", "items": {"enum": ["call", "mail"]}},
        flag={"type": "boolean"},
        score={"type": "number", "maximum": 1},
    )
    | {"required": ["tier", "steps"]}
)
VACUOUS = derive("vacuous", BASELINE.schema)


def sample(outputs, model="openai", method="sampled", variant=VACUOUS, status="ok", baseline=BASELINE):
    cell = SchemaCell("m", 1.0, method, variant.name, len(outputs))
    texts = [output if isinstance(output, str) else json.dumps(output) for output in outputs]
    replies = [Reply("id", text, status, None, 9, 9, 0, "", datetime.now(UTC)) for text in texts]
    samples = samples_frame(cell, MODELS[model], variant, PROMPTS, replies)
    return samples, distributions_frame(cell, baseline, samples)


def shares(distributions, field):
    return dict(distributions.filter(field=field).select("value", "probability").iter_rows())


def test_a_larger_study_reuses_every_call(retention, customers):
    def calls(samples, prompts):
        cell = SchemaCell("m", 1.0, "sampled", "baseline", samples)
        return cell_calls(cell, MODELS["local"], retention["baseline"], Prompts(prompts, customers.labels), 9)

    few, many = calls(2, customers.prompts.tail(3)), calls(3, customers.prompts)
    assert all(call in many for call in few)
    assert len({call.replicate for call in many}) == 36
    assert many[0].request == many[2].request != many[3].request


def test_votes_of_lists_nulls_and_invalid_outputs():
    samples, distributions = sample(
        [
            {"field_1": "OPTION_B", "field_2": ["OPTION_A", "OPTION_B"], "field_3": None},
            {"field_1": "OPTION_B", "field_2": [], "field_3": True},
            {"field_1": "OPTION_A", "field_2": [], "field_4": 1.5},
            '{"field_1": "OPTION_A", "field_2": [], "field_4": NaN}',
            {"field_1": "high", "field_2": []},
            "[1]",
            "Sorry",
        ]
    )
    assert samples["valid"].to_list() == [True] * 2 + [False] * 5
    assert json.loads(samples["answer"][0]) == {"tier": "low", "steps": ["call", "mail"]}
    assert "maximum" in samples["error"][2]
    assert shares(distributions, "tier") == {"high": 0, "low": 1}
    assert shares(distributions, "steps") == {"call": 0.25, "mail": 0.25, "null": 0.5}
    assert shares(distributions, "flag") == {"true": 0.5, "false": 0, "null": 0.5}
    gate = validity_gate(samples, 0.9)
    assert (gate.passed, gate.blocking, gate.value) == (False, False, pytest.approx(2 / 7))


def test_only_known_provider_habits_are_forgiven():
    capitals, null = (
        {"field_1": "Option_A", "field_2": []},
        {"field_1": "OPTION_A", "field_2": [], "field_3": None},
    )
    assert sample([capitals, null], "tool")[0]["valid"].to_list() == [True, False]
    assert sample([capitals, null], "openai")[0]["valid"].to_list() == [False, True]


def test_a_cut_off_reply_is_invalid_even_if_it_parses():
    samples, distributions = sample([{"field_1": "OPTION_A", "field_2": []}], status="cut_off")
    assert distributions.is_empty()
    assert "Raise `max_tokens`" in validity_gate(samples, 0.9).detail


def test_exact_replies_map_back():
    reply = {
        "field_3": {
            "values": [True, False, None],
            "probabilities": [0.5, 0.3, 0.2],
            "valid_mass": 0.8,
            "exact": True,
        }
    }
    reply["field_1"] = {**reply["field_3"], "values": ["OPTION_A", "OPTION_B"], "probabilities": [0.9, 0.1]}
    _, distributions = sample([reply], "local", "exact")
    assert shares(distributions, "tier") == {"high": 0.9, "low": 0.1}
    assert shares(distributions, "flag") == {"true": 0.5, "false": 0.3, "null": 0.2}
    assert set(distributions["valid_mass"]) == {0.8}


def test_lists_are_shown_side_by_side():
    ours = sample(["bad", {"tier": "low", "steps": ["mail"]}], variant=BASELINE)
    theirs = sample([{"field_1": "OPTION_A", "field_2": ["OPTION_A"]}] * 2)
    frames = [a.vstack(b) for a, b in zip(ours, theirs, strict=True)]
    spec = schema_spec(variants=["vacuous"])
    examples = CohortAnalysis(
        *frames, PROMPTS.labels, PROMPTS.prompts, BASELINE, spec, 0.05, 1, 0.05
    ).tables()["schema_examples"]
    assert examples.select("variant", "picked_as", "text").rows() == [
        ("baseline", "most divergent", '["mail"]'),
        ("vacuous", "most divergent", '["call"]'),
    ]


MODELS_FILE = """
from typing import Literal
from pydantic import BaseModel, Field
class Defaults(BaseModel):
    spam: bool = False
    size: Literal["big", "small"] = Field(default_factory=lambda: "big")
    angry: bool | None = None
class Refund(BaseModel):
    full: bool
class Action(BaseModel):
    action: Refund | Literal["escalate", "ignore"]
"""


def variants_of(folder, name):
    (folder / "models.py").write_text(MODELS_FILE)
    return load_variants(schema_spec(folder / f"models.py:{name}"))


def test_a_field_with_a_default_must_be_answered_and_never_votes_null(tmp_path):
    variants = variants_of(tmp_path, "Defaults")
    assert [field.values for field in variants["baseline"].fields] == [
        ("true", "false"),
        ("big", "small"),
        ("true", "false", "null"),
    ]
    for model in MODELS.values():
        sent = deliver(model, variants["vacuous"]).schema
        assert sent["required"][:2] == ["field_1", "field_2"]
        assert sent["properties"]["field_1"] == {"type": "boolean"}


def test_an_object_in_place_of_an_enums_value_counts_in_its_own_fields(tmp_path):
    baseline = variants_of(tmp_path, "Action")["baseline"]
    outputs = [{"action": {"full": True}}, {"action": "ignore"}]
    _, distributions = sample(outputs, variant=baseline, baseline=baseline)
    assert shares(distributions, "action") == {"escalate": 0, "ignore": 0.5, "null": 0.5}
    assert shares(distributions, "action.full") == {"true": 0.5, "false": 0, "null": 0.5}


FORMAT_EXAMPLES = {
    "date": ("2024-02-29", "2023-02-29"),
    "time": ("09:30:00Z", "25:00:00"),
    "date-time": ("2024-02-29T09:30:00.5+01:00", "2024-02-29"),
    "duration": ("P1DT2.5S", "PT"),
    "email": ("a.b@example.org", "a@"),
    "hostname": ("www.example.org", "-example.org"),
    "uri": ("https://example.org/a?b=c", "example.org"),
    "ipv4": ("192.0.2.1", "192.0.2.256"),
    "ipv6": ("2001:db8::1", "2001:::1"),
    "uuid": ("123e4567-e89b-12d3-a456-426614174000", "123e4567"),
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats_count_towards_validity(name):
    baseline = baseline_of(object_of(a={"type": ["string", "null"], "format": name}))
    outputs = [{"a": value} for value in (None, *FORMAT_EXAMPLES[name], "next week", "")]
    samples, _ = sample(outputs, variant=baseline, baseline=baseline)
    assert samples["valid"].to_list() == [True, True, False, False, False]


def test_a_fence_and_an_answer_left_in_the_reasoning_are_invalid_and_named():
    good = json.dumps({"field_1": "OPTION_A", "field_2": []})
    given = [
        ("Sure!", "ok", ""),
        (f"Here:\n```json\n{good}\n```", "ok", ""),
        ("", "empty", good),
        ("", "cut_off", "First I"),
        (good, "ok", "A plan."),
    ]
    replies = [
        Reply("id", text, status, None, 9, 9, 0, "", datetime.now(UTC), why) for text, status, why in given
    ]
    cell = SchemaCell("m", 1.0, "sampled", "vacuous", len(replies))
    samples = samples_frame(cell, MODELS["openai"], VACUOUS, PROMPTS, replies)
    assert samples["valid"].to_list() == [False, False, False, False, True]
    causes = ["Not JSON", "Markdown fence", "`reasoning_content`", "still reasoning"]
    for cause, error in zip(causes, samples["error"], strict=False):
        assert cause in error and cause in validity_gate(samples, 0.9).detail


def test_a_pattern_that_stalls_is_stopped_and_named(monkeypatch):
    validator = validator_for(object_of(note={"pattern": r"^(\w+\s?)+$"}))
    assert [validator.is_valid({"note": note}) for note in ("two words", "two!", 2)] == [True, False, True]
    monkeypatch.setattr(pattern_search, "SECONDS_PER_TEXT", 0.5)
    with pytest.raises(InputError, match=r"schema's pattern .* took more than .* 'The customer"):
        validator.is_valid({"note": "The customer has asked twice about leaving before the contract ends."})
