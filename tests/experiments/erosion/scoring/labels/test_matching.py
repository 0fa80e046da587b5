"""The labels here are made by the tests, not by people."""

import polars as pl
import pytest

from driftbench_assets.experiments.erosion.report.labels import agreement_lines, agreement_section
from driftbench_assets.experiments.erosion.scoring.labels.agreement import agreement_frame
from driftbench_assets.experiments.erosion.scoring.labels.draws import Draw, sample
from driftbench_assets.experiments.erosion.scoring.labels.judged import population_of
from driftbench_assets.experiments.erosion.scoring.labels.matching import label_rows
from driftbench_assets.experiments.erosion.scoring.labels.sheet import Label
from driftbench_assets.report.selection import Cohort
from driftbench_assets.storage.common_tables import GATES, STUDY_FACTS


def judged_turns(chats=10, rules=("r",), judge=lambda session, turn: "kept"):
    return pl.DataFrame(
        {"model": "m", "temperature": 0.5, "arm": "control", "cell": "c", "session": session, "turn": turn}
        | {"rule": rule, "id": f"{rule}-{session}-{turn}", "judge": judge(session, turn)}
        for rule in rules
        for session in range(1, chats + 1)
        for turn in range(1, 5)
    )


def draw(judged, count, *earlier):
    return Draw(sheets=[], groups=sample(population_of(judged), earlier, count, 0))


def kept(ids):
    return dict.fromkeys(ids, Label("kept", "line 2"))


def summary(rows):
    return {(p, corrects): n for p, corrects, n in rows.group_by("probability", "corrects").len().rows()}


def test_one_missing_answer_stops_its_own_rule_from_correcting():
    judged = judged_turns(rules=("r", "s"))
    first = draw(judged, 20)
    rows, problems = label_rows(judged, [first], kept(first.ids[1:]), {})
    assert summary(rows.filter(rule="r")) == {(0.25, False): 10}
    assert summary(rows.filter(rule="s")) == {(0.25, True): 10}
    assert len(problems) == 1
    assert f"`r` lacks an answer for 1 of its 10 drawn turns ({first.ids[0]})" in problems[0]


def test_a_second_draw_counts_once_it_is_filled_in():
    judged = judged_turns()
    first = draw(judged, 10)
    second = draw(judged, 20, first)

    def with_answers(ids):
        return summary(label_rows(judged, [first, second], kept(ids), {})[0])

    assert with_answers(first.ids + second.ids) == {(0.75, True): 30}
    assert with_answers(first.ids + second.ids[1:]) == {(0.25, True): 10, (0.75, False): 20}
    assert with_answers(first.ids[1:] + second.ids) == {(0.75, False): 30}


def test_after_more_chats_a_draw_still_corrects_and_the_next_takes_the_new_turns():
    first, more = draw(judged_turns(), 10), judged_turns(chats=20)
    rows, problems = label_rows(more, [first], kept(first.ids), {})
    assert summary(rows) == {(0.25, True): 10, (0.0, False): 40}
    assert "No finished draw stands for 40 of the 80 turns" in problems[0]
    second = draw(more, 4, first)
    rows, problems = label_rows(more, [first, second], kept(first.ids + second.ids), {})
    assert summary(rows.filter(pl.col("session") > 10)) == {(0.1, True): 4}
    assert summary(rows.filter(pl.col("session") <= 10)) == {(0.25, True): 10}
    assert not problems


def test_a_picked_label_neither_corrects_nor_completes_a_draw():
    judged = judged_turns()
    first = draw(judged, 10)
    other = next(each for each in judged["id"] if each not in first.ids)
    rows, _ = label_rows(judged, [first], kept(first.ids[1:]), kept([first.ids[0], other]))
    assert summary(rows) == {(0.25, False): 10, (None, False): 1}
    assert rows["person"].to_list() == ["kept"] * 11


def agreement(judge, person):
    judged = judged_turns(chats=20, judge=judge)
    answers = {own: Label(person(s, t), "") for own, s, t in judged["id", "session", "turn"].rows()}
    frame = agreement_frame(label_rows(judged, [draw(judged, 80)], answers, {})[0], judged, 0.05)
    return {"erosion_judge_agreement": frame, "gates": GATES.frame(), "study_facts": STUDY_FACTS.frame()}


def test_false_alarms_that_rise_are_counted_and_warned_of():
    tables = agreement(
        lambda session, turn: "broken" if session == 1 or (session > 10 and turn > 2) else "kept",
        lambda session, turn: "broken" if session <= 2 else "kept",
    )
    frame = tables["erosion_judge_agreement"]
    assert frame["part", "first_turn", "false_alarms", "not_broken", "misses", "broken"].rows() == [
        ("all", 1, 20, 72, 4, 8),
        ("early", 1, 0, 36, 2, 4),
        ("late", 3, 20, 36, 2, 4),
    ]
    chance = 0.3 * 0.1 + 0.7 * 0.9
    assert frame["agreement", "kappa"].row(0) == pytest.approx((0.7, (0.7 - chance) / (1 - chance)))
    first, warning = agreement_lines(tables, Cohort("m", 0.5), "r")
    assert "70% of 80 labelled replies" in first
    assert "more false alarms late in the chat (56% from turn 3, against 0% before)" in warning
    assert [block.kind for block in agreement_section(tables)] == ["paragraph", "table", "caution"]


def test_a_judge_that_is_always_right_gets_no_warning():
    tables = agreement(lambda *_: "kept", lambda *_: "kept")
    assert tables["erosion_judge_agreement"]["agreement", "kappa", "miss_rate"].row(0) == (1, None, None)
    [line] = agreement_lines(tables, Cohort("m", 0.5), "r")
    assert "They found no break, so it is not known whether it would see one." in line
    assert not list(agreement_lines(tables, Cohort("m", 0.5), "other"))
