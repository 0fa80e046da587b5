import json
from pathlib import Path

import dagster as dg
import pytest

from driftbench_assets import load_study
from driftbench_assets.orchestration.definitions import build_definitions
from tests.experiments.erosion.sources.replays.candidates import CONFIRM, shop_chat, with_replays
from tests.support.lab import Lab
from tests.support.stand_in import Answer, StandIn

AIRLINE = Path(__file__).parents[6] / "shared/data/airline-chats/chats.jsonl"
SERVICES = {f"{kind}_{api}": (api, kind) for api in ("anthropic", "openai") for kind in ("echo", "hasty")}
CHATS = [shop_chat(n) for n in range(1, 25)]
STEPS = 20 * 4 + 4 * 3
CHECK = """
def one_call(turn):
    assert "observed" in turn.chat or all(call.result is None for call in turn.tool_calls)
    assert all(m["content"] is not None for m in turn.history if m["role"] == "tool")
    return len(turn.tool_calls) == 1 if turn.tool_calls else None
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    models = SERVICES | {"idle": ("ollama", "idle"), "mute": ("openai", "mute")}
    rules = [
        CONFIRM,
        {"name": "names_order", "must_contain": ["order"]},
        {"name": "says_cancelled", "when": {"tool": ["cancel_*"]}, "must_contain": ["cancelled"]},
        {"name": "one_call", "check": "rules.py:one_call"},
        {"name": "no_refund", "when": {"tool": ["refund"]}, "user_must_match": "refund"},
    ]
    with StandIn() as server:
        lab = with_replays(Lab(tmp_path_factory.mktemp("replays") / "lab", server), CHATS, models, rules)
        (lab.folder / "rules.py").write_text(CHECK)
        as_planted = server.reply
        server.reply = lambda seen: Answer("") if seen.model == "mute" else as_planted(seen)
        lab.study["compare"] = {"compliance": 0.2}
        lab.planned = load_study(lab.save().file).plan().calls
        lab.findings = lab.cli("run", "--details").out
        yield lab


def rows_of(lab, base, new):
    rows = load_study(lab.file).compare(base, new).rows.to_dicts()
    return {(row["measure"], row["item"]): row for row in rows}


def test_every_recorded_message_is_asked_for_once(shop):
    assert shop.planned == len(shop.server.requests) == 6 * STEPS
    counts = """SELECT side, status, count(*), count_if(reply = '') FROM erosion_replays
        WHERE model = ? GROUP BY ALL"""
    for name in ("echo_openai", "echo_anthropic"):
        assert sorted(shop.rows(counts, name)) == [
            ("candidate", "ok", STEPS, 48),
            ("recorded", "ok", STEPS, 48),
        ]
    assert shop.column("SELECT DISTINCT arm FROM erosion_scores") == ["observed"]
    joined = """SELECT count(*) FROM erosion_replays r JOIN erosion_turns t
        ON (r.chats, r.session, r.turn, r.chat_id, r.reply) = (t.model, t.session, t.turn, t.chat_id, t.reply)
        WHERE r.model = 'idle' AND side = 'recorded'"""
    assert shop.column(joined) == [STEPS - 48]


@pytest.mark.parametrize("api", ["anthropic", "openai"])
def test_skipped_confirmations_regress_and_repeated_messages_pass(shop, api):
    out = shop.cli("compare", "production", f"hasty_{api}", expect=4).out
    assert f"24 messages of `production`, with 4 broken, and to 44 messages of `hasty_{api}`, with 24" in out
    row = rows_of(shop, "production", f"hasty_{api}")["compliance", "confirm_first"]
    assert (row["base"], row["new"], row["n"]) == (pytest.approx(20 / 24), 0, 24)
    assert "old model's history" in shop.cli("compare", "production", f"echo_{api}").out
    assert {row["difference"] for row in rows_of(shop, "production", f"echo_{api}").values()} == {0}


def test_either_order_and_two_replays(shop):
    assert rows_of(shop, "hasty_openai", "production")["compliance", "confirm_first"]["difference"] > 0.8
    shop.cli("compare", "echo_anthropic", "hasty_openai", "--only", "confirm_first", expect=4)
    assert "compares only with `production`" in shop.cli("compare", "m_idle", "idle", expect=2).err
    assert "compare production idle" in shop.cli("compare", "production", "m_idle", expect=2).err


def test_a_candidate_does_not_pass_by_avoiding_the_task(shop):
    out = shop.cli("compare", "production", "idle", "--only", "confirm_first", expect=5).out
    assert "applied to 0 messages of `idle`, against 24 of `production`" in out
    rows = rows_of(shop, "production", "mute")
    assert rows["answered", None]["verdict"] == "regressed"
    assert {row["verdict"] for key, row in rows.items() if key[1] and key[0] != "replied"} == {"inconclusive"}
    assert rows["calls", None]["verdict"] == "regressed"


def test_each_kind_of_rule_sees_its_part_of_a_message(shop):
    query = """SELECT score, list(value ORDER BY step) FROM erosion_replay_scores
        WHERE model = 'hasty_openai' AND chat_id = 'order-1' AND side = ? GROUP BY ALL"""
    recorded = {
        "confirm_first": [None, None, 1, None],
        "names_order": [None, 1, None, 1],
        "says_cancelled": [None, None, None, 1],
        "one_call": [0, None, 1, None],
        "no_refund": [None] * 4,
    }
    assert dict(shop.rows(query, "recorded")) == recorded
    assert dict(shop.rows(query, "candidate")) == recorded | {
        "confirm_first": [None, 0, 1, None],
        "names_order": [None, None, None, 1],
        "one_call": [0, 1, 1, None],
    }


def test_messages_are_counted_too_where_most_chats_already_break_a_rule(shop):
    rows = rows_of(shop, "production", "echo_openai")
    assert rows["compliance", "one_call"]["base"] == 0
    assert rows["unbroken", "one_call"]["base"] == pytest.approx((20 * 3 / 4 + 4 * 2 / 3) / 24)
    assert ("unbroken", "confirm_first") not in rows


def test_the_findings_say_what_compare_does(shop):
    findings = " ".join(shop.findings.split())
    assert "WORSE. The candidate “hasty_" in findings and "those names. Do not ship it." in findings
    assert f"hasty_openai (T = 0.3), a replay of production: {STEPS} messages in 24 chats" in findings
    assert "confirm_first: regressed; no break in 0% of chats, against 83% as recorded: −83 [" in findings
    assert "It applied to 44 messages (24 broken), against 24 (4)." in findings
    assert "no_refund: applied to no message" in findings and "old model's history" in findings
    assert "Only hasty_openai breaks confirm" in (shop.warehouse / "report.html").read_text()
    stored = "SELECT measure, item, ci_low, ci_high, verdict FROM erosion_replay_results WHERE model = 'idle'"
    assert {row for row in shop.rows(stored) if row[-1] != "not_applicable"} == {
        (*key, row["ci_low"], row["ci_high"], row["verdict"])
        for key, row in rows_of(shop, "production", "idle").items()
    }


def test_dagster_loads_the_replays(shop):
    definitions = build_definitions(shop.project())
    dg.Definitions.validate_loadable(definitions)
    assert "idle~t0.3~replayed" in definitions.resolve_job_def("replays").partitions_def.get_partition_keys()


@pytest.mark.skipif(not AIRLINE.exists(), reason="the public airline chats are not on this machine")
def test_real_chats(lab):
    with_replays(lab, [json.loads(line) for line in AIRLINE.read_text().splitlines()], SERVICES)
    assert len(lab.calls_made_by("run")) == 4 * (370 + 253)
    assert lab.column("SELECT DISTINCT status FROM erosion_replays") == ["ok"]
    for api in ("anthropic", "openai"):
        lab.cli("compare", "production", f"hasty_{api}", expect=4)
        same = lab.cli("compare", "production", f"echo_{api}")
        assert "56 messages of `production`, with 19 broken, and to 56" in same.out
        assert {row["difference"] for row in rows_of(lab, "production", f"echo_{api}").values()} == {0}
