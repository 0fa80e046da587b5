import asyncio

import pytest

from driftbench_assets.errors import DriftBenchError, InputError, RefusedError
from driftbench_assets.llm import batches
from driftbench_assets.llm.caller import Caller
from driftbench_assets.llm.ledger.database import Ledger
from tests.llm.calling import PRICE, ask, calls, study_at
from tests.support.billing_servers import Cancelling, Queueing
from tests.support.stand_in import Answer, StandIn

both = pytest.mark.parametrize("provider", ["anthropic", "openai"])


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(batches, "ARRIVAL_SECONDS", 0)
    with StandIn(lambda seen: seen.messages[0][1]) as started:
        yield started


def sizes(server):
    return [batch["size"] for batch in server.batches.values()]


@both
def test_unordered_results_find_their_calls_at_half_price(tmp_path, server, monkeypatch, provider):
    monkeypatch.setattr(batches, "MOST_REQUESTS", 6)
    study = study_at(server.url, provider, usd_per_mtok=PRICE)
    replies = ask(study, tmp_path / "ledger", calls(10), batch=True)
    assert [reply.text[-1] for reply in replies] == list("0123456789")
    assert sizes(server) == [6, 4] and {seen.temperature for seen in server.requests} == {0.3}
    assert sum(reply.cost_usd for reply in replies) == pytest.approx(server.billed_usd)
    assert ask(study, tmp_path / "ledger", calls(10), offline=True) == replies


def leave_a_batch(study, location, server):
    async def interrupted(ledger):
        async with Caller(study, ledger) as caller:
            asking = asyncio.create_task(caller.ask_many(calls(5), batch=True))
            while not server.batches:
                await asyncio.sleep(0.01)
            asking.cancel()

    server.hold_batches = True
    with Ledger(str(location)) as ledger:
        asyncio.run(interrupted(ledger))
        assert ledger.count() == 0
    server.hold_batches = False


@both
@pytest.mark.parametrize("batch", [True, False])
def test_a_restart_collects_and_does_not_submit_again(tmp_path, server, provider, batch):
    study = study_at(server.url, provider)
    leave_a_batch(study, tmp_path / "ledger", server)
    ask(study, tmp_path / "ledger", calls(5), batch=batch)
    assert len(server.requests) == 5


@both
def test_a_changed_study_collects_the_old_batch_and_frees_its_reservation(tmp_path, server, provider):
    leave_a_batch(study_at(server.url, provider, usd_per_mtok=PRICE), tmp_path / "ledger", server)
    study = study_at(server.url, provider, budget_usd=0.0009, usd_per_mtok=PRICE)
    ask(study, tmp_path / "ledger", calls(2, text="Changed"), batch=True)
    assert len(ask(study, tmp_path / "ledger", calls(5), offline=True)) == 5
    with Ledger(str(tmp_path / "ledger")) as ledger:
        assert ledger.spent_usd() == pytest.approx(server.billed_usd)


def test_an_old_batch_that_the_provider_has_lost_stops_only_its_own_calls(tmp_path, server):
    study = study_at(server.url, "anthropic")
    leave_a_batch(study, tmp_path / "ledger", server)
    server.batches = {"other": next(iter(server.batches.values()))}
    assert len(ask(study, tmp_path / "ledger", calls(2, text="Changed"), batch=True)) == 2
    with pytest.raises(DriftBenchError, match="does not know batch"):
        ask(study, tmp_path / "ledger", calls(5), batch=True)


@both
def test_a_submission_whose_answer_was_lost_is_found(tmp_path, server, provider):
    study = study_at(server.url, provider)
    ask(study, tmp_path / "another ledger", calls(5), batch=True)
    server.submissions_to_drop = 1
    server.reply = lambda seen: "Ours"
    assert {reply.text for reply in ask(study, tmp_path / "ledger", calls(5), batch=True)} == {"Ours"}
    assert sizes(server) == [5, 5]


@both
def test_only_expired_and_failed_requests_are_sent_again(tmp_path, server, provider):
    outcomes = iter(["expired", "errored"])
    server.batch_outcome = lambda seen: next(outcomes, "succeeded")
    ask(study_at(server.url, provider), tmp_path / "ledger", calls(5), batch=True)
    assert sizes(server) == [5, 2] and server.billed_calls == 5


def test_a_batch_that_keeps_failing_ends_with_its_reason(tmp_path, server):
    server.batches_to_fail = 3
    with pytest.raises(DriftBenchError, match="Enqueued token limit"):
        ask(study_at(server.url), tmp_path / "ledger", calls(2), batch=True)
    assert len(ask(study_at(server.url), tmp_path / "ledger", calls(2), batch=True)) == 2


@both
def test_a_rejected_request_stops_the_run_and_the_rest_is_kept(tmp_path, server, provider):
    server.reply = lambda seen: Answer("No", http_status=400 if seen.messages[0][1][-1] == "1" else 200)
    with pytest.raises(InputError, match="rejected"):
        ask(study_at(server.url, provider), tmp_path / "ledger", calls(4), batch=True)
    with Ledger(str(tmp_path / "ledger")) as ledger:
        assert ledger.count() == 3


def test_batches_shrink_to_fit_the_budget(tmp_path, server):
    server.reply = lambda seen: Answer("Fine", output_tokens=32)
    with pytest.raises(RefusedError):
        ask(study_at(server.url, budget_usd=0.001, usd_per_mtok=PRICE), tmp_path / "l", calls(30), batch=True)
    assert 0.00085 < server.billed_usd <= 0.001 and len(server.batches) > 1


def test_ollama_has_no_batches(tmp_path, server):
    with pytest.raises(InputError, match="batch API"):
        ask(study_at(server.url, "ollama"), tmp_path / "ledger", calls(1), batch=True)


@both
@pytest.mark.parametrize("left_behind", [False, True])
def test_a_cancelled_batch_is_kept_and_only_a_later_run_submits_the_rest(tmp_path, provider, left_behind):
    with Cancelling() as server, Ledger(str(tmp_path / "ledger")) as ledger:
        study = study_at(server.url, provider)
        if left_behind:
            leave_a_batch(study, ledger.label, server)
        with pytest.raises(DriftBenchError, match=r"cancelled at the provider.*Run again"):
            ask(study, ledger.label, calls(5), batch=True)
        assert sizes(server) == [5] and ledger.count() == 2
        ask(study, ledger.label, calls(5), batch=True)
        assert sizes(server) == [5, 3]


def test_a_cancelled_batch_that_another_cell_collected_stops_only_whoever_needs_it(tmp_path):
    async def one_after_another(ledger):
        async with Caller(study, ledger) as caller:
            assert len(await caller.ask_many(calls(2, text="Changed"), batch=True)) == 2
            await caller.ask_many(calls(5), batch=True)

    with Cancelling() as server, Ledger(str(tmp_path / "ledger")) as ledger:
        study = study_at(server.url)
        leave_a_batch(study, ledger.label, server)
        with pytest.raises(DriftBenchError, match="cancelled"):
            asyncio.run(one_after_another(ledger))
    assert sizes(server) == [5, 2]


def test_a_batch_over_the_queue_limit_is_split(tmp_path):
    with Queueing(room=3) as server:
        assert len(ask(study_at(server.url), tmp_path / "ledger", calls(10), batch=True)) == 10
    assert server.billed_calls == 10


def test_batches_that_fit_the_queue_alone_wait_for_each_other(tmp_path):
    async def three_cells(ledger):
        async with Caller(study_at(server.url), ledger) as caller:
            await asyncio.gather(*(caller.ask_many(calls(4, cell=cell), batch=True) for cell in "abc"))

    with Queueing(room=5) as server, Ledger(str(tmp_path / "ledger")) as ledger:
        asyncio.run(three_cells(ledger))
    assert server.billed_calls == 12 and set(sizes(server)) == {4}


def test_a_queue_with_no_room_for_one_request_is_named(tmp_path):
    with Queueing(room=0) as server, pytest.raises(DriftBenchError, match="even one request"):
        ask(study_at(server.url), tmp_path / "ledger", calls(4), batch=True)
    assert sizes(server) == [4, 4, 2, 1]
