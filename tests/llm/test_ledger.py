import json
import re
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC
from pathlib import Path

import pytest
import sqlalchemy as sa

from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.hashing import digest
from driftbench_assets.llm import entries
from driftbench_assets.llm.caller import Caller
from driftbench_assets.llm.ledger import claims as ledger_claims
from driftbench_assets.llm.ledger import parts, schema
from driftbench_assets.llm.ledger.claims import Claim
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.llm.ledger.schema import CALLS, OWNERS, PARTS, STATE
from driftbench_assets.llm.providers.registry import make_provider
from driftbench_assets.llm.types import Message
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


def chat(length):
    roles = ("user", "assistant")
    return [Message(roles[n % 2], f"{digest(n) * 3} é\0\n}}\\n[") for n in range(length)]


def long_calls():
    return [call(n, messages=tuple(chat(n))) for n in (1, 41, 43, 201)]


def bodies(study, wanted):
    model = study.models["m"]
    prepared = (entries.prepare(each, model, make_provider(model), study.seed) for each in wanted)
    return {entry.call_id: json.dumps(entry.body, separators=(",", ":")) for entry in prepared}


def as_format_1(location):
    with Ledger(location) as ledger, ledger.writing() as connection:
        for call_id in connection.execute(sa.select(CALLS.c.call_id)).scalars().all():
            is_call = CALLS.c.call_id == call_id
            connection.execute(
                CALLS.update().where(is_call).values(request="".join(ledger.requests(is_call)))
            )
        PARTS.drop(connection)
        connection.execute(STATE.update().values(format_version=1))


def format_of(location):
    with Ledger(location) as ledger, ledger.reading() as connection:
        return schema.stored_version(connection), sa.inspect(connection).has_table(PARTS.name)


@pytest.mark.parametrize("batch", [False, True])
def test_format_1_is_migrated_only_for_a_call_and_every_request_comes_back_exactly(location, batch):
    wanted = long_calls()
    with StandIn() as server, ThreadPoolExecutor(3) as pool:
        study = study_at(server.url)
        old = ask(study, location, wanted[:2])
        as_format_1(location)
        assert ask(study, location, wanted[:2]) == old
        assert format_of(location) == (1, False)
        first, second, third = pool.map(lambda _: ask(study, location, wanted, batch=batch), range(3))
    assert first == second == third and first[:2] == old
    assert format_of(location) == (2, True)
    with Ledger(location) as ledger:
        assert sorted(ledger.requests()) == sorted(bodies(study, wanted).values())


def test_a_failed_migration_changes_nothing(location, monkeypatch):
    def fail(connection):
        PARTS.create(connection)
        raise KeyboardInterrupt

    as_format_1(location)
    monkeypatch.setattr(schema, "MIGRATIONS", (schema.MIGRATIONS[0], fail))
    with Ledger(location) as ledger, pytest.raises(KeyboardInterrupt):
        ledger.migrate()
    assert format_of(location) == (1, False)


def test_the_manuals_query_gives_requests_back_and_a_lost_part_is_an_error(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/concepts/ledger-and-budget.md").read_text()
    query = re.search(r"```sqlite(.*?)```", manual, re.DOTALL)[1]
    with StandIn() as server:
        ask(study := study_at(server.url), tmp_path / "ledger", long_calls())
    with Ledger(str(tmp_path / "ledger")) as ledger:
        with ledger.writing() as connection:
            for call_id, body in bodies(study, long_calls()).items():
                assert connection.execute(sa.text(query), {"call_id": call_id}).scalar_one() == body
            connection.execute(PARTS.delete().where(PARTS.c.text.is_not(None)))
        with pytest.raises(InputError, match="damaged"):
            list(ledger.requests())


SHAPES = {
    "chat": lambda said: said,
    "trimmed": lambda said: said[len(said) // 4 :],
    "judged": lambda said: [{"content": "\n".join(each["content"] for each in said) + "\nIs it kept?"}],
    "repeating": lambda said: said[:1] * len(said),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_stored_size_grows_with_the_chat_and_not_its_square(tmp_path, shape):
    said, sizes = [each.as_dict() for each in chat(400)], []
    with Ledger(str(tmp_path / "ledger")) as ledger, ledger.writing() as connection:
        for start in (0, 200):
            ends = range(start + 1, start + 200, 2)
            sent = [json.dumps({"seed": n, "messages": SHAPES[shape](said[:n]), "n": n}) for n in ends]
            rows = parts.store(connection, [{"request": each} for each in sent])
            assert list(map(parts.RequestReader(connection).whole, (row["request"] for row in rows))) == sent
            sizes.append(len(str(connection.execute(PARTS.select()).all())))
    assert sizes[1] < 2.8 * sizes[0] and sizes[1] < sum(map(len, sent)) / 5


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
