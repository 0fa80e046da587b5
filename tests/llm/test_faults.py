import asyncio
import time
import traceback

import pytest

from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.llm import retries
from driftbench_assets.llm.client import Throttle
from driftbench_assets.llm.ledger.database import Ledger
from tests.llm.calling import IDS, PRICE, ask, call, calls, study_at
from tests.support.servers import free_port
from tests.support.stand_in import Answer, Faults, StandIn

KEY = "sk-test-0123456789abcdef"


@pytest.fixture(autouse=True)
def _short_backoff(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_DELAY_SECONDS", 0.002)


@pytest.mark.parametrize("provider", IDS)
def test_a_run_with_faults_ends_as_a_clean_one(tmp_path, provider):
    outcomes = []
    for rate in (0.0, 0.3):
        with StandIn(lambda seen: seen.messages[0][1], faults=Faults(rate, seed=1)) as server:
            study = study_at(server.url, provider, timeout_seconds=0.5, concurrency=16, usd_per_mtok=PRICE)
            replies = ask(study, tmp_path / f"{rate}", calls(80))
        outcomes.append([(reply.call_id, reply.status, reply.text) for reply in replies])
    assert outcomes[0] == outcomes[1]
    assert {seen.fault for seen in server.requests} == {None, *Faults.kinds}
    with Ledger(str(tmp_path / "0.3")) as ledger:
        assert ledger.count() == 80 and ledger.presumed_usd() > 0


@pytest.mark.parametrize(
    ("provider", "status", "code", "remedy"),
    [
        ("anthropic", 401, None, "Check MY_KEY"),
        ("anthropic", 429, "enforced_spend_limit_reached", "out of quota"),
        ("openai", 429, "insufficient_quota", "out of quota"),
        ("openai", 400, "context_length_exceeded", "does not fit the context"),
        ("ollama", 404, None, "ollama pull smol"),
    ],
)
def test_a_final_error_stops_at_once_and_hides_the_key(tmp_path, monkeypatch, provider, status, code, remedy):
    monkeypatch.setenv("MY_KEY", KEY)
    answer = Answer(f"Your key is {KEY}", http_status=status, error_code=code)
    with StandIn(lambda seen: answer) as server, pytest.raises(DriftBenchError, match=remedy) as raised:
        ask(
            study_at(server.url, provider, api_key_env="MY_KEY", concurrency=1), tmp_path / "ledger", calls(5)
        )
    (seen,) = server.requests
    assert KEY in str(seen.headers)
    assert KEY not in "".join(traceback.format_exception(raised.value))


def test_no_key_reaches_the_ledger(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    answers = iter([Answer(raw={"echo": KEY}), "Fine"])
    with StandIn(lambda seen: next(answers)) as server:
        ask(study_at(server.url, api_key_env="OPENAI_API_KEY"), tmp_path / "ledger", [call()])
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert b"echo" in stored and KEY.encode() not in stored


def test_a_missing_key_stops_before_any_call(tmp_path):
    with StandIn() as server, pytest.raises(InputError, match="Set UNSET_KEY"):
        ask(study_at(server.url, api_key_env="UNSET_KEY"), tmp_path / "ledger", [call()])
    assert not server.requests


def test_attempts_are_limited(tmp_path):
    with StandIn(faults=Faults(1, ("529",))) as server, pytest.raises(DriftBenchError, match="4 attempts"):
        ask(study_at(server.url, "anthropic", max_attempts=4), tmp_path / "ledger", [call()])
    assert len(server.requests) == 4


@pytest.mark.parametrize("provider", IDS)
def test_a_server_that_is_down_costs_nothing(tmp_path, provider):
    study = study_at(f"http://127.0.0.1:{free_port()}", provider, usd_per_mtok=PRICE)
    with pytest.raises(DriftBenchError, match=r"3 attempts.*server is running"):
        ask(study, tmp_path / "ledger", [call()])
    with Ledger(str(tmp_path / "ledger")) as ledger:
        assert ledger.presumed_usd() == 0


@pytest.mark.parametrize("provider", IDS)
def test_retry_after_reaches_the_backoff(tmp_path, monkeypatch, provider):
    delays, delay = [], retries.delay
    monkeypatch.setattr(retries, "delay", lambda *args: delays.append(delay(*args)) or 0)
    answers = iter([Answer(http_status=429, headers={"Retry-After": "7"}), "Fine"])
    with StandIn(lambda seen: next(answers)) as server:
        ask(study_at(server.url, provider), tmp_path / "ledger", [call()])
    assert delays == [pytest.approx(7, abs=0.01)]


def test_concurrency_settles_near_what_the_server_allows(tmp_path):
    with StandIn(lambda seen: Answer(http_status=429) if server.in_flight > 4 else "Fine", 0.03) as server:
        ask(study_at(server.url, concurrency=32), tmp_path / "ledger", calls(60))
    assert server.billed_calls == 60 and len(server.requests) < 160


def test_concurrency_halves_once_for_a_burst_and_recovers():
    async def at_once(throttle):
        inside = []

        async def enter():
            async with throttle.slot("cell"):
                inside.append(1)
                await asyncio.Event().wait()

        tasks = [asyncio.create_task(enter()) for _ in range(20)]
        for _ in range(5):
            await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        return len(inside)

    throttle, sent_at = Throttle(8), time.monotonic()
    for _ in range(3):
        throttle.rate_limited(sent_at)
    assert asyncio.run(at_once(throttle)) == 4
    for _ in range(100):
        throttle.succeeded()
    assert asyncio.run(at_once(throttle)) == 8
