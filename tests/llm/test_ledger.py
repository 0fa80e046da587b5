import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC

import pytest
import sqlalchemy as sa

from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.llm import entries
from driftbench_assets.llm.caller import Caller
from driftbench_assets.llm.ledger import claims as ledger_claims
from driftbench_assets.llm.ledger.claims import Claim
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.ledger.schema import OWNERS, STATE
from driftbench_assets.llm.providers.registry import make_provider
from driftbench_assets.storage.common_tables import LLM_CALLS
from tests.llm.calling import SCHEMA, ask, call, calls, model_at, study_at
from tests.support import servers
from tests.support.stand_in import Answer, StandIn


@pytest.fixture(scope="module")
def postgres():
    with servers.postgres() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "odd ?#% name.sqlite")
    url = request.getfixturevalue("postgres")
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url.replace("postgresql+psycopg2", "postgres")


def test_any_text_survives_and_replays(location):
    with StandIn(lambda seen: Answer("a\0b\ud800c'é", served_model="m\0")) as server:
        study = study_at(server.url)
        paid = ask(study, location, calls(2, text="q\0\udc00"))
    assert paid[0].text == "a\0b\ufffdc'é"
    assert ask(study, location, calls(2, text="q\0\udc00"), offline=True) == paid
    with Ledger(location) as ledger:
        assert r"a\u0000b\ud800c" in ledger.stored([paid[0].call_id])[paid[0].call_id]["response"]
        assert ledger.calls().schema == LLM_CALLS.schema
        assert ledger.count() == 2
        assert ledger.spent_usd() == pytest.approx(sum(reply.cost_usd for reply in paid))
        assert ledger.first_calls() == {"cell": min(reply.called_at for reply in paid)}
    assert paid[0].called_at.tzinfo is UTC


def test_notes_keep_their_order_and_never_repeat(location):
    with Ledger(location) as ledger:
        for kind, value in [("lock", "b"), ("lock", "a\0"), ("other", "c"), ("lock", "b")]:
            ledger.remember(kind, value)
        assert ledger.recall("lock") == ["b", "a\0"]


def test_a_newer_format_is_refused(location):
    with Ledger(location) as ledger, ledger.writing() as connection:
        connection.execute(STATE.update().values(format_version=99))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        Ledger(location)


def test_callers_that_share_a_new_ledger_pay_once(location):
    with StandIn(latency=0.02) as server, ThreadPoolExecutor(3) as pool:
        study = study_at(server.url, "ollama")
        first, second, third = pool.map(lambda _: ask(study, location, calls(20)), range(3))
    assert first == second == third
    assert len(server.requests) == 20


def test_a_batch_is_recorded(location):
    with StandIn() as server:
        study = study_at(server.url)
        assert ask(study, location, calls(3), batch=True) == ask(study, location, calls(3), offline=True)


def test_another_hosts_claim_lasts_as_long_as_its_lease(location):
    wanted = [Claim("call", 0.25)]
    with Ledger(location) as ledger:
        with ledger.writing() as connection:
            ledger_claims.note_alive(connection, "them")
            connection.execute(OWNERS.update().values(host="elsewhere", pid=2**22 + 1))
            ledger_claims.claim(connection, "them", wanted, 1.0)
            assert ledger_claims.claim(connection, "us", wanted, 1.0)[0].kind == "wait"
            connection.execute(OWNERS.update().values(seen_at=OWNERS.c.seen_at - ledger_claims.LEASE_SECONDS))
            assert ledger_claims.claim(connection, "us", wanted, 1.0)[0].kind == "granted"
        assert ledger.presumed_usd() == 0.25


@pytest.mark.parametrize(
    "url",
    [
        "postgres://u:hunter2@127.0.0.1:{}/d",
        "mysql://u:hunter2@127.0.0.1:{}/d",
        "postgres://u:a@hunter2@127.0.0.1:{}/d",
    ],
)
def test_a_password_is_never_shown(url):
    with pytest.raises(DriftBenchError) as raised:
        Ledger(url.format(servers.free_port()))
    assert "hunter2" not in str(raised.value)


def test_another_kind_of_file_is_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text("My notes. " * 50)
    with pytest.raises(InputError, match="not a ledger"):
        Ledger(str(path))
    assert path.read_text() == "My notes. " * 50


def test_a_copy_is_complete_even_while_someone_has_the_ledger_open(tmp_path):
    with StandIn() as server, Ledger(str(tmp_path / "ledger")):
        ask(study_at(server.url), tmp_path / "ledger", calls(3))
        shutil.copy(tmp_path / "ledger", tmp_path / "copy")
    with Ledger(str(tmp_path / "copy")) as copy:
        assert copy.count() == 3


def test_a_full_disk_stops_the_calls_and_damages_nothing(tmp_path, monkeypatch):
    path, connect = tmp_path / "ledger", sqlite3.connect

    def cramped(*args, **options):
        connection = connect(*args, **options)
        connection.execute("PRAGMA max_page_count = 40")
        return connection

    with StandIn(lambda seen: "long " * 2000) as server:
        study = study_at(server.url, concurrency=2)
        with monkeypatch.context() as patch, pytest.raises(DriftBenchError, match="Free some space"):
            patch.setattr(sqlite3, "connect", cramped)
            ask(study, path, calls(30))
        with Ledger(str(path)) as ledger:
            assert 0 < ledger.count() < 30
        assert len(ask(study, path, calls(30))) == 30
    assert len(server.requests) <= 32


def test_an_unreadable_reply_is_stored_and_not_paid_for_again(tmp_path):
    with StandIn(lambda seen: Answer(raw={"content": [{"novel": "shape"}]})) as server:
        for _ in range(2):
            with pytest.raises(DriftBenchError, match="kept in the ledger"):
                ask(study_at(server.url, "anthropic"), tmp_path / "ledger", [call()])
    assert len(server.requests) == 1


def key(wanted, url="http://127.0.0.1:1", seed=1, provider="anthropic", **settings):
    model = model_at(url, provider, **settings)
    return entries.prepare(wanted, model, make_provider(model), seed).call_id


def test_the_key_covers_what_makes_a_sample_and_nothing_else():
    base = call(schema=SCHEMA, temperature=1.0)
    assert key(base) == key(replace(base, cell="other"), "http://127.0.0.1:2", concurrency=3)
    assert key(base, provider="openai") == key(call(schema=SCHEMA, temperature=1), provider="openai")
    reordered = SCHEMA | {"properties": dict(reversed(SCHEMA["properties"].items()))}
    changed = [replace(base, **{name: "other"}) for name in ("model", "arm", "replicate")]
    changed += [call(schema=reordered, temperature=1.0), call(schema=SCHEMA, temperature=0.5)]
    assert len({key(base), key(base, seed=2), key(base, id="claude-x"), *map(key, changed)}) == 8


def test_keys_are_the_same_in_every_release():
    keys = [key(call(schema=SCHEMA), provider=name)[:12] for name in ("anthropic", "openai", "ollama")]
    assert keys == ["24acee65ebbd", "59d3f9db0a2e", "e3811da2df56"]


def test_a_replay_loads_no_sdk(tmp_path):
    with StandIn() as server:
        ask(study_at(server.url), tmp_path / "ledger", calls(2))
    with Ledger(str(tmp_path / "ledger")) as ledger:
        caller = Caller(study_at(server.url, api_key_env="UNSET_KEY"), ledger)
        assert caller.recorded(call(1)) and caller.recorded(call(2)) is None
    script = (
        "import sys; from tests.llm.calling import *;"
        f"ask(study_at({server.url!r}, api_key_env='UNSET_KEY'), sys.argv[1], calls(2));"
        "assert not {'anthropic', 'openai', 'ollama', 'genai_prices'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "ledger"], check=True)
