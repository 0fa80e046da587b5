"""What must hold for any schema."""

import copy
import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import validate

from driftbench_assets.experiments.schema.tuning.wordings import Rewording, reworded, reworded_original
from driftbench_assets.experiments.schema.variants.delivery import build_request, deliver
from driftbench_assets.experiments.schema.variants.gates import first_difference, structure_hash
from driftbench_assets.experiments.schema.variants.normal_form import NULL, walk
from driftbench_assets.experiments.schema.variants.normalising import normalise
from driftbench_assets.experiments.schema.variants.variants import derive, schema_fields
from driftbench_assets.llm.providers.registry import make_provider
from tests.experiments.schema.variants.test_gates import MODELS
from tests.support.schema_studies import baseline_of

seeded = settings(
    max_examples=40, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
MARK = "zq"
words = st.text("abcéü", min_size=1, max_size=3).map(lambda text: MARK + text)
names = words | st.sampled_from(["title", "description", "properties", "enum", "type", "items", "required"])
annotations = st.fixed_dictionaries(
    {},
    optional={
        "title": words,
        "description": words,
        "default": words,
        "examples": st.lists(words, max_size=1),
    },
)
leaves = st.one_of(
    st.lists(words, min_size=2, max_size=4, unique=True).map(lambda values: {"enum": values}),
    st.lists(st.integers(-3, 500), min_size=2, max_size=4, unique=True).map(lambda values: {"enum": values}),
    words.map(lambda word: {"const": word}),
    st.sampled_from(
        [{"type": "boolean"}, {"type": "string", "maxLength": 9}, {"type": ["number", "null"], "minimum": 0}]
    ),
)


def annotated(nodes):
    return st.builds(lambda node, extra: node | extra, nodes, annotations)


def objects(nodes):
    fields = st.dictionaries(names, st.tuples(annotated(nodes), st.booleans()), min_size=1, max_size=3)
    return fields.map(
        lambda found: {
            "type": "object",
            "properties": {name: node for name, (node, _) in found.items()},
            "required": [name for name, (_, required) in found.items() if required],
        }
    )


def containers(nodes):
    arrays = nodes.map(lambda node: {"type": "array", "items": node, "maxItems": 3})
    tuples = nodes.map(lambda node: {"type": "array", "items": [node, node]})
    unions = nodes.map(lambda node: {"anyOf": [NULL, node, {"type": "object"}]})
    return (
        awkward(objects(nodes)) | arrays | tuples | unions | nodes.map(lambda node: {"anyOf": [NULL, node]})
    )


def awkward(nodes):
    """With a constraint that is dropped, or a side field that cannot be sent."""
    constraints = st.sampled_from(
        [
            {},
            {"not": {"required": [MARK]}},
            {"dependencies": {MARK: ["a"]}},
            {"patternProperties": {MARK: {}}},
        ]
    )
    sides = st.sampled_from([{}, {"side": {}}, {"side": {"type": "object"}}, {"side": {"type": "array"}}])
    return st.builds(
        lambda node, constraint, side: node | constraint | {"properties": side | node["properties"]},
        nodes,
        constraints,
        sides,
    )


tops = annotated(awkward(objects(st.recursive(leaves, containers, max_leaves=5))))
originals = tops | tops.map(lambda node: {"type": "array", "items": node})
baselines = originals.map(baseline_of)
DERIVED = ("names_only", "vacuous", "descriptions_only", "reordered")


@seeded
@given(baselines)
def test_derived_variants_have_the_baselines_hash_as_sent(baseline):
    for name in DERIVED:
        variant = derive(name, baseline.schema)
        assert first_difference(baseline.schema, variant.schema) is None
        for model in MODELS.values():
            assert structure_hash(deliver(model, variant).schema) == structure_hash(
                deliver(model, baseline).schema
            )


@seeded
@given(baselines)
def test_every_structural_change_alters_the_hash(baseline):
    for position in range(len(list(walk(baseline.schema)))):
        for change in (_grow, _rebound):
            changed = copy.deepcopy(baseline.schema)
            change(list(walk(changed))[position][1])
            assert structure_hash(changed) != structure_hash(baseline.schema)
            assert first_difference(baseline.schema, changed)


def _grow(node):
    if "properties" in node:
        node["properties"]["extra"] = {"type": "string"}
    elif "items" in node:
        node["items"] = {"type": "array", "items": node["items"]}
    elif "enum" in node or "anyOf" in node:
        node.get("enum", node.get("anyOf")).append({"type": "integer"})
    else:
        node["type"] = "integer"


def _rebound(node):
    if "properties" in node:
        node["required"] = [name for name in node["properties"] if name not in node["required"]]
    else:
        node["maximum"] = 77


@seeded
@given(baselines)
def test_vacuous_sends_no_word_of_the_baseline(baseline):
    for model in MODELS.values():
        request = build_request(model, derive("vacuous", baseline.schema), "text", 1.0, 10)
        sent = json.dumps(make_provider(model).render(request, 1))
        assert not any(word in sent for word in (MARK, "title", "description"))


@seeded
@given(baselines, st.randoms(use_true_random=False))
def test_answers_map_back_without_loss(baseline, random):
    for name in DERIVED:
        variant = derive(name, baseline.schema)
        meant, given_answer = _answer_pair(baseline.schema, variant.schema, name == "reordered", random)
        validate(given_answer, variant.schema)
        assert json.dumps(variant.to_baseline(given_answer)) == json.dumps(meant)


@seeded
@given(originals)
def test_a_tuned_file_reads_back_as_the_wording_that_was_tested(original):
    baseline = normalise(original)
    fields = [field for field in schema_fields(baseline.schema) if field.categorical]
    wording = {field.path: Rewording({field.values[0]: "the first"}, field.values[::-1]) for field in fields}
    tested = reworded(baseline.schema, wording)
    assert first_difference(baseline.schema, tested) is None
    assert normalise(reworded_original(original, baseline, wording)).schema == tested


def _answer_pair(ours, theirs, by_name, random):
    """The same answer in the baseline's words and in a variant's."""
    if "anyOf" in ours:
        branches = random.choice(list(zip(ours["anyOf"], theirs["anyOf"], strict=True)))
        return _answer_pair(*branches, by_name, random)
    if "properties" in ours:
        meant, given_answer = {}, {}
        for (name, node), (alias, twin) in zip(
            ours["properties"].items(), theirs["properties"].items(), strict=True
        ):
            if name in ours["required"] or random.random() < 0.7:
                meant[name], given_answer[alias] = _answer_pair(node, twin, by_name, random)
        return meant, given_answer
    if "items" in ours:
        pairs = [
            _answer_pair(ours["items"], theirs["items"], by_name, random) for _ in range(random.randint(0, 3))
        ]
        return [meant for meant, _ in pairs], [given_answer for _, given_answer in pairs]
    if "enum" in ours:
        position = random.randrange(len(ours["enum"]))
        return ours["enum"][position], (ours if by_name else theirs)["enum"][position]
    value = {"boolean": True, "string": "OPTION_A", "number": 1.5, "null": None}[ours["type"]]
    return value, value
