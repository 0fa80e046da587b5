import json

import pytest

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
