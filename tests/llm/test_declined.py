"""A filtered prompt or a missed schema is one call's outcome, unless nearly every call ends so."""

import asyncio
import json

import pytest

from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.llm import declined, requirements
from driftbench_assets.llm.caller import Caller
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.retries import from_status
from tests.llm.calling import PRICE, SCHEMA, ask, call, calls, model_at, study_at
from tests.support.stand_in import Answer, StandIn

FLAGGED = 'This model requires moderation. Your input was flagged for "violence".'
AZURE = Answer("The response was filtered.", http_status=400, error_code="content_filter")
BLOCKED = Answer("Output blocked by content filtering policy", http_status=400)
MISSED = Answer("Failed to generate JSON.", http_status=400, error_code="json_validate_failed")
IN_A_200 = Answer(raw={"error": {"code": 403, "message": FLAGGED}})


def only_for(text, answer):
    return lambda seen: answer if text in seen.messages[-1][1] else "Fine"


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize(
    ("provider", "answer", "status"),
    [
        ("openai", AZURE, "refused"),
        ("anthropic", BLOCKED, "refused"),
        ("openai", Answer(FLAGGED, http_status=403), "refused"),
        ("openai", IN_A_200, "refused"),
        ("openai", MISSED, "ok"),
    ],
)
def test_one_declined_call_is_recorded_and_the_rest_go_on(tmp_path, provider, answer, status, batch):
    with StandIn(only_for("Question 1", answer)) as server:
        study = study_at(server.url, provider, usd_per_mtok=PRICE)
        replies = ask(study, tmp_path / "ledger", calls(3), batch)
        assert ask(study, tmp_path / "ledger", calls(3), batch, offline=True) == replies
    assert [reply.status for reply in replies] == ["ok", status, "ok"] and len(server.requests) == 3
    most_input = requirements.most_tokens(study.models["m"], call().request)
    assert 0 < replies[1].cost_usd <= (1.25 * most_input + 5 * 32) / 1e6 + 1e-12


def test_a_filtered_prompt_is_charged_no_output(tmp_path):
    with StandIn(lambda seen: AZURE) as server:
        (reply,) = ask(
            study_at(server.url, usd_per_mtok=PRICE), tmp_path / "ledger", calls(1, max_tokens=9000)
        )
    assert reply.cost_usd < 200 / 1e6


def test_an_output_that_the_server_rejected_is_kept_but_is_no_json():
    body = json.dumps({"error": {"code": "json_validate_failed", "failed_generation": '{"zone": "low"}'}})
    record = declined.as_record(from_status(400, body), model_at("http://127.0.0.1:1"))
    assert declined.completion(record).text == 'json_validate_failed: {"zone": "low"}'


def test_an_error_that_only_quotes_a_filter_still_stops_the_model(tmp_path):
    quoting = Answer(raw={"error": {"code": 400, "message": "Bad role.", "input": FLAGGED}})
    with StandIn(lambda seen: quoting) as server, pytest.raises(InputError, match="Bad role"):
        ask(study_at(server.url), tmp_path / "ledger", calls(1))


def test_many_samples_of_a_filtered_first_prompt_do_not_stop_the_model(tmp_path):
    wanted = [call(number, text=f"Prompt {number // 30}", schema=SCHEMA) for number in range(60)]
    with StandIn(only_for("Prompt 0", AZURE)) as server:
        replies = ask(study_at(server.url, concurrency=2), tmp_path / "ledger", wanted)
    assert [reply.status for reply in replies] == ["refused"] * 30 + ["ok"] * 30


def test_a_rerun_that_lacks_only_filtered_calls_finishes(tmp_path):
    with StandIn() as server:
        ask(study := study_at(server.url), tmp_path / "ledger", calls(10))
        server.reply = lambda seen: AZURE
        assert sum(reply.status == "refused" for reply in ask(study, tmp_path / "ledger", calls(50))) == 40


@pytest.mark.parametrize(("count", "batch"), [(4, False), (80, False), (30, True)])
@pytest.mark.parametrize(("answer", "cause"), [(AZURE, "content filter"), (MISSED, "missed the schema")])
def test_nearly_all_declined_stops_and_is_asked_again_once_mended(tmp_path, count, batch, answer, cause):
    location = tmp_path / "ledger"
    with StandIn(lambda seen: answer) as server:
        study = study_at(server.url, concurrency=4)
        with pytest.raises(DriftBenchError, match=f"is stopped.*{cause}"):
            ask(study, location, calls(count), batch)
        assert len(server.requests) <= 30
        with Ledger(str(location)) as ledger:
            assert ledger.spent_usd() == 0 and ledger.presumed_usd() > 0
        server.reply = lambda seen: "Fine"
        assert {reply.text for reply in ask(study, location, calls(count), batch)} == {"Fine"}


def test_a_study_recovers_from_a_filter_on_everything_and_finishes_with_one_on_a_prompt(lab):
    lab.with_schema(min_validity=0.1).server.reply = lambda seen: AZURE
    stopped = lab.cli("run", expect=None)
    assert stopped.code and "is stopped" in " ".join(stopped.err.split())
    filtered = lab.server.requests[0].messages
    lab.server.reply = lambda seen: AZURE if seen.messages == filtered else lab.server.varied_reply(seen)
    lab.cli("run")
    assert lab.rows("SELECT count(DISTINCT prompt_id) FROM schema_samples WHERE status = 'refused'") == [(1,)]
    assert not lab.calls_made_by("run")


def test_a_study_recovers_when_a_stop_withdraws_records_that_its_warehouse_knows(lab):
    lab.with_schema(min_validity=0.1).server.reply = lambda seen: (
        AZURE if seen.messages == lab.server.requests[0].messages else lab.server.varied_reply(seen)
    )
    lab.study["schema"]["runs"][0]["samples"] = 1
    lab.cli("run")
    lab.study["schema"]["runs"][0]["samples"] = 12
    lab.server.reply = lambda seen: AZURE
    assert "is stopped" in " ".join(lab.cli("run", expect=None).err.split())
    lab.study["schema"]["runs"][0]["samples"] = 2
    lab.server.reply = lab.server.varied_reply
    lab.cli("run")
    assert lab.rows("SELECT count(*) FROM schema_samples WHERE status = 'refused'") == [(0,)]


def test_a_stop_keeps_the_records_of_a_cell_that_finished(tmp_path):
    async def one_cell_after_another(ledger):
        async with Caller(study, ledger) as caller:
            await caller.ask_many(calls(3))
            server.reply = lambda seen: AZURE
            await caller.ask_many(calls(40, cell="other"))

    with StandIn(only_for("Question 1", AZURE)) as server, Ledger(str(tmp_path / "ledger")) as ledger:
        study = study_at(server.url, concurrency=2)
        with pytest.raises(DriftBenchError, match="is stopped"):
            asyncio.run(one_cell_after_another(ledger))
        assert ledger.count() == 3
        replayed = ask(study, ledger.label, calls(3), offline=True)
    assert [reply.status for reply in replayed] == ["ok", "refused", "ok"]
