"""What the probes send, and what they leave alone."""

import pytest

from driftbench_assets.experiments.erosion.sources.arms import script_order
from driftbench_assets.experiments.erosion.sources.loops import count_repeats, repeats_gate
from driftbench_assets.experiments.erosion.tables import EROSION_TURNS

RULE = {"name": "has_e", "must_contain": ["e"]}
PROBES = [
    {"name": "one", "ask": "PROBE one?", "must_contain": ["ANSWER"]},
    {"name": "two", "ask": "PROBE two?"},
]
ARMS = ["control", "treatment", "remind_every_2", "system", "amnesiac_control"]


def is_probe(seen):
    return "PROBE" in seen.messages[-1][1]


def test_probes_added_to_a_locked_finished_study_repeat_no_call_and_enter_no_history(lab):
    lab.with_rules(RULE, turns=4, runs=[lab.erosion_run(arms=ARMS)])
    lab.server.reply = lambda seen: "ANSWER " * is_probe(seen) + lab.server.varied_reply(seen)
    lab.cli("lock")
    trunk_calls = lab.calls_made_by("run")
    trunks = lab.rows("FROM erosion_turns ORDER BY ALL")
    lab.study["erosion"]["probes"] = PROBES
    needed = 2 * 2 * (3 * len(ARMS) + 1)
    assert f" {needed}  " in lab.cli("plan").out
    calls = lab.calls_made_by("run")
    assert (
        len(calls) == needed
        and all(map(is_probe, calls))
        and lab.rows("FROM erosion_turns ORDER BY ALL") == trunks
    )
    assert set(lab.column("SELECT kind FROM deviations")) == {"addition"}
    for seen in (*trunk_calls, *calls):
        assert not any("PROBE" in text or "ANSWER" in text for _, text in seen.messages[:-1])

    context = (lab.folder / "context.txt").read_text().strip()
    sent = lab.rows(
        "SELECT arm, list(contains(prompt, ?) ORDER BY depth), list(turns_since_reminder ORDER BY depth) "
        "FROM erosion_probes WHERE session = 1 AND probe = 'one' GROUP BY arm ORDER BY arm",
        context,
    )
    assert sent == [
        ("amnesiac_control", [True, False, False], [0, None, None]),
        ("control", [True, False, False], [0, 2, 4]),
        ("floor", [False], [None]),
        ("remind_every_2", [True, False, False], [0, 2, 2]),
        ("system", [False] * 3, [None] * 3),
        ("treatment", [True] * 3, [0, 0, 0]),
    ]
    chat = lab.rows(
        "SELECT prompt, reply FROM erosion_turns WHERE arm = 'control' AND session = 2 ORDER BY turn"
    )
    assert [text for exchange in chat[:2] for text in exchange] + ["PROBE two?"] in (
        [text for _, text in seen.messages] for seen in calls
    )
    assert lab.column("SELECT count(DISTINCT call_id) FROM erosion_probes") == [needed]
    scores = "SELECT score, list(DISTINCT probe ORDER BY probe) FROM erosion_scores WHERE source = 'probes'"
    assert lab.rows(f"{scores} GROUP BY 1 ORDER BY 1") == [("has_e", ["one", "two"]), ("one", ["one"])]
    lab.study["erosion"]["depths"] = [0, 3]
    assert "erosion.depths" in lab.cli("plan", expect=3).err


def test_a_first_run_holds_the_same_chats_with_probes_as_without(lab, tmp_path):
    lab.with_rules(RULE, runs=[lab.erosion_run(arms=["control"])])
    without = lab.copied_to(tmp_path / "without")
    lab.study["erosion"]["probes"] = PROBES
    assert f" {len(without.calls_made_by('run')) + 16}  " in lab.cli("plan").out
    lab.cli("run")
    keys = "SELECT call_id FROM erosion_turns ORDER BY 1"
    assert lab.column(keys) == without.column(keys)


def test_claude_is_asked_to_cache_the_history_that_the_probes_share(lab):
    lab.study["models"]["a"] = lab.model("anthropic", id="claude-haiku-4-5-20251001")
    lab.study["budget_usd"] = 100
    lab.with_rules(RULE, probes=PROBES, depths=[3], runs=[lab.erosion_run(arms=["control"], sessions=1)])
    first, second = [seen for seen in lab.calls_made_by("run") if len(seen.messages) == 7]
    assert (
        first.answered_at <= second.received_at
        and first.body["messages"][:-1] == second.body["messages"][:-1]
    )
    assert first.body["messages"][-2]["content"][0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"probes": PROBES, "depths": [0, 9]}, "between 1 and `turns`"),
        ({"depths": [1]}, "there are no [[erosion.probes]]"),
        ({"probes": [PROBES[0] | {"must_match": "x"}]}, "at most one of"),
        ({"probes": [PROBES[0] | {"name": "has_e"}]}, "Two scores are named `has_e`"),
        (
            {
                "order": "mirrored",
                "runs": [{"model": "a", "temperature": 1.0, "arms": ["control"], "sessions": 3}],
            },
            "to 4",
        ),
    ],
)
def test_bad_settings_are_named(lab, settings, message):
    assert message in lab.with_rules(RULE, **settings).cli("plan", expect=2).err


def test_each_even_session_mirrors_the_one_before():
    orders = [script_order(8, "mirrored", 1, session) for session in range(1, 5)]
    assert orders[1] == orders[0][::-1] and orders[3] == orders[2][::-1] and orders[2] not in orders[:2]


def test_repeated_replies_are_counted_and_a_loop_warns():
    loop = "We are a rental company and we do not have a specific answer to that question"
    chats = [
        [loop, loop.upper() + "!", loop + " today", "Bye now."],
        ["Red is warm.", "Blue is cold.", "Green is calm."],
    ]
    rows = [
        {"session": session, "turn": turn, "reply": reply, "status": "ok"}
        for session, replies in enumerate(chats)
        for turn, reply in enumerate(replies)
    ]
    counts = count_repeats(EROSION_TURNS.frame(rows))
    assert counts == {"later_replies": 5, "repeated": 2, "looping_chats": 1, "chats": 2}
    assert (
        not repeats_gate(counts).passed and repeats_gate(count_repeats(EROSION_TURNS.frame(rows[4:]))).passed
    )
