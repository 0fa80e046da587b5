import json
from pathlib import Path

import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.logs.transcripts import read_transcripts
from tests.experiments.erosion.sources.logs.test_formats import (
    A1,
    A2,
    CALL,
    OPENAI,
    OTEL,
    Q1,
    Q2,
    assert_sailing,
)
from tests.experiments.erosion.sources.logs.test_logs import SAILING, turns
from tests.experiments.erosion.sources.logs.test_tool_calls import said
from tests.support.damaged_logs import silent_changes


def requests(messages):
    """Each answer with the history before it."""
    return [(messages[:n], messages[n]) for n in (2, 4, 6)]


def span(number, attributes, trace=None):
    listed = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items() if value]
    start = str((1_700_000_000 + number) * 10**9)
    return {"traceId": trace or f"t{number // 2}", "startTimeUnixNano": start, "attributes": listed}


def otlp(spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def current(number):
    asked, answer = requests(OTEL)[number]
    return {"gen_ai.input.messages": json.dumps(asked), "gen_ai.output.messages": json.dumps([answer])}


def older(number):
    asked, answer = requests(OPENAI)[number]
    attributes = {}
    for key, message in [*((f"prompt.{n}", m) for n, m in enumerate(asked)), ("completion.0", answer)]:
        calls = {f"tool_calls.0.{k}": v for k, v in CALL["function"].items() if "tool_calls" in message}
        attributes |= {f"gen_ai.{key}.{k}": v for k, v in (message | calls).items() if k != "tool_calls"}
    return attributes


@pytest.mark.parametrize("key", [{}, {"gen_ai.conversation.id": "k"}])
@pytest.mark.parametrize("forms", [[current], [older], [current, older]])
def test_spans_are_one_chat(read, forms, key):
    spans = [span(number, form(number) | key) for number in (2, 0, 1) for form in forms]
    assert_sailing(read([otlp(spans)]), "k" if key else "t0")
    assert_sailing(read([otlp([one]) for one in spans]))


def test_spans_without_content_are_refused(read):
    with pytest.raises(InputError, match="capture of message content"):
        read([otlp([span(0, {"gen_ai.operation.name": "chat"})])])


def trace(number, asked, answer, **more):
    return {
        "id": f"t{number}",
        "timestamp": f"2026-01-01T09:0{number}",
        "input": asked,
        "output": answer,
    } | more


def test_traces_give_the_calls_of_their_generations_and_not_their_side_calls(read):
    made = [trace(n, json.dumps(a), b, type="GENERATION") for n, (a, b) in enumerate(requests(OPENAI))]
    title = trace(3, "Name this chat.", "Sailing", type="GENERATION")
    log = [
        trace(2, Q2, json.dumps(A2), sessionId="s", observations=[title, made[2]]),
        trace(0, Q1, A1, sessionId="s", observations=made[1::-1]),
    ]
    found = read([{"data": log, "meta": {"page": 1}}])
    assert_sailing(found, "s")
    assert "beside the chat" in found.notes[1]
    assert_sailing(read([one | {"traceId": "t"} for one in made]), "t")


def exchanges(*chats):
    """A trace for each list of texts, of which the last is the reply."""
    roles = ["user", "assistant"] * 5
    return [trace(n, list(map(said, roles, texts[:-1])), texts[-1]) for n, texts in enumerate(chats)]


@pytest.mark.parametrize(
    "log",
    [
        exchanges("ab", "cd", "ef"),
        exchanges("ab", "abcd", "abcdef"),
        exchanges("ab", "abcd", "cdef"),
        exchanges("ab", "abcdef"),
        exchanges("ab", "abcX", "abcd", "abcdef"),
        exchanges("aX", "ab", "abcd", "abcdef"),
        exchanges("aB", "abcD", "abcdef"),
    ],
    ids=["no history", "history", "window", "lost trace", "made again", "first made again", "edited replies"],
)
def test_a_session_is_one_chat_however_its_history_is_sent(read, log):
    found = read([one | {"sessionId": "s"} for one in reversed(log)])
    assert turns(found) == [[("a", "b"), ("c", "d"), ("e", "f")]]


def test_chats_without_a_session_are_told_apart_by_their_history(read):
    found = read(exchanges("ab", "ab", "xb", "abcd", "xbcd", "abef"))
    assert sorted("".join(map("".join, chat)) for chat in turns(found)) == ["abcd", "abef", "xbcd"]


def test_responses_are_joined_by_the_one_that_they_name(read):
    log = [trace(0, Q1, A1), trace(1, Q2, A2, previous_response_id="t0")]
    assert turns(read(log)) == [SAILING]


def test_calls_that_no_later_request_repeats_are_kept(read):
    answer = current(1) | {"gen_ai.input.messages": json.dumps(OTEL[:2])}
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "timetable"}
    for first in (current(0), tool):
        (chat,) = read([otlp([span(0, first), span(1, answer)])]).chats
        assert [(t.prompt, t.reply, [c.tool for c in t.tool_calls]) for t in chat.turns] == [
            (Q1, A1, ["timetable"])
        ]


HERE = Path(__file__).parent
KAYAK = [("Cancel my kayak booking.", "It is cancelled. Paddle on.")]


def calls(chat):
    return [(call.tool, call.result) for turn in chat.turns for call in turn.tool_calls]


def causes(found):
    return [loss.cause for chat in found.chats for loss in chat.missing]


@pytest.mark.parametrize(
    ("name", "expected", "made"),
    [
        ("langfuse-additional-kwargs.jsonl", KAYAK, [("cancel_booking", "done")]),
        ("langfuse-call-as-json-text.jsonl", KAYAK, [("cancel_booking", "done")]),
        ("langfuse-user-unread.jsonl", KAYAK, []),
        ("langfuse-prompt-as-one-text.jsonl", KAYAK, []),
        ("langfuse-observations.json", [(f"Question {n}", f"Answer {n}. Bye") for n in (1, 2)], []),
        ("otel-side-call.json", [("Q1", "A1")], []),
        ("openinference-span.jsonl", KAYAK, []),
        ("langsmith-run.jsonl", KAYAK, []),
    ],
)
def test_sample_traces(name, expected, made):
    found = read_transcripts(HERE / "cases" / name)
    assert (turns(found), calls(found.chats[0]), causes(found)) == ([expected], made, [])


def test_a_cut_value_is_no_reply():
    found = read_transcripts(HERE / "cases" / "otel-value-cut.jsonl")
    assert [turn.reply for turn in found.chats[0].seen_turns] == [f"Answer {n}. Paddle on." for n in (1, 2)]
    assert causes(found) == ["JSON that was cut"]


def test_a_log_needs_its_last_page(read):
    with pytest.raises(InputError, match=r"`meta.cursor` says that pages are missing"):
        read_transcripts(HERE / "cases" / "langfuse-first-page.json")
    whole = json.loads((HERE / "cases" / "langfuse-observations.json").read_text())
    pages = [{"data": whole["data"][:2], "meta": {"cursor": "x"}}, {"data": whole["data"][2:], "meta": {}}]
    assert turns(read(pages)) == turns(read(pages[::-1])) == turns(read([whole]))


def test_a_log_needs_every_numbered_page(read):
    first, second = trace(0, Q1, A1, sessionId="s"), trace(1, Q2, A2, sessionId="s")
    pages = [
        {"data": data, "meta": {"page": n, "totalPages": 3}}
        for n, data in enumerate([[second], [second], [first]], 1)
    ]
    assert turns(read(pages)) == [SAILING]
    with pytest.raises(InputError, match="3 pages, and page 2 is missing"):
        read(pages[::2])


EXPORTS = sorted(path.name for path in (HERE / "exports").glob("*.jsonl"))


def exported(name):
    return [json.loads(line) for line in (HERE / "exports" / name).read_text().splitlines()]


@pytest.mark.parametrize("name", EXPORTS)
def test_real_exports_read_as_what_the_model_saw(name):
    (seen,) = exported(f"{name.partition('.')[0]}.seen.json")
    # These two frameworks keep the instructions out of their lists of messages.
    has_system = name not in ("langgraph.messages.jsonl", "openai_agents.messages.jsonl")
    (chat,) = read_transcripts(HERE / "exports" / name).chats
    assert not chat.missing
    assert [
        (m.role, m.content, m.tool_call_id, [(c.id, c.name, json.loads(c.arguments)) for c in m.tool_calls])
        for m in chat.messages
    ] == [
        (
            m["role"],
            m.get("content") or "",
            m.get("tool_call_id"),
            [
                (c["id"], c["function"]["name"], json.loads(c["function"]["arguments"]))
                for c in m.get("tool_calls", [])
            ],
        )
        for m in seen["messages"][not has_system :]
    ]


def flat(value, path):
    if not isinstance(value, dict | list):
        return {} if value is None else {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in flat(item, f"{path}.{name}").items()}


def in_openinference(message):
    made = [{"tool_call": call} for call in message.get("tool_calls", [])]
    return {"message": message | {"tool_calls": made}}


def logs_of(steps):
    """A log in each format, of steps that are (trace, kind, input, output)."""
    logs = {name: [] for name in ("langfuse", "langsmith", "agents", "otel", "openinference", "phoenix")}
    for n, (name, kind, asked, answer) in enumerate(steps):
        own, time = name if kind == "root" else f"s{n}", f"2026-01-01T09:00:{n:02}Z"
        parent, column = None if kind == "root" else name, ("root", "model", "tool").index(kind)
        logs["langfuse"].append(
            {"id": own, "traceId": name, "parentObservationId": parent, "sessionId": "s", "startTime": time}
            | {
                "type": ("SPAN", "GENERATION", "TOOL")[column],
                "name": "timetable" if kind == "tool" else kind,
            }
            | {"input": asked, "output": answer}
        )
        logs["langsmith"].append(
            {
                "id": own,
                "trace_id": name,
                "parent_run_id": parent,
                "start_time": time,
                "session_id": "project",
            }
            | {"run_type": ("chain", "llm", "tool")[column], "name": "timetable" if kind == "tool" else kind}
            | {"inputs": asked if kind == "tool" else {"input": asked}, "outputs": {"output": answer}}
            | {"extra": {"metadata": {"thread_id": "s"}}}
        )
        data = {"type": ("agent", "generation", "function")[column], "input": asked, "output": answer}
        logs["agents"] += [{"object": "trace", "id": name, "group_id": "s"}] * (kind == "root")
        logs["agents"].append(
            {"id": own, "trace_id": name, "started_at": time, "span_data": data | {"name": "timetable"}}
        )
        otel = {"gen_ai.input.messages": json.dumps(asked), "gen_ai.output.messages": json.dumps(answer)}
        arize = {"input.value": asked, "output.value": answer}
        if kind == "tool":
            otel = flat({"name": "timetable", "call.arguments": json.dumps(asked)}, "gen_ai.tool")
            otel["gen_ai.tool.call.result"] = answer
            arize |= {"tool.name": "timetable", "input.value": json.dumps(asked)}
        elif kind == "model":
            arize = {"llm.input_messages": [*map(in_openinference, asked)]}
            arize["llm.output_messages"] = [in_openinference(answer)] if answer else None
        otel |= {"gen_ai.operation.name": ("invoke_workflow", "chat", "execute_tool")[column]}
        arize |= {"openinference.span.kind": ("CHAIN", "LLM", "TOOL")[column], "session.id": "s"}
        place = {"traceId": name, "spanId": own, "parentSpanId": parent, "startTime": time}
        otel = {key: value for key, value in otel.items() if value != "null"}
        logs["otel"].append(place | {"attributes": otel | {"gen_ai.conversation.id": "s"}})
        leaves = {path: leaf for key, value in arize.items() for path, leaf in flat(value, key).items()}
        logs["openinference"].append(place | {"attributes": leaves})
        logs["phoenix"].append(
            {"context.trace_id": name, "context.span_id": own, "parent_id": parent, "start_time": time}
            | {f"attributes.{key}": value for key, value in arize.items()}
        )
    return logs


DAY = json.loads(CALL["function"]["arguments"])
(ASKS, CALLS), (TOLD, SAYS), (ASKS_AGAIN, ENDS) = requests(OPENAI)
STEPS = [
    ("t0", "root", Q1, A1),
    ("t0", "model", ASKS, CALLS),
    ("t0", "tool", DAY, "09:00"),
    ("t0", "model", TOLD, SAYS),
    ("t1", "root", Q2, A2),
    ("t1", "model", ASKS_AGAIN, ENDS),
]
FORMATS = list(logs_of([]))
CLASSIFIER = ("t0", "model", [said("system", "Classify"), said("user", Q1)], said("assistant", "times"))
INNER = [said("system", "Look it up"), said("user", "Friday")]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "steps",
    [
        STEPS,
        [STEPS[0], CLASSIFIER, *STEPS[1:]],
        [STEPS[0], ("t0", "model", ASKS, None), *STEPS[2:]],
        [STEPS[0], STEPS[2], ("t0", "model", ASKS, SAYS), *STEPS[4:]],
        [*STEPS[:3], ("t0", "model", ASKS, SAYS), *STEPS[4:]],
    ],
    ids=["whole", "side call", "output only in a history", "call only in a run", "result only in a run"],
)
def test_every_format_of_trace_gives_the_same_chat(read, name, steps):
    found = read(logs_of(steps)[name])
    assert_sailing(found, "s")
    assert not causes(found)


@pytest.mark.parametrize("name", FORMATS)
def test_a_call_that_ran_beside_the_chat_is_read_or_marked(read, name):
    inner = [("t0", "model", INNER, CALLS), ("t0", "model", INNER + TOLD[2:], said("assistant", "09:00"))]
    last = ("t1", "model", [*ASKS, SAYS, said("user", Q2)], ENDS)
    found = read(logs_of([STEPS[0], *inner, ("t0", "model", ASKS, SAYS), STEPS[4], last])[name])
    assert turns(found) == [SAILING]
    if name == "agents":  # Its traces have no input or output of their own.
        assert causes(found) == ["a tool call that ran beside the chat"]
    else:
        assert_sailing(found)


@pytest.mark.parametrize("name", FORMATS)
def test_a_last_request_without_output_is_a_loss(read, name):
    steps = [*STEPS[:4], ("t1", "root", Q2, None), ("t1", "model", ASKS_AGAIN, None)]
    (chat,) = read(logs_of(steps)[name]).chats
    assert ([turn.reply for turn in chat.seen_turns], [loss.turn for loss in chat.missing]) == ([A1], [2])


@pytest.mark.parametrize("name", FORMATS)
def test_overlapping_exports_are_read_once(read, name):
    assert_sailing(read(logs_of([STEPS[0], CLASSIFIER, *STEPS[1:]])[name] * 2))


def test_a_trace_that_is_exported_twice_is_read_once(read):
    assert turns(read([trace(0, Q1, A1, sessionId="s"), trace(1, Q2, A2, sessionId="s")] * 2)) == [SAILING]


def test_results_between_parallel_calls_stay_with_their_calls(read):
    first, second = (said("assistant", None, tool_calls=[{"id": n, "name": n, "args": {}}]) for n in "ab")
    told = [*ASKS, first, said("tool", "A"), second, said("tool", "B")]
    log = [trace(0, ASKS, [first, second]), trace(1, told, SAYS)]
    assert calls(read(log).chats[0]) == [("a", "A"), ("b", "B")]


def test_one_trace_may_have_an_agent_span_for_each_turn(read):
    log = logs_of([STEPS[0], CLASSIFIER, *STEPS[1:]])["otel"]
    assert_sailing(read([one | {"traceId": "t"} for one in log]))


def test_dropped_attributes_are_a_loss(read):
    *log, last = logs_of(STEPS)["openinference"]
    assert causes(read([*log, last | {"droppedAttributesCount": 2}])) == ["a span with dropped attributes"]
    kept = {key: value for key, value in last["attributes"].items() if "messages.1." not in key}
    assert "a gap among a span's numbered messages" in causes(read([*log, last | {"attributes": kept}]))


def test_a_chain_of_responses_has_its_order_and_needs_its_start(read):
    log = [
        {"request": {"input": f"Q{n}", "previous_response_id": (n and f"r{n - 1}") or None}}
        | {"response": {"id": f"r{n}", "output": [said("assistant", f"A{n}")]}}
        for n in reversed(range(4))
    ]
    assert turns(read(log)) == [[(f"Q{n}", f"A{n}") for n in range(4)]]
    assert causes(read(log[:-1])) == ["a previous_response_id that names no record"]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("history", [ASKS_AGAIN, [ASKS[0], said("user", Q2)]], ids=["history", "no history"])
def test_damage_never_changes_the_calls_silently(read, name, history):
    log = logs_of([*STEPS[:5], ("t1", "model", history, ENDS)])[name]
    # A call with other arguments is as valid as the first.
    assert silent_changes(read, log, lambda path, change: path[-1] == "day", most=60) == []
