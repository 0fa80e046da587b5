"""The system prompt, `descriptions_only`, and candidates of another structure."""

import json

import pytest

from tests.support.schema_studies import object_of

QUEUE = {"enum": ["repair", "billing"], "description": "Who handles it."}
PROMPTS = "id,text,queue\n" + "".join(f"p{i},Message {i},{QUEUE['enum'][i % 2]}\n" for i in range(20))


def right_only_after_thinking(seen):
    right = QUEUE["enum"][int(seen.messages[-1][1].split()[-1]) % 2]
    if "thought" in seen.schema["properties"]:
        return json.dumps({"thought": "Let me see. " * 8, "result": {"queue": right}})
    ((name, field),) = seen.schema["properties"].items()
    return json.dumps({name: field["enum"][0]})


@pytest.fixture
def study(lab):
    (lab.folder / "prompts.csv").write_text(PROMPTS)
    (lab.folder / "schema.json").write_text(json.dumps(object_of(queue=QUEUE)))
    wider = object_of(queue={"enum": ["unsure", "billing", "repair"]})
    (lab.folder / "thinks.json").write_text(json.dumps(object_of(thought={"type": "string"}, result=wider)))
    lab.server.reply = right_only_after_thinking
    return lab.with_schema(variants=["descriptions_only"])


def test_a_candidate_is_compared_on_accuracy_and_changes_no_other_result(study):
    study.cli("lock")
    study.cli("run")
    verdicts = study.rows("FROM schema_verdicts")
    study.study["schema"]["candidates"] = {"thinks": "thinks.json"}
    assert len(study.calls_made_by("run")) == 60
    said = " ".join(study.last.out.split())
    assert "Ship the schema wording “thinks”" in said and "100% of answers are right, against 50%" in said
    assert "more output tokens a call" in said
    assert study.rows("FROM schema_verdicts") == verdicts
    metrics = study.column("SELECT DISTINCT metric FROM schema_results WHERE variant = 'thinks' ORDER BY 1")
    assert metrics == ["accuracy", "delta_accuracy", "validity"]


def test_a_study_of_candidates_alone_has_a_finding(study):
    study.study["schema"] |= {"variants": [], "candidates": {"thinks": "thinks.json"}}
    assert "Ship the schema wording “thinks”" in study.cli("run").out


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (object_of(desk=QUEUE), "lacks the labelled field `queue`"),
        (object_of(queue={"enum": ["repair", "invoices"]}), "lacks the values billing of"),
    ],
)
def test_a_candidate_that_cannot_be_right_is_refused_before_any_call(study, candidate, message):
    (study.folder / "thinks.json").write_text(json.dumps(candidate))
    study.study["schema"]["candidates"] = {"thinks": "thinks.json"}
    assert not study.calls_made_by("run", expect=2)
    assert message in study.last.err


def test_one_field_of_a_candidate_cannot_answer_for_two(study):
    both = object_of(first=object_of(queue=QUEUE), second=object_of(queue=QUEUE))
    (study.folder / "schema.json").write_text(json.dumps(both))
    (study.folder / "prompts.csv").write_text("id,text,first.queue,second.queue\np,Hello,repair,billing\n")
    study.study["schema"]["candidates"] = {"thinks": "thinks.json"}
    assert "lacks the labelled field `first.queue`" in study.cli("plan", expect=2).err


def test_every_variant_gets_the_system_prompt_and_the_lock_holds_it(study):
    (study.folder / "system.txt").write_text("You sort mail for the repair desk.")
    study.study["schema"]["system"] = "system.txt"
    study.cli("lock")
    calls = study.calls_made_by("run")
    assert {seen.system for seen in calls} == {"You sort mail for the repair desk."}
    anonymous = {"type": "string", "enum": ["OPTION_A", "OPTION_B"], "description": "Who handles it."}
    assert {"field_1": anonymous} in [seen.schema["properties"] for seen in calls]
    assert "these words of the baseline: repair" in " ".join(study.last.out.split())
    (study.folder / "system.txt").write_text("You sort mail.")
    assert not study.calls_made_by("run", expect=3)
