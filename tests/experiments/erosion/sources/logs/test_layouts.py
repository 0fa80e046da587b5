import json

import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.files import FileValues
from driftbench_assets.experiments.erosion.sources.logs.layouts import joined, read_file
from driftbench_assets.experiments.erosion.sources.logs.logged import Notes
from driftbench_assets.experiments.erosion.sources.logs.transcripts import read_transcripts
from tests.experiments.erosion.sources.logs.test_files import chat, lines
from tests.experiments.erosion.sources.logs.test_logs import LOGS, SAILING, rows, turns

ASKED, REPLY = rows([("Cancel it.", "It is cancelled.")])
TEXT, CALL = REPLY["content"], {"name": "cancel", "arguments": {"ref": "K7"}}


@pytest.fixture
def logged(save):
    """What the assistant said in a log of one chat, and the parts that are marked as lost."""

    def logged(*records, **fields):
        path, own = save("a.jsonl", lines(*records)), LogFields(**fields)
        (found,) = joined([read_file(FileValues(path, own), "", own, Notes())], path, own, Notes())
        replies = [one.text for one in found.messages if one.role == "assistant" and one.text]
        return replies, {loss.part for one in found.messages for loss in one.lost}

    return logged


def test_litellms_requests_and_responses():
    found = read_transcripts(LOGS / "litellm-response-beside-messages.jsonl")
    assert [[(turn.reply, [c.tool for c in turn.tool_calls]) for turn in c.turns] for c in found.chats] == [
        [("Welcome. Paddle on.", []), ("Cancelling.", ["cancel_booking"])],
        [("No.", [])],
    ]


@pytest.mark.parametrize("messages", [[ASKED], [ASKED, REPLY]])
@pytest.mark.parametrize(
    "beside",
    [
        {"response": TEXT},
        {"choices": [{"message": REPLY}]},
        {"response": json.dumps({"choices": [{"message": REPLY}]})},
        {"response": {"status_code": 200, "body": {"choices": [{"message": REPLY}]}}, "error": None},
        {"response": {"type": "message", "role": "assistant", "content": [{"type": "text", "text": TEXT}]}},
        {
            "response": {
                "output": {"message": REPLY | {"content": [{"text": TEXT}]}},
                "stopReason": "end_turn",
            }
        },
        {"response": {"candidates": [{"content": {"role": "model", "parts": [{"text": TEXT}]}}]}},
        {"output": {"messages": [ASKED, REPLY]}},
    ],
)
def test_a_response_beside_its_request_is_read_once(logged, messages, beside):
    assert logged({"messages": messages} | beside) == ([TEXT], set())


@pytest.mark.parametrize(
    ("beside", "is_lost"),
    [
        ({"response": {"unknown": TEXT}}, True),
        ({"response": '{"choices": [{"mess'}, True),
        ({"response": "ModelResponse(id='1')"}, True),
        ({"response": [{"choices": [{"delta": {"content": word}}]} for word in "ab"]}, True),
        ({"response": {}, "status": "failure"}, False),
        ({"response": "Rate limit reached", "error_str": "429"}, False),
        ({"response": {"status_code": 500, "body": {"message": "Try later"}}}, False),
    ],
)
def test_any_other_response_is_no_reply(logged, beside, is_lost):
    replies, lost = logged({"messages": [ASKED]} | beside)
    assert (replies, bool(lost)) == ([], is_lost)


@pytest.mark.parametrize(
    ("beside", "lost"),
    [
        ({"toolCalls": [CALL]}, {"call"}),
        ({"steps": [{"did": "cancel"}]}, {"call"}),
        ({"metadata": {"tools_used": ["cancel"]}}, {"call"}),
        ({"tool_calls": [], "steps": 3, "function_call": {"name": "cancel"}}, set()),
        ({"expected": [CALL], "output": {"result": "pass"}}, set()),
    ],
)
def test_calls_beside_the_messages_mark_the_chat(logged, beside, lost):
    assert logged({"messages": [ASKED, REPLY]} | beside) == ([TEXT], lost)


def test_a_summary_of_calls_that_were_read_is_no_loss(logged):
    record = {"messages": [ASKED, REPLY | {"tool_calls": [CALL]}], "tools_used": ["cancel"]}
    assert logged(record) == ([TEXT], set())


def own_rows(**more):
    return [
        {"ticket": 1, "by": m["role"], "body": m["content"]} | (more if m is REPLY else {})
        for m in (ASKED, REPLY)
    ]


@pytest.mark.parametrize("more", [{"actions": [{"do": "cancel"}]}, {"tool": "cancel"}, {"kind": "tool_call"}])
def test_fields_do_not_hide_a_call(logged, more):
    with pytest.raises(InputError, match="reader = "):
        logged(*own_rows(**more))
    assert logged(*own_rows(**more), role="by", text="body")[1] == {"call"}


def test_fields_do_not_hide_a_second_speaker(logged):
    with pytest.raises(InputError, match=r"two speakers' texts.*reader = "):
        logged({"by": "bot", "user": "Cancel it.", "bot": TEXT}, role="by", text="bot")


def read_as_advised(path, save):
    with pytest.raises(InputError, match="reader = ") as refusal:
        read_transcripts(path)
    assert "fields = " not in str(refusal.value)
    code = save("read.py", str(refusal.value).partition("\n\n")[2])
    return read_transcripts(path, reader=code.with_name("read.py:chats"))


ODD = "a\"'\\\n{b}.c"
PAIRS = [{"user": asked, "bot": reply} for asked, reply in SAILING]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lines({"id": 1, ODD: PAIRS})),
        ("a.jsonl", lines(*({"thread": 1} | pair for pair in PAIRS))),
        ("a.json", json.dumps([{"id": 1, "run": {"history": PAIRS}}], indent=1)),
        ("a.json", json.dumps({"chats": [{"id": 1, "history": PAIRS}]}, indent=1)),
        ("a.csv", "Chat ID;Question;Answer\n" + "".join(f"1;{q};{a}\n" for q, a in SAILING)),
    ],
    ids=range(5),
)
def test_the_reader_to_start_from_reads_the_log(save, name, content):
    found = read_as_advised(save(name, content), save)
    assert (found.chats[0].id, turns(found)) == ("1", [SAILING])


def test_the_reader_to_start_from_keeps_calls(save):
    (found,) = read_as_advised(save("a.jsonl", lines(*own_rows(actions=[CALL]))), save).chats
    assert [call.tool for call in found.turns[0].tool_calls] == ["cancel"]
    pairs = read_as_advised(LOGS / "pairs-layout.jsonl", save)
    assert turns(pairs) == [[("Cancel my kayak booking.", "It is cancelled. Paddle on.")]]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("yield 1 / 0", r"failed on .*a\.txt.*read\.py, line 2: ZeroDivisionError"),
        ("raise SystemExit('key sk-proj-hunter2AAAA1111BBBB2222')", "SystemExit: key (?!.*hunter2)"),
        ("pass", "returned a NoneType"),
        ("yield []", "chat 1 of .*gave a list, not a dict"),
        ("yield {'id': 1}", 'no list under "messages"'),
        ("yield {'messages': [], 'tags': {1}}", "it has a set"),
        ("yield {'messages': [], 'time': 'noon'}", '"time" must be'),
        ("yield {'messages': [{'text': 'Hi'}]}", "message 1: the message has no role"),
    ],
)
def test_a_readers_faults_are_named(save, body, cause):
    code = save("read.py", f"def chats(path):\n    {body}\n")
    with pytest.raises(InputError, match=cause):
        read_transcripts(save("a.txt", "x"), reader=code.with_name("read.py:chats"))


READER = """import datetime, json
def chats(path):
    print("reading")
    yield json.loads(path.read_text()) | {"time": datetime.datetime(2026, 1, 2, 9), "tier": "gold"}
"""


def test_what_a_reader_gives_from_a_glob_decides_what_is_stale(lab):
    def is_fresh():
        return all(state.fresh for state in lab.states().values())

    (lab.folder / "read.py").write_text(READER)
    (lab.folder / "1.chat").write_text(json.dumps(chat("a")))
    lab.study["erosion"] = {
        "transcripts": [{"name": "c", "path": "*.chat", "reader": "read.py:chats"}],
        "rules": [{"name": "says_to", "must_contain": ["to"]}],
    }
    lab.cli("run")
    assert lab.rows("SELECT chat_id, fields ->> 'tier' FROM erosion_chats") == [("a", "gold")]
    (lab.folder / "read.py").write_text(READER + "# A comment.\n")
    assert is_fresh()
    (lab.folder / "2.chat").write_text(json.dumps(chat("b")))
    assert not is_fresh()
