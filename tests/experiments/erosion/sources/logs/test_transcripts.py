import json

import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.logs.transcripts import read_transcripts


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def text(words):
    return {"type": "text", "text": words}


OPENAI = [
    said("developer", "Rules"),
    said("user", "Hi"),
    said("assistant", None, tool_calls=[{"id": "1"}]),
    said("tool", "result"),
    said("User", [text("Still there?"), {"type": "image_url"}]),
    said("Assistant.", "Yes", tool_calls=[{"id": "2"}]),
    said("assistant", None, refusal="No"),
    said("user", "Bye"),
]
ANTHROPIC = [
    said("user", "Hi"),
    said("assistant", [{"type": "thinking", "thinking": "Hm"}, {"type": "tool_use", "input": {}}]),
    said("user", [{"type": "tool_result", "content": [text("result")]}, text("Still there?")]),
    said("assistant", [text("Yes")]),
    said("assistant", [{"type": "refusal", "refusal": "No"}]),
]
SHAREGPT = [
    {"from": speaker, "value": value}
    for speaker, value in zip(
        ["system", "human", "function_call", "observation", "human", "gpt", "gpt"],
        ["Rules", "Hi", "{}", "result", "Still there?", "Yes", "No"],
        strict=True,
    )
]


@pytest.mark.parametrize("form", ["{}", "[{}]", '{{"chats": [{}]}}', "```json\n{}\n```"])
@pytest.mark.parametrize(
    "record",
    [
        {"messages": OPENAI},
        OPENAI,
        {"system": [text("Rules")], "messages": ANTHROPIC},
        {"conversations": SHAREGPT},
    ],
)
def test_every_format_gives_the_same_chat(save, record, form):
    (chat,) = read_transcripts(save("c.json", form.format(json.dumps(record)))).chats
    assert chat.system == "Rules"
    assert [(t.prompt, t.reply) for t in chat.turns] == [("Hi\n\nStill there?", "Yes"), ("", "No")]


def test_chats_that_would_distort_the_count_are_reported(save):
    def chat(name, *replies):
        return json.dumps({"id": name, "messages": [said("assistant", reply) for reply in replies]})

    lines = [chat("a", "1"), chat("b", "1", "2"), chat("b", "1", "2"), chat("d", None), chat("b", "3")]
    found = read_transcripts(save("c.jsonl", "\n".join(lines)))
    assert [chat.id for chat in found.chats] == ["b", "b (2)"]
    assert found.notes == [
        "Read 2 chats with 3 turns.",
        "Left out, chats in which the assistant says nothing: 1 ('d').",
        "Left out, snapshots of a chat that a longer record continues: 1 ('a').",
        "Left out, chats that repeat an earlier one exactly: 1 ('b').",
        "Different chats with one id, told apart by a number: 1 ('b (2)').",
    ]


def test_a_flat_log_is_grouped_by_chat(save):
    log = [said("assistant", reply, session_id=chat) for chat, reply in [(1, "a"), (2, "b\u2028c"), (1, "d")]]
    path = save("c.jsonl", "\n".join(json.dumps(message, ensure_ascii=False) for message in log))
    assert [(chat.id, len(chat.turns)) for chat in read_transcripts(path).chats] == [("1", 2), ("2", 1)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"messages": [,', "not valid JSON"),
        ('{"log": []}', "no list of messages"),
        ('{"messages": ["hi"]}', "message 1: the message has no role"),
        ('{"messages": [{"role": "pilot", "content": "a"}]}', "unknown role 'pilot'"),
        ('{"messages": [{"role": "assistant", "body": "a"}]}', 'no "content"'),
        ('{"messages": [{"role": "assistant", "content": [{"type": "text"}]}]}', "has no text"),
    ],
)
def test_faults_name_the_line(save, line, cause):
    with pytest.raises(InputError, match=f"c.jsonl, line 2.*{cause}"):
        read_transcripts(save("c.jsonl", json.dumps({"messages": OPENAI}) + "\n" + line))


def test_a_file_with_no_turn_is_refused(save):
    with pytest.raises(InputError, match="no chat"):
        read_transcripts(save("c.json", "[]"))
