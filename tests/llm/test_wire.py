"""What each SDK puts on the wire, and what is made of the reply."""

import json

import pytest

from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.providers.registry import make_provider
from driftbench_assets.study.settings import Model
from tests.llm.calling import IDS, SCHEMA, ask, call, calls, study_at
from tests.support.stand_in import Answer, StandIn

USER = {"role": "user", "content": "Hi"}
SYSTEM = {"role": "system", "content": "Be brief"}


def sent(tmp_path, provider, wanted, **settings):
    with StandIn() as server:
        (reply,) = ask(study_at(server.url, provider, **settings), tmp_path / "ledger", [wanted])
    return server.requests[0], reply


def test_anthropic_chat(tmp_path):
    seen, _ = sent(tmp_path, "anthropic", call(text="Hi", system="Be brief"))
    assert seen.headers["anthropic-version"] == "2023-06-01"
    assert seen.body == {
        "model": IDS["anthropic"],
        "max_tokens": 32,
        "temperature": 0.3,
        "system": "Be brief",
        "messages": [USER],
        "cache_control": {"type": "ephemeral"},
    }


@pytest.mark.parametrize(("model_id", "expected"), [("claude-opus-4-7", None), ("smol", 1.0)])
def test_temperature_one_is_left_out_only_where_it_is_the_default(tmp_path, model_id, expected):
    assert sent(tmp_path, "anthropic", call(temperature=1), id=model_id)[0].temperature == expected


def test_openai_chat(tmp_path):
    seen, _ = sent(tmp_path, "openai", call(text="Hi", system="Be brief", temperature=0))
    assert isinstance(seen.body.pop("seed"), int) and seen.body.pop("prompt_cache_key")
    assert seen.body == {
        "model": "gpt-4o-mini",
        "messages": [SYSTEM, USER],
        "temperature": 0.0,
        "max_completion_tokens": 32,
    }


def test_other_servers_get_the_limit_that_they_honour(tmp_path):
    seen, _ = sent(tmp_path, "openai", call(), id="smol")
    assert set(seen.body) == {"model", "messages", "temperature", "max_tokens", "seed"}


def test_a_larger_ollama_context_is_the_same_call():
    small, large = (make_provider(Model(provider="ollama", id="m", context_tokens=n)) for n in (2048, 4096))
    assert small.render(call().request, 1) == large.render(call().request, 1)


def test_ollama_chat(tmp_path):
    seen, _ = sent(tmp_path, "ollama", call(text="Hi", system="Be brief"), context_tokens=2048)
    assert seen.body == {
        "model": "smol",
        "messages": [SYSTEM, USER],
        "options": {"temperature": 0.3, "seed": seen.seed, "num_predict": 32, "num_ctx": 2048},
        "truncate": False,
        "shift": False,
        "stream": False,
    }


TOOL = {"name": "x", "input_schema": SCHEMA, "strict": True}
STRICT = {"type": "json_schema", "json_schema": {"name": "x", "strict": True, "schema": SCHEMA}}


@pytest.mark.parametrize(
    ("provider", "route", "expected"),
    [
        ("anthropic", "tool", {"tools": [TOOL], "tool_choice": {"type": "tool", "name": "x"}}),
        (
            "anthropic",
            "output_config",
            {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        ),
        ("openai", "tool", {"response_format": STRICT}),
        ("ollama", "tool", {"format": SCHEMA}),
    ],
)
def test_a_schema_is_sent_verbatim(tmp_path, provider, route, expected):
    seen, reply = sent(tmp_path, provider, call(text="Hi", schema=SCHEMA), structured_output=route)
    assert json.dumps({name: seen.body[name] for name in expected}) == json.dumps(expected)
    assert (seen.system, seen.messages) == (None, [("user", "Hi")])
    assert list(json.loads(reply.text)) == ["zone", "alarm"]


@pytest.mark.parametrize("schema", [None, SCHEMA])
def test_a_long_limit_is_streamed(tmp_path, schema):
    text = '{"zone": "lów\u2028", "alarm": true}'
    with StandIn(lambda seen: Answer(text, input_tokens=9, output_tokens=7)) as server:
        wanted = [call(max_tokens=30_000, schema=schema)]
        (reply,) = ask(study_at(server.url, "anthropic"), tmp_path / "ledger", wanted)
    assert server.requests[0].body["stream"] is True
    assert (reply.text, reply.status, reply.input_tokens, reply.output_tokens) == (text, "ok", 9, 7)


@pytest.mark.parametrize("provider", IDS)
def test_statuses_are_kept_and_never_asked_again(tmp_path, provider):
    answers = [Answer("Fine"), Answer("Half", "cut_off"), Answer(" "), Answer("No", "refused")]
    with StandIn(lambda seen: answers[int(seen.messages[0][1][-1])]) as server:
        replies = ask(study_at(server.url, provider), tmp_path / "ledger", calls(4))
    refusal = "ok" if provider == "ollama" else "refused"
    assert [reply.status for reply in replies] == ["ok", "cut_off", "empty", refusal]
    assert len(server.requests) == 4


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_cached_tokens_are_counted_as_the_provider_bills_them(tmp_path, provider):
    price = {"input": 1.0, "output": 5.0} | ({"cache_read": 0.1} if provider == "openai" else {})
    with StandIn() as server:
        study = study_at(server.url, provider, concurrency=1, usd_per_mtok=price)
        first, second = ask(study, tmp_path / "ledger", calls(2, text="word " * 2000))
    assert first.input_tokens == second.input_tokens == 2504
    assert second.cost_usd < first.cost_usd / 2
    with Ledger(str(tmp_path / "ledger")) as ledger:
        assert ledger.spent_usd() == pytest.approx(server.billed_usd)
