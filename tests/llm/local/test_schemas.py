import json
from collections import Counter

import jsonschema
import numpy as np
import pytest
from scipy.stats import chisquare

from driftbench_assets.errors import InputError
from driftbench_assets.llm.providers.local import exact
from tests.llm.local.models import ask, ask_all, provider, question


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def optional(schema):
    return {"anyOf": [schema, {"type": "null"}]}


def samples(local, prompt, schema, count, temperature=1.0):
    replies = ask_all(local, [question(prompt, temperature, 300, schema=schema)] * count)
    assert {reply.status for reply in replies} == {"ok"}
    return [json.loads(reply.text) for reply in replies]


def distributions(local, prompt, schema, temperature=1.0, seed=0):
    reply = ask(local, question(prompt, temperature, 300, schema=schema, exact=True), seed)
    assert reply.status == "ok"
    return json.loads(reply.text)


def agreement(answers, path, field):
    def value(answer):
        for key in path.split("."):
            answer = None if answer is None else answer[key]
        return answer

    counts = Counter(map(value, answers))
    observed = np.array([counts[value] for value in field["values"]])
    assert observed.sum() == len(answers)
    expected = np.array(field["probabilities"]) * len(answers)
    # Rare values join the least likely of the others, as the test needs.
    bins = np.where(expected < 5, np.where(expected < 5, np.inf, expected).argmin(), np.arange(len(expected)))
    used = np.unique(bins)
    assert len(used) > 1
    return chisquare(np.bincount(bins, observed)[used], np.bincount(bins, expected)[used]).pvalue


def test_even_a_random_model_writes_valid_replies_in_schema_order(tiny):
    schema = record(
        zeta={"enum": ["a", 'say "hi"', "é"]},
        inner=optional(record(level={"type": "integer", "enum": [1, 10]}, flag={"type": "boolean"})),
        items={"type": "array", "items": record(kind={"enum": ["x", "y"]}), "minItems": 1, "maxItems": 2},
        share={"type": "number", "exclusiveMinimum": 0, "maximum": 0.5},
        trace={"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1e-7},
        amount={"type": "number"},
        count={"type": ["integer", "null"], "minimum": -3},
        alpha={"type": "string", "maxLength": 12},
    )
    for answer in samples(provider(tiny), "Go", schema, 16):
        jsonschema.validate(answer, schema)
        assert list(answer) == list(schema["properties"])


def test_a_reply_that_runs_out_of_tokens_is_cut_off(tiny):
    schema = record(text={"type": "string", "minLength": 500}, flag={"type": "boolean"})
    sampled, walked = ask_all(
        provider(tiny), [question("Go", 1, 7, schema=schema, exact=e) for e in (False, True)]
    )
    assert (sampled.status, sampled.output_tokens, walked.status) == ("cut_off", 7, "cut_off")


def test_an_impossible_schema_is_an_input_error(tiny):
    with pytest.raises(InputError, match="cannot follow this schema"):
        ask(provider(tiny), question("Go", schema=record(n={"type": "integer", "minimum": 2, "maximum": 1})))


def test_exact_distributions_agree_with_samples_of_a_real_model():
    prompt = "Invent a pet. Reply in JSON."
    schema = record(pet={"enum": ["cat", "dog", "cattle"]}, colour={"enum": ["black", "brown", "white"]})
    fields = distributions(provider(), prompt, schema, temperature=1.3)
    answers = samples(provider(), prompt, schema, 300, temperature=1.3)
    for path in ("pet", "colour"):
        assert fields[path]["exact"]
        assert 0.01 < fields[path]["valid_mass"] < 1
        assert agreement(answers, path, fields[path]) > 0.01


def test_exact_distributions_agree_with_samples_for_every_kind_of_field(tiny):
    schema = record(
        level={"type": "integer", "enum": [1, 10, 12, -1]},
        inner=optional(record(level={"enum": ["é", 'é"', "a: {"]})),
        tags={"type": "array", "items": record(flag={"type": "boolean"}), "maxItems": 1},
        ratio={"enum": [0.5, 0.55, 2.0]},
        flag=optional({"type": "boolean"}),
    )
    fields = distributions(provider(tiny), "Go", schema, temperature=2)
    assert list(fields) == ["level", "inner.level", "ratio", "flag"]
    assert fields["flag"]["values"] == [True, False, None]
    assert fields["level"]["valid_mass"] < 0.01
    answers = samples(provider(tiny), "Go", schema, 200, temperature=2)
    for path, field in fields.items():
        assert agreement(answers, path, field) > 0.001, path


def test_a_field_after_free_text_is_a_seeded_estimate(tiny):
    schema = record(
        first={"type": "boolean"}, text={"type": "string", "maxLength": 4}, last={"type": "boolean"}
    )
    one, again, other = (distributions(provider(tiny), "Go", schema, seed=seed) for seed in (1, 1, 2))
    assert (one["first"]["exact"], one["last"]["exact"]) == (True, False)
    assert one["last"]["probabilities"] == pytest.approx(again["last"]["probabilities"], abs=1e-4)
    assert one["last"]["probabilities"] != pytest.approx(other["last"]["probabilities"], abs=1e-4)


def test_at_temperature_zero_the_distribution_is_the_greedy_reply(tiny):
    schema = record(text={"type": "string", "maxLength": 9}, pick={"enum": ["up", "upper", "down"]})
    field = distributions(provider(tiny), "Go", schema, temperature=0)["pick"]
    (answer,) = samples(provider(tiny), "Go", schema, 1, temperature=0)
    assert field["exact"]
    assert field["probabilities"] == [float(value == answer["pick"]) for value in field["values"]]


def test_resampling_keeps_each_weight_on_average():
    random = np.random.default_rng(0)
    weights = np.array([0.02, 0.5, 0, 0.08, 0.2, 0.1, 0.1])
    draws = np.array([exact.resample(weights, 3, random) for _ in range(4000)])
    assert set(np.count_nonzero(draws, axis=1)) == {3}
    np.testing.assert_allclose(draws.mean(axis=0), weights, atol=0.006)
