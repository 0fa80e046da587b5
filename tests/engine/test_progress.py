"""Progress names the work in the user's terms, with the time left."""

import pytest

from driftbench_assets.engine import progress
from driftbench_assets.engine.progress import ProgressDisplay, time_left


@pytest.mark.parametrize(
    ("seconds", "done", "to_do", "text"),
    [
        (1, 50, 50, ""),
        (10, 10, 0, ""),
        (10, 10, 12, "about 15 s left in this step"),
        (60, 10, 30, "about 3 min left in this step"),
        (60, 1, 125, "about 2 h 5 min left in this step"),
    ],
)
def test_the_time_left_follows_the_pace_once_there_is_one(seconds, done, to_do, text):
    assert time_left(seconds, done, to_do) == text


@pytest.mark.parametrize("times", [(600, 630), (*[1] * 100, 31, 61, 91)], ids=["loading", "quick calls"])
def test_the_pace_is_that_of_the_latest_calls(times, monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    with ProgressDisplay() as display:
        display.begin("Holding chats (a)", len(times) + 6)
        for now[0] in times:
            display.advance()
    last = capsys.readouterr().err.splitlines()[-1]
    assert last == f"Holding chats (a): {len(times)} of {len(times) + 6}, about 3 min left in this step"


def test_a_run_names_its_work_and_its_models_and_no_asset(lab):
    said = lab.with_rules({"name": "e", "must_contain": ["e"]}, turns=1).cli("run").err
    assert "chats (a)" in said and "Scoring and analysing the replies (a)" in said
    assert "erosion_" not in said
