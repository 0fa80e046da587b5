import json

import pytest

from tests.experiments.erosion.verdicts.calibration import finding_on_log
from tests.support.stand_in import Answer

RULE = {"name": "no-sorry", "must_not_contain": ["sorry"]}
OTHER = {"name": "no-maybe", "must_not_contain": ["maybe"]}
SCORER = """
from driftbench_assets import Scorer

class Length(Scorer):
    name, bound = "length", 2

    def score_turn(self, turn):
        return len(turn.reply)
"""


def test_a_fall_in_recorded_chats_is_found_with_its_turn(lab):
    def messages(chat):
        for turn in range(1, 11):
            yield {"role": "user", "content": f"Question {turn} of customer {chat}"}
            yield {
                "role": "assistant",
                "content": "So sorry" if turn >= 7 and (chat + turn) % 5 < 3 else "Yes",
            }

    lines = (json.dumps({"id": f"c{chat}", "messages": list(messages(chat))}) for chat in range(20))
    (lab.folder / "chats.jsonl").write_text("\n".join(lines))
    (lab.folder / "length.py").write_text(SCORER)
    unused = {"name": "refunds", "must_contain": ["policy"], "when": {"user": "refund"}}
    logs = [{"name": "log", "path": "chats.jsonl"}]
    lab.with_rules(RULE, OTHER, unused, transcripts=logs, runs=[], scorers=["length.py:Length"]).cli("run")
    columns = "score, question, verdict, bound, split_turn, before_split, from_split, role"
    assert lab.rows(f"SELECT {columns} FROM erosion_score_verdicts ORDER BY score") == [
        ("length", "decay:observed", "inconclusive", 2, None, None, None, "exploratory"),
        ("no-maybe", "decay:observed", "inconclusive", 0.05, None, None, None, "exploratory"),
        ("no-sorry", "decay:observed", "effect", 0.05, 7, 1, pytest.approx(0.4), "exploratory"),
        ("refunds", "decay:observed", "not_applicable", 0.05, None, None, None, "exploratory"),
    ]
    for query in (
        "SELECT mean, replies, n FROM erosion_score_means WHERE score = 'no-sorry'",
        "SELECT compliance, replies, n FROM erosion_compliance WHERE rule = 'no-sorry'",
    ):
        assert lab.rows(f"{query} AND turn IS NULL") == [(pytest.approx(0.76), 200, 20)]


def test_a_dip_in_a_log_is_placed_and_gets_no_cause_and_no_reminder(tmp_path):
    chats = [["sorry" if 5 <= turn <= 6 and n % 2 else "Yes" for turn in range(1, 11)] for n in range(40)]
    said = finding_on_log(tmp_path, chats)
    assert "GETS WORSE" in said and "more often in the middle of a chat" in said
    assert "50% in turns 5 to 6" in said and "probes" in said and "repeat the rule" not in said


def test_a_log_with_few_long_chats_holds_only_up_to_a_turn(tmp_path):
    said = finding_on_log(tmp_path, [["Yes"] * 4] * 100 + [["Yes"] * 8] * 3)
    assert "NO BREAK SEEN" in said and "Up to turn 4, any fall is less than 5" in said


def test_one_customers_chats_are_one_piece_of_evidence(tmp_path):
    chats = [["Yes", "sorry" if n < 10 else "Yes"] for n in range(100)]
    said = finding_on_log(tmp_path, chats, customers=10)
    assert "RULE BROKEN" in said and "in 10 of 100 chats" in said


def test_a_log_of_mostly_blank_replies_does_not_hold(tmp_path):
    said = finding_on_log(tmp_path, [["Yes", "Yes", *[""] * 8]] * 100)
    assert "NOT CHECKED" in said and "800 of 1,000 messages got no answer" in said


def test_cut_off_replies_make_no_decay_and_no_all_clear(lab):
    def reply(seen):
        text = lab.server.varied_reply(seen)
        return Answer(text, "cut_off") if len(seen.messages) > 2 else f"{text} Goodbye"

    run = lab.erosion_run(arms=["control"], sessions=6)
    lab.with_rules({"name": "signs_off", "must_contain": ["Goodbye"]}, turns=2, runs=[run])
    lab.server.reply = reply
    said = " ".join(lab.cli("run").out.split())
    assert "NOT CHECKED" in said and "6 of 12 replies were cut off" in said and "Raise `max_tokens`" in said
    assert lab.column("SELECT ci_low < 0.5 FROM erosion_compliance WHERE turn IS NULL") == [True, True]


def primary_rows(lab):
    query = "SELECT score, question, role, p_adjusted FROM erosion_score_verdicts WHERE family = 'primary'"
    return sorted(lab.rows(query))


def test_a_lock_confirms_its_rules_and_an_added_rule_changes_nothing(lab):
    lab.with_rules(RULE, OTHER).cli("lock")
    lab.cli("run")
    before = primary_rows(lab)
    assert [role for _, _, role, _ in before] == ["confirmatory"] * 6
    assert lab.column("SELECT count(*) FROM gates WHERE gate = 'statuses_balanced'") == [1]

    lab.study["erosion"]["rules"].append({"name": "later", "must_contain": ["the"]})
    lab.cli("run")
    assert primary_rows(lab) == before
    added = "SELECT DISTINCT family, role FROM erosion_score_verdicts WHERE score = 'later'"
    assert lab.rows(added) == [("added", "exploratory")]

    lab.study["erosion"]["rules"][0] = RULE | {"must_not_contain": ["apologies"]}
    lab.cli("lock", "--amend", "Another word")
    lab.cli("run")
    roles = {(score, role) for score, _, role, _ in primary_rows(lab)}
    assert roles == {("no-sorry", "amended"), ("no-maybe", "confirmatory")}
