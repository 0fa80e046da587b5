import asyncio

import pytest

from driftbench_assets.errors import DriftBenchError, InputError, RefusedError
from driftbench_assets.llm.caller import Caller
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.study.settings import StudySettings
from tests.llm.calling import PRICE, ask, call, calls, model_at, study_at
from tests.support.stand_in import Answer, StandIn


@pytest.fixture
def ledger(tmp_path):
    with Ledger(str(tmp_path / "ledger")) as opened:
        yield opened


def within(study, ledger, work):
    async def main():
        async with Caller(study, ledger) as caller:
            return await work(caller)

    return asyncio.run(main())


def test_replies_come_in_order_and_equal_calls_are_paid_once(ledger):
    told = []
    with StandIn(lambda seen: seen.messages[0][1], latency=0.02) as server:
        study = study_at(server.url, concurrency=3)
        ask(study, ledger.label, [call(4)])
        replies = ask(study, ledger.label, [call(0), *calls(9)], on_reply=lambda *each: told.append(each[2]))
    assert [reply.text[-1] for reply in replies] == list("0012345678")
    assert len({seen.seed for seen in server.requests}) == len(server.requests) == 9
    assert sorted(told) == [False] * 8 + [True] * 2
    assert server.peak_in_flight <= 3


def test_cells_are_interleaved(ledger):
    def work(caller):
        return asyncio.gather(*(caller.ask_many(calls(12, text=cell, cell=cell)) for cell in "abc"))

    with StandIn(latency=0.01) as server:
        within(study_at(server.url, concurrency=6), ledger, work)
    assert {seen.messages[0][1] for seen in server.requests[:9]} == set("abc")
    assert {seen.messages[0][1] for seen in server.requests[-9:]} == set("abc")


def test_offline_names_the_missing_call(ledger):
    with StandIn() as server, pytest.raises(DriftBenchError, match="'m' for cell cell, replicate 7"):
        ask(study_at(server.url), ledger.label, [call(7)], offline=True)
    assert not server.requests


def test_a_failure_keeps_the_calls_in_flight_and_spares_other_models(ledger):
    def reply(seen):
        return Answer("No.", http_status=400) if seen.messages[0][1] == "Question 2" else "Fine"

    async def work(caller):
        failing, other = caller.ask_many(calls(40)), caller.ask_many(calls(8, model="other", text="Hi"))
        return await asyncio.gather(failing, other, return_exceptions=True)

    with StandIn(reply, latency=0.2) as server:
        model = model_at(server.url, concurrency=4)
        failure, replies = within(StudySettings(name="s", models={"m": model, "other": model}), ledger, work)
    assert isinstance(failure, InputError) and len(replies) == 8
    assert ledger.count() == server.billed_calls < 20


def test_a_cancelled_asker_loses_no_reply_and_starts_no_more(ledger):
    async def work(caller):
        asking = asyncio.create_task(caller.ask_many(calls(20)))
        while len(server.requests) < 2:
            await asyncio.sleep(0.005)
        asking.cancel()
        await asyncio.sleep(0.6)

    with StandIn(latency=0.4) as server:
        within(study_at(server.url, concurrency=2), ledger, work)
    assert ledger.count() == len(server.requests) == 2


def test_the_cap_holds_is_nearly_used_and_can_be_raised(ledger):
    with StandIn(latency=0.01) as server:
        with pytest.raises(RefusedError, match="Raise budget_usd"):
            ask(study_at(server.url, budget_usd=0.002, usd_per_mtok=PRICE), ledger.label, calls(40))
        assert 0.0017 < server.billed_usd <= 0.002
        assert ledger.spent_usd() == pytest.approx(server.billed_usd)
        ask(study_at(server.url, budget_usd=0.005, usd_per_mtok=PRICE), ledger.label, calls(40))
        assert len(server.requests) == 40
        ask(study_at(server.url, budget_usd=0), ledger.label, calls(40))
        ask(study_at(server.url, "ollama", budget_usd=0), ledger.label, calls(1))


def test_a_reply_without_usage_costs_its_reservation(ledger):
    with StandIn(lambda seen: Answer(raw={"choices": [{"message": {"content": "Hi"}}]})) as server:
        (reply,) = ask(study_at(server.url, usd_per_mtok=PRICE), ledger.label, [call()])
    assert reply.input_tokens is None and reply.cost_usd > 32 * 5e-6
