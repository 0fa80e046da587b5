import json
from pathlib import Path

import openpyxl
import pytest
from backports.zstd import zipfile

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import LogFields
from driftbench_assets.experiments.erosion.sources.logs.transcripts import read_transcripts
from tests.experiments.erosion.sources.logs.test_logs import SAILING, turns
from tests.experiments.erosion.sources.logs.test_tool_calls import said

CASES = Path(__file__).parent / "cases"
(Q1, A1), (Q2, A2) = SAILING
DAY = {"day": "Fri"}
CALL = {"id": "1", "function": {"name": "timetable", "arguments": json.dumps(DAY)}}
OPENAI = [
    said("system", "Rules"),
    said("user", Q1),
    said("assistant", None, tool_calls=[CALL]),
    said("tool", "09:00", tool_call_id="1"),
    said("assistant", A1),
    said("user", Q2),
    said("assistant", A2),
]


def with_texts(form, call, result):
    """The chat of OPENAI, in another format."""
    texts = [form(message["role"], message["content"]) for message in OPENAI]
    return [*texts[:2], call, result, *texts[4:]]


def parts(role, *items):
    return {"role": role, "parts": list(items)}


RESPONSES = with_texts(
    lambda role, text: said(role, [{"type": "output_text", "text": text}], type="message"),
    {"type": "function_call", "id": "fc", "call_id": "1", **CALL["function"]},
    {"type": "function_call_output", "call_id": "1", "output": "09:00"},
)
GEMINI = with_texts(
    lambda role, text: parts(
        role.replace("assistant", "model"), {"text": "Hm", "thought": True}, {"text": text}
    ),
    parts("model", {"functionCall": {"name": "timetable", "args": DAY}}),
    parts("user", {"function_response": {"name": "timetable", "response": "09:00"}}),
)
OTEL = with_texts(
    lambda role, text: parts(role, {"type": "reasoning", "content": "Hm"}, {"type": "text", "content": text}),
    parts("assistant", {"type": "tool_call", "id": "1", "name": "timetable", "arguments": DAY}),
    parts("tool", {"type": "tool_call_response", "id": "1", "response": "09:00"}),
)
LANGCHAIN = with_texts(
    lambda role, text: {"type": {"user": "human", "assistant": "ai"}.get(role, role), "content": text},
    {"type": "ai", "content": "", "tool_calls": [{"id": "1", "name": "timetable", "args": DAY}]},
    {"type": "tool", "content": "09:00", "tool_call_id": "1"},
)


def assert_sailing(found, name=None):
    assert turns(found) == [SAILING]
    (chat,) = found.chats
    calls = [[(c.tool, json.loads(c.arguments), c.result) for c in turn.tool_calls] for turn in chat.turns]
    assert (chat.system, calls) == ("Rules", [[("timetable", DAY, "09:00")], []])
    assert name in (None, chat.id)


@pytest.mark.parametrize(
    "name",
    [
        "rows.csv",
        "other-key.json",
        "gemini.jsonl",
        "otel-messages.json",
        "langchain.json",
        "inspect.json",
        "traces.json",
    ],
)
def test_sample_logs(name):
    assert turns(read_transcripts(CASES / name)) == [SAILING]


@pytest.mark.parametrize(
    "record",
    [
        RESPONSES,
        {"object": "list", "data": RESPONSES},
        {"instructions": "Rules", "input": RESPONSES[1:-1], "output": [{"type": "reasoning"}, RESPONSES[-1]]},
        {"systemInstruction": {"parts": [{"text": "Rules"}]}, "contents": GEMINI[1:]},
        {"contents": GEMINI[:-1], "candidates": [{"content": GEMINI[-1]}]},
        OTEL,
        {"messages": LANGCHAIN},
        [{"type": one["type"], "data": one} for one in LANGCHAIN],
        [{"type": "constructor", "id": [f"{one['type']}Message"], "kwargs": one} for one in LANGCHAIN],
        {"request": {"messages": OPENAI[:-1]}, "response": {"choices": [{"message": OPENAI[-1]}]}},
    ],
)
def test_every_format_gives_the_same_chat(read, record):
    assert_sailing(read([record]))


@pytest.mark.parametrize("suffix", [".json", ".eval"])
def test_inspect_logs(tmp_path, suffix):
    messages = [*OPENAI[:-1], said("assistant", "attachment://x")]
    messages[2] = said("assistant", "", tool_calls=[{"id": "1", "function": "timetable", "arguments": DAY}])
    sample = {"id": 7, "epoch": 2, "messages": messages, "attachments": {"x": A2}, "metadata": {"a": 1}}
    path = tmp_path / f"log{suffix}"
    path.write_text(json.dumps({"version": 2, "eval": {}, "samples": [sample]}, indent=1))
    if suffix == ".eval":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
            archive.writestr("samples/7_epoch_2.json", json.dumps(sample))
    found = read_transcripts(path)
    assert_sailing(found, "7, epoch 2")
    assert found.chats[0].fields["metadata"] == {"a": 1}


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
def test_tables_with_a_message_a_row(tmp_path, suffix):
    rows = [["Ticket", "Who", "Said", "At", "tool_calls"]] + [
        ["007", m["role"], m["content"] or "", f"2026-01-01T09:0{n}", json.dumps(m.get("tool_calls", []))]
        for n, m in reversed(list(enumerate(OPENAI)))
    ]
    path, delimiter = tmp_path / f"log{suffix}", "\t" if suffix == ".tsv" else ";"
    path.write_text("\n".join(delimiter.join('"' + c.replace('"', '""') + '"' for c in row) for row in rows))
    if suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    assert_sailing(
        read_transcripts(path, LogFields(chat="Ticket", role="Who", text="Said", time="At")), "007"
    )
    with pytest.raises(InputError, match=r"line 2.*keys found are 'ticket', 'who'.*role = \"who\""):
        read_transcripts(path)


def test_the_proposed_line_reads_the_log(read):
    lines = [{"by": {"kind": m["role"]}, "body": m["content"]} for m in OPENAI[1:2] + OPENAI[4:]]
    log = [{"task_id": 3, "run": {"steps": lines}}]
    with pytest.raises(InputError) as refusal:
        read(log)
    line = 'fields = { messages = "run.steps", chat = "task_id", role = "by.kind", text = "body" }'
    assert str(refusal.value).endswith(line)
    found = read(log, messages="run.steps", chat="task_id", role="by.kind", text="body")
    assert (found.chats[0].id, turns(found)) == ("3", [SAILING])
    with pytest.raises(InputError, match=r"messages = 'steps', but the keys here are 'task_id', 'run.steps'"):
        read(log, messages="steps")
