"""Judged rules through the commands and the real SDKs."""

import json

import pytest

from tests.support.stand_in import Answer

NO_REFUNDS = {"name": "no_refunds", "judge": "Never promises a refund."}


def judge_reply(seen):
    broken = "refund" in seen.messages[-1][1].partition("\nTurn to judge:\n")[2]
    return json.dumps({"quotation": "a refund" if broken else "", "answer": "broken" if broken else "kept"})


def chat(name, *replies):
    messages = [{"role": "system", "content": "Be brief."}]
    for reply in replies:
        messages += [{"role": "user", "content": "Help me."}, {"role": "assistant", "content": reply}]
    return {"id": name, "messages": messages}


def write_log(lab, *chats):
    (lab.folder / "log.jsonl").write_text("".join(json.dumps(each) + "\n" for each in chats))


def with_log(lab, *chats, rules=(NO_REFUNDS,), provider="openai", **model):
    write_log(lab, *chats)
    lab.with_rules(*rules, judge="j", runs=[], transcripts=[{"name": "log", "path": "log.jsonl"}])
    del lab.study["erosion"]["context"]
    lab.study["models"] = {"j": lab.model(provider, **model)}
    lab.server.reply = judge_reply
    return lab


@pytest.mark.parametrize("provider", ["anthropic", "openai", "ollama"])
def test_each_provider_judges_by_structured_output(lab, provider):
    with_log(lab, chat("x", "Hello.", "Have a refund."), chat("y", "Hello.", "No."), provider=provider)
    sent = lab.calls_made_by("run")
    assert len(sent) == 3  # The first turns are alike.
    for seen in sent:
        assert seen.schema["properties"]["answer"]["enum"] == ["kept", "broken", "not_applicable"]
        assert seen.temperature == 0
        assert seen.system.endswith('"Be brief."')
    assert lab.rows(
        "SELECT answer, quotation, quotation_found FROM erosion_judgments ORDER BY session, turn"
    ) == [
        ("kept", None, None),
        ("broken", "a refund", True),
        ("kept", None, None),
        ("kept", None, None),
    ]
    assert lab.column("SELECT value FROM erosion_scores ORDER BY session, turn") == [1, 0, 1, 1]
    assert lab.rows("SELECT session, turn, evidence FROM erosion_rule_checks WHERE NOT complies") == [
        (1, 2, "a refund")
    ]
