"""`request`, `omit` and `headers`, a query in `base_url`, and proxies."""

import os
import subprocess
import sys

import pytest
from pydantic import ValidationError

from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.llm import entries, requirements
from driftbench_assets.llm.providers.registry import make_provider
from driftbench_assets.study.settings import Model
from tests.llm.calling import IDS, ask, call, calls, model_at, study_at
from tests.support.stand_in import Answer, StandIn

LOOPBACK = "http://127.0.0.1:1"
ROUTES = [*((provider, False) for provider in IDS), ("anthropic", True), ("openai", True)]


def identity(provider, **settings):
    model = model_at(LOOPBACK, provider, **settings)
    return entries.prepare(call(), model, make_provider(model), 1).call_id, model.identity


@pytest.mark.parametrize(("provider", "batch"), ROUTES)
def test_the_settings_and_the_query_reach_every_request(tmp_path, monkeypatch, provider, batch):
    monkeypatch.setenv("TEAM_ID", "team-secret")
    settings = {"request": {"top_k": 7}, "omit": ["seed", "cache_control", "prompt_cache_key"]}
    with StandIn() as server:
        server.submissions_to_drop = int(batch)  # so that the list of batches, with its own query, is read
        url = model_at(server.url, provider).base_url + "/?api-version=2026-01-01&path=a%2Fb/"
        study = study_at(server.url, provider, base_url=url, headers={"X-Team": "TEAM_ID"}, **settings)
        (reply,) = ask(study, tmp_path / "ledger", calls(1), batch)
    (seen,) = server.requests
    assert seen.body.get("options", seen.body)["top_k"] == 7 and seen.temperature == 0.3
    assert seen.seed is None and not seen.body.keys() & set(settings["omit"])
    for path, headers in server.received:
        assert "?api-version=2026-01-01&path=a%2Fb/" in path and headers["X-Team"] == "team-secret"
    assert any("limit=100" in path for path, _ in server.received) == batch
    assert "?" not in reply.endpoint
    assert not any(b"team-secret" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@pytest.mark.parametrize("provider", IDS)
def test_what_enters_the_ledger_key_and_the_lock(provider):
    key, locked = identity(provider)
    assert locked == {"provider": provider, "id": IDS[provider]}
    assert identity(provider, request={}, omit=[], headers={"X-Team": "TEAM_ID"}) == (key, locked)
    other_key, other_locked = identity(provider, request={"top_p": 0.9, "top_k": 5})
    assert other_key != key and other_locked["request"] == {"top_k": 5, "top_p": 0.9}
    assert identity(provider, request={"top_k": 5, "top_p": 0.9})[0] == other_key
    other_key, other_locked = identity(provider, omit=["seed"])
    assert other_locked["omit"] == ["seed"] and (other_key == key) == (provider == "anthropic")


def test_ollamas_context_is_not_in_the_ledger_key():
    assert identity("ollama", context_tokens=999) == identity("ollama")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        *(
            ({"request": {field: 1}}, f"cannot set {field}")
            for field in ("messages", "model", "temperature", "response_format", "max_tokens", "stream", "n")
        ),
        ({"request": {"options": {"num_predict": 9}}}, "cannot set num_predict"),
        ({"request": {"output_config": {"format": {}}}}, "cannot set format"),
        ({"request": {"service_tier": "priority"}}, "usd_per_mtok"),
        ({"omit": ["temperature"]}, "cannot leave out temperature"),
        ({"omit": ["sede"]}, "It takes seed"),
        ({"headers": {"X-Key": "sk-pasted"}}, "name of an environment variable"),
        ({"provider": "local", "omit": ["seed"]}, "are for a server"),
    ],
)
def test_settings_that_would_change_the_treatment_are_refused(settings, said):
    with pytest.raises(ValidationError, match=said):
        Model(**{"provider": "openai", "id": "mine"} | settings)


def test_a_header_needs_its_variable_and_is_never_shown(tmp_path, monkeypatch):
    monkeypatch.delenv("TEAM_ID", raising=False)
    with StandIn(lambda seen: Answer("Unknown team-secret", http_status=401)) as server:
        study = study_at(server.url, headers={"authorization": "TEAM_ID"})
        with pytest.raises(InputError, match="Set TEAM_ID"):
            ask(study, tmp_path / "ledger", calls(1))
        monkeypatch.setenv("TEAM_ID", "Bearer team-secret")
        with pytest.raises(InputError, match=r"Unknown \[redacted\]"):
            ask(study, tmp_path / "ledger", calls(1))
    assert server.received[0][1].getall("authorization") == ["Bearer team-secret"]


def test_a_rejected_seed_names_the_remedy_and_the_remedy_works(tmp_path):
    rejection = Answer('Unknown name "seed": Cannot find field.', http_status=400)
    with StandIn(lambda seen: "Fine" if seen.seed is None else rejection) as server:
        with pytest.raises(InputError, match=r'omit = \["seed"\]'):
            ask(study_at(server.url), tmp_path / "ledger", calls(1))
        assert ask(study_at(server.url, omit=["seed"]), tmp_path / "ledger", calls(1))[0].text == "Fine"


def test_a_thinking_budget_counts_as_output():
    model = model_at(LOOPBACK, request={"reasoning": {"max_tokens": 2000}})
    assert requirements.most_output_tokens(model, call(max_tokens=3000).request) == 5000


def test_anthropics_spend_limit_is_a_quota_error(tmp_path):
    limit = Answer("You have reached your specified API usage limits.", http_status=400)
    with StandIn(lambda seen: limit) as server, pytest.raises(DriftBenchError, match="out of quota"):
        ask(study_at(server.url, "anthropic"), tmp_path / "ledger", calls(1))
    assert len(server.requests) == 1


def test_a_socks_proxy_does_not_reach_a_loopback_server(tmp_path):
    """In a new process, since an SDK may build a client when it is imported."""
    script = (
        "import sys; from tests.llm.calling import *\n"
        "for provider in IDS: ask(study_at(sys.argv[1], provider), sys.argv[2], calls(1))"
    )
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    with StandIn() as server:
        command = [sys.executable, "-c", script, server.url, str(tmp_path / "ledger")]
        subprocess.run(command, env=environment | {"ALL_PROXY": "socks5://127.0.0.1:1"}, check=True)
    assert [seen.api for seen in server.requests] == list(IDS)
