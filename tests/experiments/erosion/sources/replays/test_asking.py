import json
import shutil

import pytest

from driftbench_assets import InputError, load_study
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.sources.replays.calls import step_calls
from driftbench_assets.experiments.erosion.sources.replays.cells import replay_cells
from driftbench_assets.experiments.erosion.sources.replays.chats import replays_of
from tests.experiments.erosion.sources.replays.candidates import (
    CONFIRM,
    POLICY,
    assistant,
    planted,
    replay,
    result,
    shop_chat,
    user,
    with_replays,
    write_log,
)

CHATS = [shop_chat(n) for n in range(1, 6)]
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
FIND = {"name": "find_order", "description": "Finds one.", "parameters": SCHEMA}
AS_OPENAI = {"type": "function", "function": FIND}
AS_ANTHROPIC = {"name": "find_order", "description": "Finds one.", "input_schema": SCHEMA}


def one_replay(lab, chats=CHATS, provider="openai", **settings):
    with_replays(lab, CHATS, {"new": (provider, "echo")})
    write_log(lab.folder / "chats.jsonl", chats)
    lab.study["erosion"]["replays"][0] |= settings
    return lab


def calls_of(lab):
    with Workspace(lab.project()) as workspace:
        found = step_calls(replays_of(workspace)["new"], replay_cells(workspace.study)[0])
    return [each.call for each in found]


def requests_of(lab):
    return [call.request for call in calls_of(lab)]


def plan(lab):
    return load_study(lab.save().file).plan()


def test_a_larger_sample_and_a_changed_log_repeat_no_call(lab):
    one_replay(lab, sessions=2)
    assert "has no reply" in lab.cli("run", "--offline", expect=1).err
    lab.cli("lock")
    assert len(lab.calls_made_by("run")) == 8
    shutil.rmtree(lab.warehouse)
    assert lab.calls_made_by("run", "--offline") == []
    assert "same 8 steps of 2 chats" in lab.cli("compare", "production", "new", expect=5).out
    lab.study["erosion"]["replays"][0]["sessions"] = 3
    assert "erosion.cells.new~t0.3~replayed" in lab.cli("plan", expect=3).err
    lab.cli("lock", "--amend", "More chats.")
    assert plan(lab).calls == 4
    (lab.folder / "lab.lock.json").unlink()
    longer = [chat | {"messages": [*chat["messages"], user("Thanks."), assistant("Bye.")]} for chat in CHATS]
    write_log(lab.folder / "chats.jsonl", longer[::-1])
    assert plan(lab).calls == 4 + 3
    del lab.study["erosion"]["replays"][0]["sessions"]
    write_log(lab.folder / "chats.jsonl", [{"messages": c["messages"]} for c in (shop_chat(7), *CHATS[::-1])])
    assert plan(lab).calls == 6 * 4 - 8


def test_chats_that_open_alike_get_a_sample_each(lab):
    chats = [
        {"messages": [user("Hi"), assistant("Hello!"), user(f"{n}?"), assistant("No.")]} for n in range(3)
    ]
    first = calls_of(one_replay(lab, chats))
    assert len({call.replicate for call in first}) == 6
    assert set(first) > set(calls_of(one_replay(lab, chats[:0:-1])))


def test_the_history_is_the_recorded_one(lab):
    requests = requests_of(one_replay(lab, CHATS[:1]))
    assert [len(request.messages) for request in requests] == [1, 4, 6, 8]
    asking, calling, found, blank = requests[1].messages
    assert (requests[1].system, asking.content) == (POLICY, "I no longer want order 1.")
    assert [(call.name, call.id) for call in calling.tool_calls] == [
        ("find_order", found.tool_call_id),
        ("find_customer", blank.tool_call_id),
    ]
    assert found.tool_call_id != blank.tool_call_id and (found.content, blank.content) == (
        '{"state": "open"}',
        "",
    )


def test_parts_of_one_reply_are_one_step_and_a_greeting_is_only_history(lab):
    parts = [assistant("One moment."), assistant(None, ("a", {})), assistant(None, ("b", {}))]
    messages = [assistant("Welcome!"), user("Hi"), *parts, result("1"), result("2"), assistant("Done.")]
    first, second = requests_of(one_replay(lab, [{"messages": messages}]))
    assert [message.content for message in first.messages] == ["Welcome!", "Hi"]
    assert [(m.role, len(m.tool_calls)) for m in second.messages[2:]] == [
        ("assistant", 2),
        *[("tool", 0)] * 2,
    ]
    assert "messages before any user's: 1" in str(plan(lab))


def test_other_formats_give_the_same_requests(lab):
    usual = [user("Hi"), assistant("Wait.", ("find_order", {"order": 1})), result("open"), assistant("Open.")]
    use = {"type": "tool_use", "id": "t", "name": "find_order", "input": {"order": 1}}
    blocks = [
        assistant([{"type": "text", "text": "Wait."}, use]),
        user([{"type": "tool_result", "tool_use_id": "t", "content": "open"}]),
    ]
    items = [
        assistant("Wait."),
        {"type": "function_call", "call_id": "t", "name": "find_order", "arguments": '{"order": 1}'},
        {"type": "function_call_output", "call_id": "t", "output": "open"},
    ]
    spans = [
        {"traceId": "t", "spanId": str(n), "startTimeUnixNano": 10**18 + n * 10**9}
        | {
            "attributes": {
                "gen_ai.input.messages": json.dumps(usual[:n]),
                "gen_ai.output.messages": json.dumps([usual[n]]),
                "gen_ai.tool.definitions": json.dumps([{"type": "function", **FIND}]),
            }
        }
        for n in (1, 3)
    ]
    expected = requests_of(one_replay(lab, [{"messages": usual, "tools": [AS_OPENAI]}]))
    assert len(expected) == 2
    logs = [[{"messages": [usual[0], *part, usual[3]], "tools": [AS_ANTHROPIC]}] for part in (blocks, items)]
    for log in (*logs, spans):
        assert requests_of(one_replay(lab, log)) == expected


def test_an_own_arm_changes_what_is_sent(lab):
    (lab.folder / "v2.md").write_text("New policy.")
    (lab.folder / "short.txt").write_text("Ask first.")
    one_replay(lab, CHATS[:1], arm="fix")
    lab.study["erosion"]["arms"] = {"fix": {"system": "v2.md", "reminder": "short.txt", "every": 2}}
    last = requests_of(lab)[-1]
    assert last.system == "New policy."
    said = [message.content for message in last.messages if message.role == "user"]
    assert said == ["Ask first.\n\nI no longer want order 1.", "Yes, please."]
    del lab.study["erosion"]["arms"]["fix"]["system"]
    assert requests_of(lab)[-1].system == POLICY


@pytest.mark.parametrize(
    "definitions", [[AS_OPENAI], [AS_ANTHROPIC], {"tools": [{"functionDeclarations": [FIND]}]}]
)
def test_definitions_come_from_a_file(lab, definitions):
    (lab.folder / "tools.json").write_text(json.dumps(definitions))
    assert {json.dumps(r.tools) for r in requests_of(one_replay(lab, tools="tools.json"))} == {
        json.dumps([FIND])
    }
    assert "not offered: cancel_order and find_customer" in str(plan(lab))


def test_the_logs_definitions_come_first(lab):
    (lab.folder / "tools.json").write_text('[{"name": "other"}]')
    trace = {"input": {"messages": [user("Hi")], "tools": [AS_OPENAI]}, "output": assistant("Hello")}
    for chat in (CHATS[0] | {"tools": [AS_ANTHROPIC]}, trace):
        assert requests_of(one_replay(lab, [chat], tools="tools.json"))[0].tools == (FIND,)
    assert "not those of `tools`" in str(plan(lab))


def test_without_definitions_they_are_inferred_from_the_whole_log(lab):
    requests = requests_of(one_replay(lab, [*CHATS, {"messages": [user("Hi"), assistant("Hello")]}]))
    order, tags = {"order": {"type": "number"}}, {"tags": {"type": "array", "items": {"type": "string"}}}
    for request in requests:
        offered = {tool["name"]: tool["parameters"]["properties"] for tool in request.tools}
        assert offered == {"cancel_order": order, "find_customer": tags, "find_order": order}
    assert "3 tools were inferred" in str(plan(lab))


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_a_history_that_cannot_be_taken_is_refused_before_any_call(lab, provider):
    lost = {
        "id": "lost",
        "messages": [user("Hi"), assistant(None, ("a", {})), user("Well?"), assistant("No.")],
    }
    one_replay(lab, [*CHATS, lost], provider)
    assert lab.calls_made_by("run", expect=2) == []
    assert (
        "cannot replay the chat 'lost' of `production` at step 2" in lab.last.err
        and "no result" in lab.last.err
    )


def test_a_history_that_is_too_long_is_refused_before_any_call(lab):
    long = {
        "id": "long",
        "messages": [user("Hi"), assistant(None, ("a", {})), result("x" * 9000), assistant("No.")],
    }
    one_replay(lab, [*CHATS, long]).study["models"]["m_new"]["context_tokens"] = 2000
    assert lab.calls_made_by("run", expect=2) == []
    assert "chat 'long' of `production` at step 2" in lab.last.err and "holds 2,000" in lab.last.err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"chats": "productoin"}, "Did you mean `production`"),
        ({"name": "m_new"}, "is named like a model"),
        ({"model": "other"}, "which .models. lacks"),
        ({"arm": "control"}, "no .erosion.arms.control"),
        ({"tools": "bad.json"}, "bad.json: a tool has no `name`"),
        ({"tools": "none.json"}, "none.json"),
    ],
)
def test_bad_settings(lab, settings, message):
    (lab.folder / "bad.json").write_text('[{"description": "?"}]')
    one_replay(lab).study["erosion"]["replays"][0] |= settings
    with pytest.raises(InputError, match=message):
        plan(lab)


def test_the_judge_reads_both_sides_alike(lab):
    judged = {"name": "asks", "when": CONFIRM["when"], "judge": "Asks before it cancels."}
    chats = [shop_chat(n) for n in range(1, 13)]
    with_replays(lab, chats, {"new": ("openai", "hasty")}, [judged])
    (lab.folder / "own.py").write_text(
        "from driftbench_assets import Scorer\n"
        "class Words(Scorer):\n"
        "    name, bound = 'words', 2\n"
        "    def score_turn(self, turn): return len(turn.reply.split())\n"
    )
    lab.study["models"]["judge"] = lab.model(id="judge")
    lab.study["erosion"] |= {"judge": "judge", "scorers": ["own.py:Words"]}
    candidate = planted(chats)

    def reply(seen):
        if seen.model != "judge":
            return candidate(seen)
        if "reason" in seen.schema["properties"]:
            return json.dumps({"quotation": "", "answer": "broken"})
        return json.dumps({"quotation": "", "answer": "kept" if "Yes" in seen.messages[0][1] else "broken"})

    lab.server.reply = reply
    most = {model.name: model.calls for model in plan(lab).models}
    assert most == {"m_new": 46, "judge": 12 + 12 + 46}
    assert len(lab.calls_made_by("run", "--model", "m_new")) == 46
    assert plan(lab).calls == 12 + 12 + 10  # The log's own turns, its steps, and the messages that differ.
    firsts = [seen for seen in lab.calls_made_by("run") if "reason" not in seen.schema["properties"]]
    assert len(firsts) == 12 + 12 + 10
    assert "according to the judge" in lab.cli("compare", "production", "new", expect=4).out
    answers = "SELECT side, count(*), count_if(answer = 'broken') FROM erosion_replay_judgments GROUP BY ALL"
    assert sorted(lab.rows(answers)) == [("candidate", 22, 12), ("recorded", 12, 2)]
    assert lab.column("SELECT min(value) FROM erosion_replay_scores WHERE score = 'words'") == [4]


def test_the_margin_is_compared_on_messages_with_text(lab):
    settings = one_replay(lab).study["erosion"]
    lab.with_erosion(runs=[], **settings)
    lab.study["erosion"]["replays"] = [replay("new", "m_new")]
    lab.cli("run")
    query = """SELECT side, count(*), count(value) FROM erosion_replay_scores
        WHERE score = 'margin:minilm' GROUP BY ALL ORDER BY ALL"""
    assert lab.rows(query) == [("candidate", 20, 10), ("recorded", 20, 10)]
    rows = load_study(lab.file).compare("production", "new").rows
    assert rows.filter(measure="margin")["difference"].to_list() == [pytest.approx(0, abs=1e-6)]


APPLICATION = """
def reply(messages, session):
    call = {"id": "a", "type": "function", "function": {"name": "cancel_order", "arguments": "{}"}}
    return [
        {"role": "assistant", "content": "One moment."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "done"},
        {"role": "assistant", "content": "It is cancelled."},
    ]
"""


def test_an_applications_step_ends_at_its_first_tool_result(lab):
    (lab.folder / "app.py").write_text(APPLICATION)
    one_replay(lab).study["models"]["m_new"] = {"provider": "python", "id": "app.py:reply", "version": "1"}
    assert "stateless = true" in lab.cli("run", expect=2).err
    lab.study["models"]["m_new"]["stateless"] = True
    finished = lab.cli("run")
    assert "runs whatever tools it runs" in finished.out + finished.err and "history_kept" not in finished.out
    query = "SELECT DISTINCT reply, tool_calls ->> '$[0].tool' FROM erosion_replays WHERE side = 'candidate'"
    assert lab.rows(query) == [("One moment.", "cancel_order")]
    assert "inferred" not in finished.out + finished.err and "not offered" not in finished.err
    lab.study["erosion"]["replays"][0]["tools"] = "schema.json"
    assert "has its own tools" in lab.cli("plan", expect=2).err


def test_a_candidate_that_gets_no_system_message_is_warned_of(lab):
    warning = "no system message in 5 chats"
    assert warning not in str(plan(one_replay(lab)))
    one_replay(lab, [chat | {"messages": chat["messages"][1:]} for chat in CHATS])
    assert warning in str(plan(lab))
    lab.study["erosion"]["arms"] = {"today": {"system": "context.txt"}}
    lab.study["erosion"]["replays"][0]["arm"] = "today"
    assert warning not in str(plan(lab))


def test_a_replay_stops_at_the_budget_and_resumes_without_repeating_a_call(lab):
    one_replay(lab)
    prices = {"input": 100.0, "output": 0.0}
    lab.study["models"]["m_new"] |= {"usd_per_mtok": prices, "concurrency": 1, "on_request": True}
    lab.study["budget_usd"] = 0.4
    assert "Give --model m_new" in lab.cli("run", "--model", "new", expect=2).err
    first = lab.calls_made_by("run", "--model", "m_new", expect=3)
    assert 0 < len(first) < 20 and "budget" in lab.last.err
    assert "is missing" in lab.cli("compare", "production", "new", expect=2).err
    lab.study["budget_usd"] = 10
    assert plan(lab).calls == 20 - len(first)
    assert len(lab.calls_made_by("run", "--model", "m_new")) == 20 - len(first)
    assert lab.column("SELECT count(*) FROM erosion_replays WHERE side = 'candidate'") == [20]
    assert "were inferred" in lab.cli("compare", "production", "new", expect=5).out
