"""Which server gets which key."""

import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.llm import endpoints, requirements
from driftbench_assets.study.providers import PROVIDERS
from driftbench_assets.study.settings import Model
from tests.llm.calling import ask, call, study_at
from tests.support.stand_in import Answer, StandIn

SERVERS = {name: habits.server for name, habits in PROVIDERS.items() if habits.server}
USUAL = {
    **{service.key_variable: "PRIVATE-key" for service in SERVERS.values()},
    **dict.fromkeys(["ANTHROPIC_AUTH_TOKEN", "OPENAI_ADMIN_KEY"], "PRIVATE-token"),
    **dict.fromkeys(["OPENAI_ORG_ID", "OPENAI_PROJECT_ID"], "PRIVATE-id"),
    **dict.fromkeys(
        ["OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"],
        "X-Team: PRIVATE-team\nAuthorization: Bearer PRIVATE-bearer\nX-Api-Key: PRIVATE-other",
    ),
}


@pytest.fixture(autouse=True)
def _usual_variables(monkeypatch):
    for name, value in USUAL.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("provider", SERVERS)
@pytest.mark.parametrize("from_environment", [False, True])
def test_another_server_gets_a_key_only_through_api_key_env(
    tmp_path, monkeypatch, provider, from_environment
):
    monkeypatch.setenv("OWN_KEY", "for-this-server")

    def reply(seen):
        return "Fine" if "for-this-server" in str(seen.headers) else Answer("Who?", http_status=401)

    with StandIn(reply) as server:
        monkeypatch.setenv(
            SERVERS[provider].url_variable, server.url + ("/v1" if provider == "openai" else "")
        )
        address = {"base_url": None} if from_environment else {}
        with pytest.raises(InputError, match=r"was sent no API key.*api_key_env"):
            ask(study_at(server.url, provider, **address), tmp_path / "ledger", [call()])
        study = study_at(server.url, provider, api_key_env="OWN_KEY", **address)
        assert ask(study, tmp_path / "ledger", [call()])[0].text == "Fine"
    assert len(server.received) >= 2 and "PRIVATE" not in str(server.received)


@pytest.mark.parametrize(
    ("provider", "url", "is_own"),
    [
        ("openai", None, True),
        ("anthropic", None, True),
        ("openai", "https://eu.api.openai.com/v1", True),
        ("anthropic", "https://API.anthropic.com/", True),
        ("ollama", "https://ollama.com", True),
        ("ollama", None, False),
        ("openai", "http://api.openai.com/v1", False),
        ("openai", "https://api.anthropic.com/v1", False),
        ("openai", "https://api.openai.com.example/v1", False),
        ("openai", "https://api.openai.com@gateway.example/v1", False),
    ],
)
def test_only_the_providers_own_address_is_given_its_usual_key(provider, url, is_own):
    """Nothing is sent here."""
    model = Model(provider=provider, id="m", base_url=url)
    requirements.check_key("m", model)
    assert endpoints.api_key(model) == ("PRIVATE-key" if is_own else None)
