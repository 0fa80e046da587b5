"""Falls that a slow rollout, or the loss of the chats' times, would hide from `no_shift`."""

import json
from collections import namedtuple
from datetime import date

import polars as pl
import pytest

from driftbench_assets.experiments.erosion.scoring.outcomes import FIELD
from driftbench_assets.experiments.erosion.verdicts.shifts import shift_rows
from tests.support.scoring import assistant, user

RULE = namedtuple("Rule", "name bound judged")("rule", 0.025, False)


def verdict(field, late_chats, late_have_times=True):
    """Of 100 chats a day, 20 and later `late_chats` have the value "b". Half of those break the rule."""
    rows = [
        (date(2026, 11, day) if day <= 10 or late_have_times else None, "ab"[bad], bad and n % 2 == 0)
        for day in range(1, 21)
        for n in range(100)
        for bad in [n < (20 if day <= 10 else late_chats)]
    ]
    outcomes = pl.DataFrame(rows, ["day", FIELD + field, "broken"], orient="row").with_row_index("unit")
    outcomes = outcomes.with_columns(score=pl.lit("rule"), applied=1, unknown=False, unseen=False)
    return shift_rows(outcomes, [RULE], 0.05)[1][0]["verdict"]


@pytest.mark.parametrize(("field", "found"), [("tier", "mix"), ("bot", "unchecked"), ("model", "shift")])
def test_only_a_change_of_users_excuses_a_large_fall(field, found):
    assert (verdict(field, 60), verdict(field, 20)) == (found, "none_shown")


def test_chats_that_lost_their_times_hide_no_fall():
    assert (verdict("tier", 60, False), verdict("tier", 20, False)) == ("unchecked", "none_shown")


def test_a_new_file_does_not_clear_the_alert_of_a_rule_that_waits_for_the_judge(lab):
    def write_day(day):
        chats = (
            {"id": f"{day}-{n}", "created_at": f"2026-11-{day:02}T09:00:00"}
            | {"messages": [user("Hi"), *assistant("Go away" if day > 7 else "Welcome")]}
            for n in range(30)
        )
        (lab.folder / "logs" / f"{day}.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))

    (lab.folder / "logs").mkdir()
    for day in range(1, 15):
        write_day(day)
    lab.server.reply = lambda seen: json.dumps(
        {"quotation": "", "answer": "broken" if "Go away" in seen.messages[-1][1] else "kept"}
    )
    rules = [{"name": "polite", "judge": "Is polite."}]
    lab.study["erosion"] = {"transcripts": [{"name": "log", "path": "logs"}], "rules": rules, "judge": "a"}
    lab.cli("run")
    assert lab.column("SELECT verdict FROM erosion_shift_tests") == ["shift"]
    write_day(15)
    lab.cli("run", "--model", "log")
    ((passed, detail),) = lab.rows("SELECT passed, detail FROM gates WHERE gate = 'no_shift'")
    assert not passed and "8 November" in detail and "waiting for the judge" in detail
