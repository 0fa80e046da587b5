import json
import re
from pathlib import Path

import pytest

from driftbench_assets.experiments.erosion.model import ToolCall
from driftbench_assets.experiments.erosion.sources.logs.transcripts import read_transcripts

AIRLINE = Path(__file__).parents[6] / "shared/data/airline-chats/chats.jsonl"
SEAT = '{"seat": 4}'


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*names, text=None):
    calls = [{"id": name, "function": {"name": name, "arguments": SEAT}} for name in names]
    return said("assistant", text, tool_calls=calls)


def result(name, text="ok"):
    return said("tool", text, tool_call_id=name)


def tools(found):
    return [[[call.tool for call in turn.tool_calls] for turn in chat.turns] for chat in found.chats]


ASK, DONE = said("user", "Book it."), said("assistant", "Done.")
MORE = [said("user", "Thanks."), said("assistant", "Bye.")]


@pytest.mark.parametrize(
    "between",
    [
        [calling("book"), result("book")],
        [
            said("assistant", None, function_call={"name": "book", "arguments": SEAT}),
            said("function", "ok", name="book"),
        ],
        [
            said("assistant", [{"type": "tool_use", "id": "1", "name": "book", "input": {"seat": 4}}]),
            said(
                "user",
                [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "ok"}]}],
            ),
        ],
        [
            {"from": "function_call", "value": json.dumps({"name": "book", "arguments": {"seat": 4}})},
            {"from": "observation", "value": "ok"},
        ],
    ],
    ids=["OpenAI", "function_call", "Anthropic", "ShareGPT"],
)
def test_every_format_gives_the_same_call(read, between):
    found = read([{"messages": [ASK, *between, DONE]}])
    assert found.chats[0].turns[0].tool_calls == (ToolCall(1, "book", SEAT, "ok", False, "Book it.", True),)
    assert found.notes == ["Read 1 chat with 1 turn."]


def test_a_call_belongs_to_its_own_reply_or_the_next_or_the_last(read):
    log = [ASK, calling("a", "b"), result("b", "B"), result("a", "A"), said("user", "Yes.")]
    log += [calling("c", text="Wait."), calling("d", text="<think>Hm</think>"), DONE, MORE[0], calling("e")]
    first, second = read([{"messages": log}]).chats[0].turns
    assert first.tool_calls + second.tool_calls == (
        ToolCall(1, "a", SEAT, "A", False, "Book it.", True),
        ToolCall(2, "b", SEAT, "B", False, "Book it.", True),
        ToolCall(3, "c", SEAT, None, True, "Yes.", False),
        ToolCall(1, "d", SEAT, None, False, "Yes.", True),
        ToolCall(2, "e", SEAT, None, False, "Thanks.", False),
    )


def test_a_chat_of_calls_alone_is_a_turn_unless_a_longer_record_continues_it(read):
    mute = {"messages": [ASK, calling("a", "b")]}
    assert tools(read([{"messages": [ASK, DONE]}, mute])) == [[[]], [["a", "b"]]]
    assert tools(read([mute, {"messages": [*mute["messages"], result("a"), DONE]}])) == [[["a", "b"]]]


def test_chats_that_differ_only_in_their_calls_stay(read):
    logs = [[DONE], [calling("a"), DONE], [calling("b"), DONE], [calling("a", text="Done.")]]
    assert tools(read([{"messages": [ASK, *log]} for log in logs * 2])) == [[[]], [["a"]], [["b"]], [["a"]]]
    logs = [[ASK, calling("a"), DONE], [ASK, calling("b"), DONE, *MORE]]
    assert tools(read([{"messages": log} for log in logs])) == [[["a"]], [["b"], []]]


@pytest.mark.parametrize("key", [{}, {"thread_id": "k"}])
def test_a_chat_saved_after_every_message_is_one_chat_with_all_its_calls(read, key):
    log = [ASK, calling("a", text="Wait."), result("a"), calling("b"), result("b"), DONE, calling("c")]
    for size in range(2, len(log) + 1):
        found = read([{"messages": log[:end]} | key for end in range(2, size + 1)])
        assert [chat.turns for chat in found.chats] == [read([{"messages": log[:size]}]).chats[0].turns]


@pytest.mark.parametrize("key", [{}, {"thread_id": "k"}])
def test_calls_that_later_requests_do_not_repeat_are_kept(read, key):
    logs = [[ASK, calling("a"), DONE], [ASK, DONE, MORE[0], calling("b"), MORE[1]]]
    assert tools(read([{"messages": log} | key for log in logs])) == [[["a"], ["b"]]]


def test_a_chat_keeps_its_other_plain_values(read):
    values = {"Channel": "web", "stars": 4, "tags": ["x"], "metadata": {"paid": True}}
    others = {"system": "Rules", "tools": [{"name": "a"}], "cost": float("nan")}
    assert read([{"messages": [ASK, DONE]} | values | others]).chats[0].fields == values
    rows = [row | {"chat_id": "a", "channel": "web", "ms": ms} for ms, row in enumerate([ASK, DONE, *MORE])]
    assert read(rows).chats[0].fields == {"chat_id": "a", "channel": "web"}


@pytest.mark.skipif(not AIRLINE.exists(), reason="the public airline chats are not on this machine")
def test_real_chats():
    chats = read_transcripts(AIRLINE).chats
    turns = [(chat.id, number, turn) for chat in chats for number, turn in enumerate(chat.turns)]
    calls = [(chat, number, call) for chat, number, turn in turns for call in turn.tool_calls]
    changes = [row for row in calls if row[2].tool.startswith(("book_", "update_", "cancel_"))]
    unasked = [row for row in changes if not re.search(r"(?i)\byes\b", row[2].user_message)]

    def counts(rows):
        return len(rows), len({row[:2] for row in rows}), len({row[0] for row in rows})

    assert (len(chats), len(turns), len(calls)) == (49, 370, 275)
    assert counts(changes)[::2] == (56, 28)
    assert counts(unasked) == (19, 14, 7)
    assert counts([row for row in calls if row[2].with_text]) == (22, 22, 15)
    assert all(call.result is not None for _, _, call in calls)
