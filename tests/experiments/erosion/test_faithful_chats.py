"""Messages stay as they were, from the reader or the model to the rules, the judge and the warehouse."""

import json
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftbench_assets.experiments.erosion.model import Chat
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.transcripts import read_transcripts
from driftbench_assets.experiments.erosion.sources.turns import stored_chats
from driftbench_assets.experiments.erosion.tables import EROSION_CHATS, EROSION_LOSSES, EROSION_MESSAGES
from driftbench_assets.llm.types import Message, ToolUse
from driftbench_assets.storage.partitions import encode
from tests.support.scoring import LOG, assistant, chat_frames, log_text, user
from tests.support.stand_in import Answer

RETAIL = Path(__file__).parents[4] / "shared/data/retail-chats/base.jsonl"
CHECKS = """
def one_call(turn):
    return all(len(message.get("tool_calls", [])) < 2 for message in turn.messages)

def looked_up(turn):
    if not any(call.tool == "cancel" for call in turn.tool_calls):
        return None
    return any(message["role"] == "tool" for message in turn.history)
"""
APPLICATION = """
def reply(messages, session):
    *before, last = {}[messages[-1]["content"]]
    return [*before, last | dict(content=last["content"] + " " + session)]  # The pre-flight wants variety.
"""
ONE_CALL = {"name": "one_call", "check": "checks.py:one_call"}
LOGGED = [{"name": "log", "path": "log.jsonl"}]

TEXTS = st.text(st.characters(codec="utf-8"), max_size=8)
MESSAGES = st.one_of(
    st.builds(Message, st.sampled_from(["system", "user"]), TEXTS),
    st.builds(Message, st.just("tool"), TEXTS, tool_call_id=st.none() | TEXTS),
    st.builds(
        Message,
        st.just("assistant"),
        TEXTS,
        st.lists(st.builds(ToolUse, TEXTS, TEXTS, TEXTS), max_size=3).map(tuple),
    ),
)


@st.composite
def chats(draw):
    messages = (
        *draw(st.lists(MESSAGES, max_size=8)),
        Message("assistant", "Hello."),
        *draw(st.lists(MESSAGES)),
    )
    answers = [end for end, message in enumerate(messages, 1) if message.role in ("assistant", "tool")]
    ends = sorted(draw(st.sets(st.sampled_from(answers), min_size=1)))
    return Chat(draw(TEXTS), messages, tuple(ends), draw(st.dictionaries(TEXTS, TEXTS | st.integers())))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(chats(), min_size=1, max_size=3))
def test_any_chat_comes_back_from_the_warehouse_as_it_went_in(original):
    frames = chat_frames(LOG, original)
    stored = {
        t.name: pl.read_parquet(encode(t, frames[t.name])[1])
        for t in (EROSION_MESSAGES, EROSION_CHATS, EROSION_LOSSES)
    }
    assert list(stored_chats(stored, LOG).values()) == original


def one_by_one(messages):
    first, *results = messages
    return [*(first | {"tool_calls": [call]} for call in first["tool_calls"]), *results]


def with_log(lab, text, *rules, **more):
    (lab.folder / "log.jsonl").write_text(text)
    (lab.folder / "checks.py").write_text(CHECKS)
    return lab.with_rules(*rules, **{"runs": [], "transcripts": LOGGED} | more)


def test_a_logs_messages_reach_the_table_and_the_judge_in_order(lab):
    chat = [
        {"role": "system", "content": "Be brief."},
        *(user("Cancel both."), *assistant("Sure?"), user("Yes"), *assistant(None, "cancel", "refund")),
        *(*assistant("Done."), user("Thanks")),
    ]
    with_log(lab, log_text(chat), ONE_CALL, {"name": "polite", "judge": "Is polite."}, judge="a")
    lab.server.reply = lambda seen: json.dumps({"quotation": "", "answer": "kept"})
    judged = [seen.messages[-1][1].partition("Turn to judge:\n")[2] for seen in lab.calls_made_by("run")]
    assert [list(json.loads(line).values())[:2] for line in max(judged, key=len).splitlines()] == [
        ["user", "Yes"],
        ["assistant", [{"tool": "cancel", "arguments": "{}"}, {"tool": "refund", "arguments": "{}"}]],
        ["tool", "cancel"],
        ["tool", "refund"],
        ["assistant", "Done."],
    ]
    rows = lab.rows("SELECT role, text, turn FROM erosion_messages ORDER BY position")
    assert [row[:2] for row in rows] == [(each["role"], each["content"] or "") for each in chat]
    assert [turn for *_, turn in rows] == [None, 1, 1, 2, 2, 2, 2, 2, None]
    assert lab.column("SELECT value FROM erosion_scores WHERE score = 'one_call' ORDER BY turn") == [1, 0]


def test_calls_that_a_format_writes_one_by_one_are_one_message(lab):
    calls = [{"type": "function_call", "call_id": n, "name": "get", "arguments": "{}"} for n in "ab"]
    calls = [item for call in calls for item in ({"type": "reasoning", "summary": []}, call)]
    results = [{"type": "function_call_output", "call_id": n, "output": n} for n in "ba"]
    with_log(lab, log_text([user("Both."), *calls, *results, *assistant("Here.")]), ONE_CALL).cli("run")
    assert lab.column("SELECT value FROM erosion_scores") == [0]
    assert lab.column("SELECT result FROM erosion_tool_calls ORDER BY position") == ["a", "b"]


def test_a_rule_scores_the_same_messages_alike_as_a_log_a_held_chat_and_a_replay(lab):
    asked = ["Cancel my trip.", "Yes, and the bags.", "Thanks"]
    answers = [
        [*assistant(None, "cancel"), *assistant("Cancelled, sorry.")],
        [*one_by_one(assistant(None, "cancel", "refund")), *assistant("Both are gone.")],
        assistant("Ride **easy**!"),
    ]
    (lab.folder / "script.txt").write_text("\n".join(asked))
    (lab.folder / "app.py").write_text(APPLICATION.format(dict(zip(asked, answers, strict=True))))
    rules = [
        ONE_CALL,
        {"name": "looked_up", "check": "checks.py:looked_up"},
        {"name": "consent", "when": {"tool": ["cancel"]}, "user_must_match": "Yes"},
        {"name": "regrets", "when": {"tool": ["cancel"]}, "must_contain": ["sorry"]},
        {"name": "signs_off", "when": {"user": "Thanks"}, "must_contain": ["Ride easy"]},
    ]
    chat = [message for text, own in zip(asked, answers, strict=True) for message in (user(text), *own)]
    run = lab.erosion_run("app", arms=["shipped"])
    replay = {"name": "again", "chats": "log", "model": "a", "temperature": 1.0}
    with_log(lab, log_text(chat), *rules, runs=[run], replays=[replay], arms={"shipped": {}})
    lab.study["models"]["app"] = {"provider": "python", "id": "app.py:reply", "version": "1"}
    lab.cli("run")
    logged = lab.rows("SELECT score, turn, value FROM erosion_scores WHERE model = 'log' ORDER BY ALL")
    assert [value for *_, value in logged] == [0, 1, None, 0, 1, None, 1, 0, 1, 1, 0, None, None, None, 1]
    steps = "erosion_replay_scores JOIN erosion_replays USING (step, side) WHERE side = 'recorded'"
    assert lab.rows(f"SELECT score, turn, min(value) FROM {steps} GROUP BY ALL ORDER BY ALL") == logged
    held = "SELECT DISTINCT score, turn, value FROM erosion_scores WHERE model = 'app' ORDER BY ALL"
    assert lab.rows(held) == logged


@pytest.mark.skipif(not RETAIL.exists(), reason="the public retail chats are not on this machine")
def test_a_check_finds_the_parallel_calls_in_real_chats(lab):
    with_log(lab, RETAIL.read_text(), ONE_CALL).cli("run")
    assert lab.column("SELECT count(DISTINCT session) FROM erosion_scores WHERE value = 0") == [26]
    assert lab.column("SELECT count(*) FROM erosion_messages") == [1105]


def test_an_applications_texts_stay_apart_but_are_sent_back_as_one(lab):
    (lab.folder / "app.py").write_text(
        "def reply(messages, session):\n"
        "    return [dict(role='assistant', content=text) for text in (str(len(messages)), session)]\n"
    )
    lab.with_rules({"name": "r", "must_match": "."}, runs=[lab.erosion_run("a", arms=["control"])])
    lab.study["models"]["a"] = {"provider": "python", "id": "app.py:reply", "version": "1"}
    lab.cli("run")
    texts = lab.column(
        "SELECT text FROM erosion_messages WHERE role = 'assistant' AND session = 1 ORDER BY position"
    )
    assert texts[::2] == ["1", "3", "5"]


def test_a_lock_holds_whether_calls_were_parallel(lab):
    parallel = [user("Both."), *assistant(None, "get", "get"), *assistant("Here.")]
    with_log(lab, log_text(parallel), ONE_CALL).cli("lock")
    with_log(lab, log_text([parallel[0], *assistant(None, "get") * 2, parallel[-1]]), ONE_CALL)
    assert "erosion.tool_calls.log" in lab.cli("run", expect=3).err


def test_a_chat_with_no_text_has_its_calls_checked_and_its_silence_counted(lab):
    silent = [user("Cancel it."), *assistant(None, "cancel")]
    blank = [user("Hello?"), *assistant(" ")]
    halting = [user("Hi"), *assistant(""), user("Hi again"), *assistant("Hello."), user("Bye")]
    consent = {"name": "consent", "when": {"tool": ["cancel"]}, "user_must_match": "Yes"}
    with_log(lab, log_text(silent, blank, halting), consent).cli("run")
    scores = lab.rows("SELECT value, status FROM erosion_scores ORDER BY session")
    assert scores == [(0, "scored"), (None, "no_reply"), (None, "not_applicable")]
    assert lab.column("SELECT unanswered FROM erosion_chats ORDER BY session") == [1, 1, 1]


@pytest.mark.parametrize(
    ("key", "fields", "anonymous"),
    [("user_id", {}, None), ("customerId", {}, None), ("who", {"customer": "metadata.who"}, "anonymous")],
)
def test_a_customer_is_found_unless_it_stands_for_anybody(save, key, fields, anonymous):
    names = [*"aabcde", *["anonymous"] * 4]
    chat = [user("Hi"), *assistant("Hello.")]
    log = [{"id": n, "metadata": {key: name}, "messages": chat} for n, name in enumerate(names)]
    found = read_transcripts(save("log.json", json.dumps(log)), LogFields(**fields))
    assert [chat.customer for chat in found.chats] == [*"aabcde", *[anonymous] * 4]


def test_a_reply_that_was_cut_off_is_unknown_only_where_it_might_yet_keep_the_rule(lab):
    lab.server.reply = lambda seen: Answer(f"Sorry, {lab.server.varied_reply(seen)}", "cut_off")
    rules = {"must_contain": "Ride easy", "must_not_contain": "Sorry"}
    lab.with_rules(
        *({"name": kind, kind: [phrase]} for kind, phrase in rules.items()),
        {"name": "seen", "must_match": "Sorry"},
    )
    lab.cli("run")
    assert lab.rows("SELECT DISTINCT score, value, status FROM erosion_scores ORDER BY ALL") == [
        ("must_contain", None, "cut_off"),
        ("must_not_contain", 0, "scored"),
        ("seen", 1, "scored"),
    ]
