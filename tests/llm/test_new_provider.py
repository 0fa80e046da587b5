"""The manual's recipe for a new provider: a module, and one entry in the table of habits."""

import pytest

from driftbench_assets.study.providers import PROVIDERS, Habits, Server
from tests.llm.calling import PRICE
from tests.support.stand_in import Answer


@pytest.fixture
def acme(lab, monkeypatch):
    server = Server(lab.server.url, "ACME_BASE_URL", "ACME_API_KEY", "acme.invalid")
    monkeypatch.setitem(PROVIDERS, "acme", Habits("tests.llm.new_provider", server))
    lab.study["models"]["a"] = {"provider": "acme", "id": "stand-in", "usd_per_mtok": PRICE}
    lab.study["budget_usd"] = 5
    return lab.with_rules({"name": "polite", "must_not_contain": ["stupid"]})


def test_it_holds_chats_and_fills_schemas(acme):
    acme.with_schema().study["schema"]["runs"][0]["samples"] = 2
    acme.cli("plan")
    acme.cli("run")
    assert acme.rows("SELECT count(*) FROM erosion_turns") == [(12,)]
    assert acme.rows("SELECT DISTINCT status FROM schema_samples") == [("ok",)]
    assert acme.rows("SELECT min(cost_usd) > 0 FROM llm_calls") == [(True,)]


def test_its_servers_refusal_is_explained(acme):
    acme.server.reply = lambda seen: Answer("No.", http_status=400)
    assert "rejected the request" in acme.cli("run", expect=2).err
