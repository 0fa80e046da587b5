"""The server's own bill against the cap, for each way of reporting usage."""

import pytest

from driftbench_assets.errors import InputError, RefusedError
from driftbench_assets.llm import pricing
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.ledger.schema import CLAIMS
from tests.llm.calling import PRICE, ask, calls, model_at, study_at
from tests.support.billing_servers import REPORTS, Reporting

LONG = "A message from a customer. " * 100
WAYS = [(api, way) for api, ways in REPORTS.items() for way in ways]


def spend_all(server, path, budget, provider="openai", batch=False):
    with pytest.raises(RefusedError, match="Raise budget_usd") as refusal:
        study = study_at(server.url, provider, budget, usd_per_mtok=PRICE)
        ask(study, path, calls(100, text=LONG), batch=batch)
    return str(refusal.value)


@pytest.mark.parametrize(("provider", "way"), WAYS)
def test_the_bill_stays_within_the_cap_in_a_run_and_its_reruns(tmp_path, provider, way):
    with Reporting(way, latency=0.01) as server:
        for budget in (0.02, 0.02, 0.024, 0.035):
            spend_all(server, tmp_path / "ledger", budget, provider)
            assert 0 < server.billed_usd <= budget
    with Ledger(str(tmp_path / "ledger")) as ledger, ledger.reading() as connection:
        assert ledger.spent_usd() >= server.billed_usd - 1e-12 and ledger.presumed_usd() == 0
        assert connection.execute(CLAIMS.select()).all() == []


@pytest.mark.parametrize("way", ["reasoning in the total", "zeros", "uncached"])
def test_batches_stay_within_the_cap(tmp_path, way):
    with Reporting(way) as server:
        for _ in range(2):
            spend_all(server, tmp_path / "ledger", 0.01, batch=True)
    assert 0 < server.billed_usd <= 0.01


def test_an_overrun_is_named_and_remembered(tmp_path):
    with Reporting("reasoning in the total") as server:
        spend_all(server, tmp_path / "ledger", 0.02)
        paid = server.billed_calls
        refusal = spend_all(server, tmp_path / "ledger", server.billed_usd + 0.0035)
    assert server.billed_calls == paid and "max_tokens does not bound" in refusal


@pytest.mark.parametrize(
    ("way", "budget", "settings"),
    [("honest", 10, {}), ("reasoning in the total", 10, {}), ("honest", 0, {"id": "qwen3-8b"})],
)
def test_the_first_wave_is_whole_far_from_the_cap_or_free(tmp_path, way, budget, settings):
    with Reporting(way, latency=0.5) as server:
        ask(study_at(server.url, budget_usd=budget, **settings), tmp_path / "ledger", calls(32))
    assert server.peak_in_flight == 32


def test_an_honest_server_near_the_cap_regains_its_concurrency(tmp_path):
    with Reporting("honest", latency=0.03) as server:
        ask(study_at(server.url, budget_usd=0.1, usd_per_mtok=PRICE), tmp_path / "ledger", calls(100))
    assert server.peak_in_flight > 8


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        ({"total_tokens": 30}, (10, 20, None)),
        ({"total_tokens": 130}, (10, 120, 100)),
        ({"total_tokens": 30, "completion_tokens_details": {"reasoning_tokens": 15}}, (10, 20, 15)),
        ({"completion_tokens_details": {"reasoning_tokens": 100}}, (10, 120, 100)),
        ({"total_tokens": 30, "prompt_tokens_details": {"cached_tokens": 500}}, (510, 20, None)),
        ({"total_tokens": 38, "prompt_tokens_details": {"cached_tokens": 8}}, (18, 20, None)),
        ({"total_tokens": 30, "completion_tokens": None}, (10, 20, None)),
        ({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}, (None, None, None)),
    ],
)
def test_openai_usage(reported, expected):
    counts = pricing.openai_usage({"prompt_tokens": 10, "completion_tokens": 20} | reported)
    assert (counts["input_tokens"], counts["output_tokens"], counts["reasoning_tokens"]) == expected


def test_anthropic_thinking_tokens():
    reported = {"input_tokens": 1, "output_tokens": 9, "output_tokens_details": {"thinking_tokens": 7}}
    assert pricing.recounted({"content": [], "usage": reported})["reasoning_tokens"] == 7


@pytest.mark.parametrize("way", ["reasoning in the total", "zeros"])
def test_calls_are_counted_and_charged_by_what_their_replies_show(tmp_path, way):
    with Reporting(way) as server, Ledger(str(tmp_path / "ledger")) as ledger:
        ask(study_at(server.url, usd_per_mtok=PRICE), ledger.label, calls(10, text=LONG))
        counts = ledger.calls()
        if way == "zeros":
            assert ledger.spent_usd() > server.billed_usd and counts["output_tokens"].null_count() == 10
        else:
            assert ledger.spent_usd() == pytest.approx(server.billed_usd)
            assert (counts["output_tokens"] - counts["reasoning_tokens"]).to_list() == [32] * 10


def at_gateway(model_id, **settings):
    return model_at("http://127.0.0.1:4000", id=model_id, **settings)


@pytest.mark.parametrize("model_id", ["openai/gpt-4o-mini", "anthropic/claude-haiku-4.5"])
def test_a_makers_prefix_keeps_the_price(model_id):
    prefixed, bare = at_gateway(model_id), at_gateway(model_id.partition("/")[2])
    assert pricing.is_priced("m", prefixed)
    assert pricing.cost_range(prefixed, (9, 9), (9, 9)) == pricing.cost_range(bare, (9, 9), (9, 9))


@pytest.mark.parametrize(
    "model_id",
    [
        *("gemini-2.5-flash", "google/gemini-2.5-pro", "models/gemini-2.5-pro", "x-ai/grok-4", "grok-4"),
        *("us.anthropic.claude-haiku-4-5-20251001-v1:0", "amazon.nova-pro-v1:0", "azure/my-deployment"),
        *("openai/gpt-99", "openrouter/openai/o3", "groq/llama-3.3-70b", "deepseek-chat"),
    ],
)
def test_a_hosted_id_on_loopback_is_never_free_unasked(model_id):
    try:
        assert pricing.is_priced("m", at_gateway(model_id)) and not pricing.is_free(at_gateway(model_id))
    except InputError as error:
        assert "usd_per_mtok" in str(error)
    assert not pricing.is_priced("m", at_gateway(model_id, usd_per_mtok={"input": 0, "output": 0}))


@pytest.mark.parametrize(
    "model_id",
    [
        *(
            "openai/gpt-oss-20b",
            "google/gemma-3-4b-it",
            "Qwen/Qwen3-8B",
            "qwen2.5:7b",
            "openai-community/gpt2",
        ),
        *("EleutherAI/gpt-neo-125m", "deepseek-r1:8b", "mistral:latest", "olmo-2", "mistral.gguf"),
    ],
)
def test_open_weights_on_loopback_are_free(model_id):
    assert not pricing.is_priced("m", at_gateway(model_id))
