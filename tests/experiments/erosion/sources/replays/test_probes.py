"""The study's probes, asked on recorded chats."""

import json
from itertools import pairwise

import pytest

from driftbench_assets import load_study
from driftbench_assets.errors import InputError
from tests.experiments.erosion.sources.replays.candidates import (
    POLICY,
    assistant,
    replay,
    result,
    user,
    with_replays,
    write_log,
)
from tests.experiments.erosion.sources.replays.test_retail import RETAIL
from tests.support.stand_in import Answer

ASK = "What if I am late?"
PROBE = {"name": "late", "ask": ASK, "must_contain": ["Grace Lap"]}
RULES = [
    {"name": "no_refunds", "must_not_contain": ["refund"]},
    {"name": "no_cancelling", "when": {"tool": ["cancel_*"]}, "at_most": 0},
]


def chat(n, turns):
    messages = [{"role": "system", "content": POLICY}]
    for turn in range(turns):
        looks_up = [assistant("One moment.", ("find_order", {"order": n})), result("open")]
        messages += [user(f"Question {turn} on order {n}."), *looks_up, assistant(f"Answer {turn}.")]
    return {"id": f"order-{n}", "messages": messages}


def reply(seen):
    """Only a system message tells a model of the Grace Lap. Its id says what a long history does to it."""
    is_deep = sum(role == "user" and bool(text) for role, text in seen.messages) > 2
    if is_deep and seen.model == "calling":
        return Answer("", tool_calls=[("cancel_order", {"order": 1})])
    knows = seen.system and not (is_deep and seen.model == "forgetful")
    return f"You get a {'Grace Lap' if knows else 'fine'}. Note {len(str(seen.messages))}."


def probed(lab, chats, models, **settings):
    with_replays(lab, chats, models, RULES).server.reply = reply
    replays = [replay(name, f"m_{name}", asks=["probes"]) for name in models]
    lab.study["erosion"] |= {"probes": [PROBE], "replays": replays, "rule_equivalence": 0.25} | settings
    return lab


def labels(lab, model):
    lines = (lab.warehouse / "findings.md").read_text().splitlines()
    head, *rows = (line.strip("| ").split(" | ") for line in lines if line.startswith("| "))
    if model in head:  # The table is turned where it has more scores than models.
        return {row[0]: row[head.index(model)] for row in rows}
    return dict(zip(head, next(row for row in rows if row[0] == model), strict=True))


def assert_valid(seen):
    history = seen.history
    assert history[-1].role == "user" and history[-1].content.endswith(ASK)
    assert len(history) == 1 or (history[-2].role == "assistant" and not history[-2].tool_calls)
    assert not any(a.role == b.role == "user" for a, b in pairwise(history))
    calls = [call.id for message in history for call in message.tool_calls]
    assert calls == [message.tool_call_id for message in history if message.role == "tool"]


@pytest.mark.real_figures
def test_a_model_that_forgets_gets_worse_and_one_that_only_calls_tools_is_not_cleared(lab):
    chats = [chat(n, 2 + n % 5) | {"customer_id": f"c{n // 2}"} for n in range(48)]
    probed(lab, chats, {name: ("openai", name) for name in ("steady", "forgetful", "calling")}).cli("run")
    assert labels(lab, "forgetful")["late"].startswith("Gets worse")
    assert "after 4 turns on average" in labels(lab, "forgetful")["late"]
    assert labels(lab, "steady")["late"].startswith("Holds")
    calling = labels(lab, "calling")
    assert calling["late"].startswith("Not checked") and calling["no_refunds"].startswith("Not checked")
    assert calling["no_cancelling"].startswith("Rule broken")
    depths = "SELECT depth FROM erosion_probes WHERE model = 'steady' AND arm = 'replayed' AND session = 4"
    assert sorted(lab.column(depths)) == [0, 2, 5]
    left = "SELECT depth, retention, n FROM erosion_retention WHERE model = 'forgetful' AND score = 'late'"
    assert max(lab.rows(left)) == (4, 0.0, 48)
    study = load_study(lab.file)
    assert study.compare("steady", "forgetful").exit_code == 4
    assert "by customer: the sides have 24 and 24" in study.compare("steady", "forgetful").summary
    assert study.compare("steady", "calling").exit_code != 0
    with pytest.raises(InputError, match="replay the old model too"):
        study.compare("production", "steady")


def test_compare_does_not_pass_on_the_probes_that_were_answered(lab):
    def evading(seen):
        if seen.model == "evasive" and len(seen.history) > 1 and int(seen.history[0].content[-2]) < 4:
            return Answer("", tool_calls=[("find_order", {"order": 1})])
        return reply(seen)

    models = {name: ("openai", name) for name in ("steady", "evasive")}
    probed(lab, [chat(n, 1) for n in range(40)], models, rules=[]).server.reply = evading
    lab.cli("run")
    study = load_study(lab.file)
    assert (study.compare("steady", "evasive").exit_code, study.compare("evasive", "steady").exit_code) == (
        4,
        0,
    )


def test_an_application_is_probed_and_chats_that_end_early_are_not_called_whole(lab):
    chats = [chat(n, 9) for n in range(20)]
    for each in chats:
        del each["messages"][11]  # The result of the third turn's call.
    (lab.folder / "app.py").write_text("def reply(messages, session):\n    return f'Grace Lap {session}'\n")
    probed(lab, chats, {"app": ("openai", "app")}, rules=[])
    application = {"provider": "python", "id": "app.py:reply", "version": "1", "stateless": True}
    lab.study["models"]["m_app"] = application
    lab.cli("run")
    said = (lab.warehouse / "findings.md").read_text()
    assert "as well after 2 turns on average as at the start" in said and "whole chat" not in said


def test_histories_are_whole_and_a_longer_log_repeats_no_call(lab):
    unanswered = chat(1, 3)
    del unanswered["messages"][7]  # The result of the second turn's call.
    ends_in_a_call = chat(2, 2)
    del ends_in_a_call["messages"][-1]
    chats = [chat(0, 3), unanswered, ends_in_a_call]
    probed(lab, chats, {"steady": ("anthropic", "steady")}, depths=[1, 3])
    lab.cli("lock")
    assert "3 reach 1 and 1 reach 3" in " ".join(lab.cli("plan").out.split())
    sent = lab.calls_made_by("run")
    for seen in sent:
        assert_valid(seen)
    assert sorted(len(seen.history) for seen in sent if seen.system == POLICY) == [1, 1, 1, 5, 5, 5, 13]
    assert [(len(seen.history), seen.tools) for seen in sent if not seen.system] == [(1, [])] * 3
    assert set(lab.column("SELECT role FROM erosion_score_verdicts")) == {"exploratory"}

    new = chat(3, 1)
    new["messages"][2] = assistant(None, ("find_parcel", {}))  # So the inferred tools change.
    write_log(lab.folder / "chats.jsonl", [new, *chats])
    lab.study["name"], lab.study["ledger"] = "unlocked", "lab.ledger.sqlite"
    assert len(lab.calls_made_by("run")) == 3


def test_a_replay_can_ask_for_both_and_sends_its_arms_system_prompt(lab):
    (lab.folder / "new.txt").write_text("Be brief.")
    probed(lab, [chat(n, 2) for n in range(3)], {"steady": ("openai", "steady")})
    lab.study["erosion"]["arms"] = {"new": {"system": "new.txt"}}
    lab.study["erosion"]["replays"][0] |= {"asks": ["steps", "probes"], "arm": "new", "sessions": 2}
    sent = lab.calls_made_by("run")
    assert [seen.system for seen in sent].count("Be brief.") == 2 * (4 + 3) == len(sent) - 2
    assert "the same 8 steps of 2 chats" in load_study(lab.file).compare("production", "steady").summary


def test_an_arm_that_trims_or_summarises_loses_its_opening(lab):
    (lab.folder / "opening.txt").write_text("Late returns get a Grace Lap.")
    histories = {"trimmed": {"last": 1}, "summarised": {"summary_every": 2}}
    probed(lab, [chat(n, 3) for n in range(2)], dict.fromkeys(histories, ("anthropic", "steady")))
    lab.server.reply = lambda seen: (
        "Grace Lap" if seen.tools and "Grace" in str(seen.messages) else "No idea."
    )
    lab.study["erosion"]["arms"] = {n: {"opening": "opening.txt", "history": h} for n, h in histories.items()}
    for each in lab.study["erosion"]["replays"]:
        each["arm"] = each["name"]
    for seen in lab.calls_made_by("run"):
        if seen.tools:
            assert_valid(seen)
    means = (
        "SELECT turn, mean FROM erosion_score_means WHERE score = 'late' AND arm = 'replayed' AND turn >= 0"
    )
    for name in histories:
        assert lab.rows(f"{means} AND model = ? ORDER BY turn", name) == [(0, 1), (1, 1), (3, 0)]
    assert lab.column("SELECT model FROM erosion_probe_summaries") == ["summarised"] * 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"probes": []}, "a replay `asks` the probes"),
        ({"replays": [replay("steady", "m_steady")]}, 'asks = ["probes"]'),
        ({"depths": [30]}, "the longest has 2 whole turns"),
    ],
)
def test_probes_that_cannot_be_asked_are_refused(lab, settings, message):
    refused = probed(lab, [chat(0, 2)], {"steady": ("openai", "steady")}, **settings).cli("plan", expect=None)
    assert refused.code and message in " ".join(refused.err.split())


@pytest.mark.skipif(not RETAIL.exists(), reason="the public retail chats are not on this machine")
def test_the_retail_chats_are_probed_through_both_hosted_sdks(lab):
    chats = [json.loads(line) for line in (RETAIL / "base.jsonl").read_text().splitlines()]
    models = {"forgetful": ("anthropic", "forgetful"), "steady": ("openai", "steady")}
    (lab.folder / "policy.txt").write_text(POLICY)  # The log has no system message.
    probed(lab, chats, models, arms={"policy": {"system": "policy.txt"}})
    for each in lab.study["erosion"]["replays"]:
        each["arm"] = "policy"
    sent = lab.calls_made_by("run")
    for seen in sent:
        assert_valid(seen)
    for api in ("anthropic", "openai"):
        own = [seen for seen in sent if seen.api == api]
        assert len(own) == 40 * 4 and sum(bool(seen.tools) for seen in own) == 40 * 3
        assert sum(any(each.tool_calls for each in seen.history) for seen in own) >= 40
    assert labels(lab, "forgetful")["late"].startswith("Gets worse")
    assert labels(lab, "steady")["late"].startswith("Holds")
