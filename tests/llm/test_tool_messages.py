"""Recorded histories with tools, through each SDK to a stand-in that enforces the service's rules."""

import json
from dataclasses import replace

import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.llm import requirements
from driftbench_assets.llm.providers.registry import make_provider
from driftbench_assets.llm.types import Message
from tests.llm.calling import IDS, SCHEMA, ask, call, model_at, study_at
from tests.llm.histories import TOOLS, calling, result, said, use, user
from tests.support.stand_in import Answer, StandIn

A, B, ONE, TWO = '{"code": "A"}', '{"code": "B"}', "First.", "Second."
PARALLEL = [user(), calling(use("a", A), use("b", B)), result("a", ONE), result("b", TWO)]
IN_TURN = [user(), calling(use("a", A)), result("a", ONE), calling(use("b", B)), result("b", TWO)]
KEPT = {
    "parallel calls": PARALLEL,
    "ends in a result": IN_TURN,
    "text beside a call": [user(), calling(use("a"), text="Looking."), result("a"), said("Done."), user()],
    "an empty result": [user(), calling(use("a")), result("a", "")],
    "the assistant first": [said("Welcome."), user(), calling(use("a")), result("a")],
    "a call first": [calling(use("a")), result("a"), user()],
    "roles in a row": [
        user(),
        user("Hm"),
        said("Yes."),
        calling(use("a"), text="Wait."),
        result("a"),
        user(),
    ],
}


def with_ids(history, *ids):
    """The calls get these ids in turn, and so do the results."""
    calls, results = iter(ids), iter(ids)
    return [
        replace(each, tool_call_id=next(results))
        if each.role == "tool"
        else replace(each, tool_calls=tuple(replace(c, id=next(calls)) for c in each.tool_calls))
        for each in history
    ]


MENDED = {
    "an id used again": (with_ids(IN_TURN, "a", "a"), IN_TURN),
    "one id for parallel calls": (with_ids(PARALLEL, "a", "a"), PARALLEL),
    "ids with other characters": (with_ids(PARALLEL, "functions.find:0", "functions.find|0"), PARALLEL),
    "long ids": (with_ids(PARALLEL, "a" * 80, "a" * 81), PARALLEL),
    "no ids": (with_ids(PARALLEL, "", ""), PARALLEL),
    "an id like a new one": (with_ids(IN_TURN, "?", "call00001"), IN_TURN),
    "results out of order": ([*PARALLEL[:2], PARALLEL[3], PARALLEL[2]], PARALLEL),
    "a message for each call": (
        [user(), calling(use("a", A)), calling(use("b", B)), *PARALLEL[2:]],
        PARALLEL,
    ),
    "the user before a result": ([*PARALLEL[:3], user("Well?"), PARALLEL[3]], [*PARALLEL, user("Well?")]),
}


def outline(history):
    """All but the spelling of ids: a result names its call by number."""
    numbers, lines = {}, []
    for each in history:
        for made in each.tool_calls:
            numbers[made.id] = len(numbers)
        made = [(made.name, json.loads(made.arguments)) for made in each.tool_calls]
        lines.append((each.role, each.content, made, numbers.get(each.tool_call_id)))
    return lines


def arrived(tmp_path, provider, histories, tools=TOOLS, **settings):
    wanted = [call(n, messages=tuple(each), tools=tools, system=f"{n}") for n, each in enumerate(histories)]
    with StandIn() as server:
        replies = ask(study_at(server.url, provider, **settings), tmp_path / "ledger", wanted)
    assert {reply.status for reply in replies} == {"ok"}
    return sorted(server.requests, key=lambda seen: int(seen.system))


def render(provider, history, model_id=None, **request):
    model = model_at("http://127.0.0.1:1", provider, id=model_id or IDS[provider])
    return make_provider(model).render(call(messages=tuple(history), **request).request, 1)


@pytest.mark.parametrize("tools", [TOOLS, ()], ids=["defined", "undefined"])
@pytest.mark.parametrize("provider", IDS)
def test_awkward_histories_arrive_whole(tmp_path, provider, tools):
    seen = arrived(tmp_path, provider, [*KEPT.values(), *(given for given, _ in MENDED.values())], tools)
    got = dict(zip([*KEPT, *MENDED], (each.history for each in seen), strict=True))
    assert {name: got[name] for name in KEPT} == KEPT
    assert {name: outline(got[name]) for name in MENDED} == {n: outline(h) for n, (_, h) in MENDED.items()}
    assert all(each.tools == list(tools) and each.schema is None for each in seen)


@pytest.mark.parametrize("provider", IDS)
def test_blank_messages_are_left_out_only_for_anthropic(tmp_path, provider):
    histories = [[user(), said(""), user("Well?")], [user(), said(" "), *IN_TURN]]
    for history, seen in zip(histories, arrived(tmp_path, provider, histories, tools=()), strict=True):
        assert seen.history == (history[:1] + history[2:] if provider == "anthropic" else history)


@pytest.mark.parametrize("provider", IDS)
def test_a_call_and_a_tool_may_have_no_arguments(tmp_path, provider):
    history = [user(), calling(use("a", ""), use("b", "null")), result("a"), result("b")]
    (seen,) = arrived(tmp_path, provider, [history], tools=({"name": "find", "parameters": None},))
    expected = ["", "null"] if provider == "openai" else ["{}", "{}"]
    assert [each.arguments for each in seen.history[1].tool_calls] == expected
    assert seen.tools[0]["parameters"] == {"type": "object", "properties": {}}


def one_call(**fields):
    return [user(), calling(use("a", **fields)), result("a")]


@pytest.mark.parametrize(
    ("history", "refusing", "error"),
    [
        ([*PARALLEL[:3], said("Hm."), user()], "anthropic openai", "message 2 .*'find' has no result"),
        ([user(), result("a")], "anthropic openai", "message 2 .*no open call"),
        ([*IN_TURN, result("b")], "anthropic openai", "message 6 .*no open call"),
        (one_call(arguments="[1]"), "anthropic ollama", "message 2 .*not a JSON object"),
        (one_call(arguments='{"code": "A'), "anthropic ollama", "message 2 .*not a JSON object"),
        (one_call(arguments='{"n": NaN}'), "anthropic ollama", "message 2 .*not a JSON object"),
        (one_call(name="trips.find"), "openai", "message 2 .*tool name 'trips.find'"),
        (one_call(name="f" * 201), "anthropic openai", "message 2 .*tool name"),
        ([*IN_TURN, said("Done.")], "anthropic ollama", "message 6 .*ends with the assistant"),
        ([*IN_TURN, said("Done."), user(" ")], "anthropic", "message 7 .*blank"),
        ([], "anthropic", "history is empty"),
    ],
)
@pytest.mark.parametrize("provider", IDS)
def test_a_history_is_refused_only_where_it_has_no_faithful_form(
    tmp_path, provider, history, refusing, error
):
    if provider in refusing:
        with pytest.raises(InputError, match=error):
            render(provider, history, tools=TOOLS, system="Be brief")
    else:
        (seen,) = arrived(tmp_path, provider, [history])
        assert [replace(each, tool_call_id=None) for each in seen.history] == [
            replace(each, tool_call_id=None) for each in history
        ]


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_definitions_that_the_service_refuses(provider):
    dotted = (TOOLS[0] | {"name": "trips.find"},)
    with pytest.raises(InputError, match=r"tool name 'trips\.find'"):
        render(provider, [user()], tools=dotted)
    assert "trips.find" in json.dumps(render(provider, [user()], "another-server", tools=dotted))
    with pytest.raises(InputError, match="defined twice"):
        render(provider, [user()], tools=TOOLS * 2)
    with pytest.raises(InputError, match="both a schema and tools"):
        render(provider, [user()], tools=TOOLS, schema=SCHEMA)


def test_claude_takes_no_union_of_parameters():
    with pytest.raises(InputError, match=r"'find'.*anyOf"):
        render("anthropic", [user()], tools=(TOOLS[0] | {"parameters": {"anyOf": [SCHEMA]}},))


def test_an_ollama_model_without_tools_is_never_called(tmp_path):
    with StandIn() as server, pytest.raises(InputError, match="no place for tools"):
        server.capabilities = ["completion"]
        ask(study_at(server.url, "ollama"), tmp_path / "ledger", [call(messages=tuple(IN_TURN))])
    assert not server.requests


@pytest.mark.parametrize(
    ("provider", "batch", "max_tokens"),
    [
        *((each, False, 32) for each in IDS),
        ("anthropic", True, 32),
        ("openai", True, 32),
        ("anthropic", False, 30_000),
    ],
)
def test_replies_that_call_tools(tmp_path, provider, batch, max_tokens):
    answers = [
        Answer(tool_calls=[("x", {})]),
        Answer("<think>Hm.</think>Looking.", tool_calls=[("find", A), ("find", B)]),
        Answer("<think>Hm.</think>", tool_calls=[("find", A)]),
        Answer(status="cut_off", tool_calls=[("find", '{"co')]),
        Answer("Hello."),
        Answer(""),
    ]
    wanted = [call(n, tools=TOOLS, max_tokens=max_tokens) for n in range(len(answers))]
    with StandIn(lambda seen: answers[int(seen.messages[0][1][-1])]) as server:
        study = study_at(server.url, provider)
        replies = ask(study, tmp_path / "ledger", wanted, batch=batch)
    assert [(reply.status, reply.text, outline(reply.messages)) for reply in replies[:3]] == [
        ("ok", "", outline([calling(use("a", "{}", "x"))])),
        ("ok", "Looking.", outline([calling(use("a", A), use("b", B), text="Looking.")])),
        ("ok", "", outline([calling(use("a", A))])),
    ]
    assert len({each.id for each in replies[1].messages[0].tool_calls}) == 2
    assert [(each.status, len(each.messages)) for each in replies[3:]] == [
        ("cut_off", 1),
        ("ok", 0),
        ("empty", 0),
    ]
    assert ask(study, tmp_path / "ledger", wanted, offline=True) == replies


@pytest.mark.parametrize("provider", IDS)
def test_a_request_without_tools_never_has_a_reply_with_calls(tmp_path, provider):
    with StandIn(lambda seen: Answer(tool_calls=[("find", A)])) as server:
        (reply,) = ask(study_at(server.url, provider), tmp_path / "ledger", [call()])
    assert (reply.text, reply.status) == ((A, "ok") if provider == "anthropic" else ("", "empty"))
    assert reply.messages == ()


def test_a_lone_surrogate_in_a_call_is_replaced(tmp_path):
    with StandIn(lambda seen: Answer("\ud83d", tool_calls=[("find", '"\ud83d"')])) as server:
        (reply,) = ask(study_at(server.url), tmp_path / "ledger", [call(tools=TOOLS)])
    assert reply.messages == (Message("assistant", "\ufffd", (use("call_0", '"\ufffd"'),)),)


def test_claude_reads_a_growing_history_from_its_cache(tmp_path):
    history = [user("word " * 2000), *with_ids(IN_TURN, "a.1", "a.1")[1:], said("Done."), user()]
    wanted = [call(n, messages=tuple(history[:n]), tools=TOOLS) for n in (1, 3, 5, 7)]
    with StandIn() as server:
        study = study_at(server.url, "anthropic")
        first, *later = (ask(study, tmp_path / "ledger", [each])[0] for each in wanted)
    assert all(reply.cost_usd < first.cost_usd / 4 for reply in later)
    assert "cache_control" in server.requests[1].body["messages"][-2]["content"][-1]


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": (TOOLS[0] | {"description": "word " * 4000},)},
        {"messages": tuple(one_call(arguments=json.dumps({"code": "word " * 4000})))},
        {"messages": (*one_call()[:2], result("a", "word " * 4000))},
    ],
    ids=["definition", "call", "result"],
)
def test_estimates_cover_what_is_billed(tmp_path, fields):
    wanted = call(**fields)
    with StandIn() as server:
        study = study_at(server.url)
        (reply,) = ask(study, tmp_path / "ledger", [wanted])
    model, billed = study.models["m"], reply.input_tokens
    least, most = requirements.token_range(model, wanted.request)
    assert requirements.count_tokens(model, wanted.request) == pytest.approx(billed, rel=0.02)
    assert billed > 5000 and least < billed < most < requirements.most_tokens(model, wanted.request)
