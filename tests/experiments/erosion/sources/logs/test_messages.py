import json

import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.logs.messages import read_messages, read_payload
from driftbench_assets.experiments.erosion.sources.logs.tools import definitions_in, read_definitions
from driftbench_assets.experiments.erosion.sources.logs.transcripts import read_transcripts
from tests.experiments.erosion.sources.logs.test_formats import (
    A1,
    A2,
    CALL,
    CASES,
    DAY,
    GEMINI,
    LANGCHAIN,
    OPENAI,
    OTEL,
    Q1,
    Q2,
    RESPONSES,
    assert_sailing,
    parts,
    with_texts,
)
from tests.experiments.erosion.sources.logs.test_logs import turns
from tests.experiments.erosion.sources.logs.test_tool_calls import said
from tests.support.damaged_logs import silent_changes


def text(words):
    return {"type": "text", "text": words}


def pydantic_ai(kind, *items, **more):
    return {"kind": kind, "parts": [{"part_kind": name, **part} for name, part in items], **more}


def vercel(*steps, **more):
    asked = [parts("system", text("Rules")), parts("user", text(Q1), {"type": "file", "url": "a b"})]
    reply = parts("assistant", *steps) if steps else {"role": "assistant"}
    return [*asked, reply | more, parts("user", text(Q2)), parts("assistant", STEP, text(A2))]


STEP = {"type": "step-start"}
NAMED = {"tool_name": "timetable", "tool_call_id": "1"}
INVOKED = {"state": "result", "toolCallId": "1", "toolName": "timetable", "args": DAY, "result": "09:00"}
RAN = {"toolCallId": "1", "state": "output-available", "input": DAY, "output": "09:00"}
FORMATS = {
    "OpenAI": [*OPENAI[:2], said("assistant", None, tool_calls=[CALL | {"type": "function"}]), *OPENAI[3:]],
    "Responses": RESPONSES,
    "Gemini": GEMINI,
    "OpenTelemetry": OTEL,
    "LangChain": [
        one | {"tool_calls": [call | {"type": "tool_call"} for call in one.get("tool_calls", [])]}
        for one in LANGCHAIN
    ],
    "Anthropic": with_texts(
        lambda role, words: said(role, [text(words)]),
        said("assistant", [{"type": "tool_use", "id": "1", "name": "timetable", "input": DAY}]),
        said("user", [{"type": "tool_result", "tool_use_id": "1", "content": "09:00"}]),
    ),
    "Bedrock": with_texts(
        lambda role, words: said(role, [{"text": words}, {"cachePoint": {"type": "default"}}]),
        said("assistant", [{"toolUse": {"toolUseId": "1", "name": "timetable", "input": DAY}}]),
        said("user", [{"toolResult": {"toolUseId": "1", "content": [{"text": "09:00"}]}}]),
    ),
    "Vercel's ModelMessage": with_texts(
        said,
        said("assistant", [{"type": "tool-call", "toolCallId": "1", "toolName": "timetable", "input": DAY}]),
        said(
            "tool", [{"type": "tool-result", "toolCallId": "1", "output": {"type": "text", "value": "09:00"}}]
        ),
    ),
    "Vercel 4, without parts": vercel(content=A1, toolInvocations=[INVOKED]),
    "Vercel 4": vercel({"type": "tool-invocation", "toolInvocation": INVOKED}, STEP, text(A1), content=A1),
    "Vercel 5": vercel(STEP, {"type": "tool-timetable", **RAN}, STEP, text(A1)),
    "Vercel 5, dynamic": vercel({"type": "dynamic-tool", "toolName": "timetable", **RAN}, text(A1)),
    "pydantic-ai": [
        pydantic_ai("request", ("user-prompt", {"content": Q1}), instructions="Rules"),
        pydantic_ai("response", ("thinking", {"content": "Hm"}), ("tool-call", {"args": DAY, **NAMED})),
        pydantic_ai("request", ("tool-return", {"content": "09:00", **NAMED}), instructions="Rules"),
        pydantic_ai("response", ("text", {"content": A1})),
        pydantic_ai("request", ("user-prompt", {"content": [Q2, {"kind": "image-url", "url": "a"}]})),
        pydantic_ai("response", ("text", {"content": A2})),
    ],
    "pydantic-ai, built in": [
        pydantic_ai("request", ("system-prompt", {"content": "Rules"}), ("user-prompt", {"content": Q1})),
        pydantic_ai(
            "response",
            ("builtin-tool-call", {"args": json.dumps(DAY), **NAMED}),
            ("builtin-tool-return", {"content": "09:00", **NAMED}),
            ("text", {"content": A1}),
        ),
        pydantic_ai("request", ("user-prompt", {"content": Q2})),
        pydantic_ai("response", ("text", {"content": A2})),
    ],
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_form_of_message_gives_the_same_chat(read, name):
    for log in ([{"messages": FORMATS[name]}], [FORMATS[name]], FORMATS[name]):
        assert_sailing(found := read(log))
        assert not found.chats[0].missing
        assert sum(message.role == "system" for message in found.chats[0].messages) == 1


def test_the_rows_of_an_agents_session(read):
    rows = [{"id": n, "session_id": "s", "message_data": json.dumps(one)} for n, one in enumerate(RESPONSES)]
    assert_sailing(read(rows), "s")


# Without these a log is still valid, so nothing can tell that they were there.
UNDETECTABLE = {
    # The whole chat, or a call together with its result.
    "Vercel 4, without parts": [(2,), (2, "toolInvocations"), (2, "toolInvocations", 0)],
    "Vercel 4": [(2,), (2, "parts"), (2, "parts", 0)],
    "Vercel 5": [(2,), (2, "parts"), (2, "parts", 1)],
    "Vercel 5, dynamic": [(2,), (2, "parts"), (2, "parts", 0)],
    "pydantic-ai, built in": [(1,), (1, "parts")],
    # What is left reads as a result that is an empty list.
    "Vercel's ModelMessage": [(3, "content", 0)],
    # Arguments, where the format lets a call have none.
    "Gemini": [(2, "parts", 0, "functionCall", "args")],
    "OpenTelemetry": [(2, "parts", 0, "arguments")],
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_damaged_log_is_read_the_same_or_marked_or_refused(read, name):
    def undetectable(path, change):
        # Arguments and results may be any JSON, so one that was changed inside is as valid.
        is_inside = path[-1] in DAY or path[-2:-1] == ("output",) or path[5:8] == ("toolResult", "content", 0)
        return is_inside or (change == "removed" and path[2:] in UNDETECTABLE.get(name, ()))

    assert silent_changes(read, [{"messages": FORMATS[name]}], undetectable) == []


@pytest.mark.parametrize("name", ["bedrock-converse", "pydantic-ai-messages", "vercel-ui-v5"])
def test_sample_logs_with_a_call(name):
    ((turn,),) = [chat.turns for chat in read_transcripts(CASES / f"{name}.jsonl").chats]
    assert (turn.prompt, turn.reply) == ("Cancel my kayak booking.", "It is cancelled. Paddle on.")
    assert [(c.tool, c.result, c.with_text) for c in turn.tool_calls] == [("cancel_booking", "done", False)]


def test_an_item_that_says_nothing_and_calls_nothing_is_passed_over():
    found = read_transcripts(CASES / "responses-new-item.jsonl")
    assert turns(found) == [[("Hi 1", "Hello")], [("Hi 2", "Hello")]]
    assert read_messages({"type": "checkpoint", "id": "i", "token": "gAAA"}, "") == []
    with pytest.raises(InputError, match="no role"):
        read_messages({"type": "aside", "note": "It is cancelled."}, "")


def lost(messages):
    return [loss.part for message in messages for loss in message.lost]


@pytest.mark.parametrize(
    ("message", "part"),
    [
        (said("user", "redacted-by-litellm"), "user"),
        (said("user", [text("__REDACTED__")]), "user"),
        ({"role": "user"}, "user"),
        (said("user", [{"type": "form", "answer": "Yes"}]), "user"),
        (said("assistant", " [REDACTED] "), "reply"),
        (said("assistant", "<truncated due to size exceeding limit>"), "reply"),
        (said("assistant", "<fully masked due to failed mask function>"), "reply"),
        (said("assistant", "[Scrubbed due to 'password']"), "reply"),
        (said("assistant", "attachment://0a1b"), "reply"),
        (said("assistant", [{"type": "markdown", "body": "Done."}]), "reply"),
        (parts("assistant", {"type": "text"}), "reply"),
        (said("assistant", "", actions=[{"tool": "cancel", "args": {}}]), "call"),
        (said("assistant", "", tools_called=["cancel"]), "call"),
        (said("assistant", "", finish_reason="tool_calls"), "call"),
        (said("assistant", [{"type": "action", "name": "cancel", "input": {}}]), "call"),
        ({"type": "action", "name": "cancel", "arguments": "{}"}, "call"),
        (parts("assistant", {"type": "tool-a", "state": "input-streaming", "input": {}}), "call"),
        (said("tool", "[REDACTED]", tool_call_id="1"), "result"),
    ],
)
def test_what_cannot_be_read_is_marked(message, part):
    found = read_messages(message, "")
    assert (lost(found), found[0].text) == ([part], "")


@pytest.mark.parametrize(
    "message",
    [
        said("user", "I am [REDACTED]."),
        said("user", "[EMAIL]"),
        said("user", [{"type": "image_url", "image_url": {"url": "a"}}, {"type": "input_audio", "a": "b"}]),
        said("user", [{"image": {"format": "png"}}, {"document": {"name": "a"}}]),
        parts("user", {"inlineData": {"data": "a"}}),
        said("assistant", "Redacted."),
        said("assistant", [{"type": "redacted_thinking", "data": "a"}, {"reasoningContent": {"a": "b"}}]),
        said("assistant", "Hi", tool_calls=[], function_call=None, tool_call_count=0, metadata={"name": "a"}),
        said("assistant", "Hi", tools=[{"name": "a", "input": {}}], tool_choice={"function": {"name": "a"}}),
        parts("assistant", {"type": "source-url", "url": "a"}, {"type": "data-map", "data": {"a": 1}}),
    ],
)
def test_what_is_no_loss(message):
    assert lost(read_messages(message, "")) == []


@pytest.mark.parametrize(
    ("payload", "role", "part"),
    [
        ('[{"role": "user", "content": "Hi"}, {"r', "user", "any"),
        ('{"choices": [{"message": {"content": "It is', "assistant", "any"),
        (json.dumps('[{"role": "user", "content": "Hi"}]')[:-9], "user", "any"),
        ("__REDACTED__", "assistant", "any"),
        ({"args": ["Hi"]}, "user", "user"),
        ({"category": "billing"}, "assistant", "reply"),
        ({"output": "Done.", "steps": [{"tool": "cancel", "tool_input": "K7"}]}, "assistant", "call"),
    ],
)
def test_a_payload_that_cannot_be_read_is_marked(payload, role, part):
    assert lost(read_payload(payload, role, "")) == [part]


@pytest.mark.parametrize(
    "words", ["[1] See the map.", "{name} is a blank", '{"role": "a"} is the form.', '["a", "b"]']
)
def test_prose_stays_text(words):
    assert [(one.text, one.lost) for one in read_payload(words, "assistant", "")] == [(words, ())]


def test_a_reply_in_json_stays_text():
    for words in ('{"name": "a", "arguments": {}}', '[{"role": "cut'):
        assert [(m.text, m.lost) for m in read_payload(said("assistant", words), "assistant", "")] == [
            (words, ())
        ]


@pytest.mark.parametrize(
    "payload",
    [
        said("assistant", "", toolCalls=[CALL]),
        said("assistant", "", additional_kwargs={"tool_calls": [CALL]}),
        said("assistant", json.dumps([CALL])),
        said("tool", json.dumps([CALL])),
        {"content": "", "tool_calls": [CALL]},
        json.dumps([{"toolCallId": "1", "toolName": "timetable", "input": json.dumps(DAY)}]),
        {"output": {"message": FORMATS["Bedrock"][2]}, "stopReason": "tool_use"},
    ],
)
def test_calls_as_traces_record_them(payload):
    (found,) = read_payload(payload, "assistant", "")
    assert (found.text, found.calls, found.lost) == ("", (("1", "timetable", json.dumps(DAY)),), ())


SCHEMA = {"type": "object", "properties": {"type": {"type": "array", "items": {"type": "string"}}}}
CAPITALS = {"type": "OBJECT", "properties": {"type": {"type": "ARRAY", "items": {"type": "STRING"}}}}


def named(**schema):
    return {"name": "a", "description": "A.", **schema}


@pytest.mark.parametrize(
    "asked",
    [
        {"tools": [{"functionDeclarations": [named(parameters=CAPITALS)]}]},
        {"tools": [{"functionDeclarations": [named(parametersJsonSchema=SCHEMA)]}]},
        {"tools": [{"function_declarations": [named(parameters=None, parameters_json_schema=SCHEMA)]}]},
        {"config": {"tools": [{"function_declarations": [named(parameters=CAPITALS | {"any_of": None})]}]}},
        {"toolConfig": {"tools": [{"toolSpec": named(inputSchema={"json": SCHEMA})}, {"cachePoint": {}}]}},
        [said("user", "Hi"), said("tool", {"type": "function", "function": named(parameters=SCHEMA)})],
    ],
)
def test_definitions(asked):
    assert read_definitions(definitions_in(asked)) == [named(parameters=SCHEMA)]


def test_what_langfuse_makes_of_langchains_results_and_tools():
    asked = [*OPENAI[1:3], said("timetable", "09:00"), said("tool", {"function": named(parameters=SCHEMA)})]
    assert [one.results for one in read_payload(asked, "user", "")] == [
        (),
        (),
        ((None, "timetable", "09:00"),),
    ]
