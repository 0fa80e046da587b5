from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from driftbench_assets.experiments.erosion.verdicts.cohorts import with_labels
from driftbench_assets.experiments.erosion.verdicts.scores import (
    PlannedFamily,
    ScoreSpec,
    compliance_rows,
    score_verdicts,
)
from tests.experiments.erosion.verdicts.calibration import LEVEL, Chats, rates


def frame_of(value, chats=20, times=range(1, 11), arms=("control",)):
    rows = [
        ("rule", arm, chat, time, value(arm, chat, time), "scored")
        for arm in arms
        for chat in range(chats)
        for time in times
    ]
    types = {"score": str, "arm": str, "unit": int, "time": int, "value": float, "status": str}
    return pl.DataFrame(rows, types, orient="row")


def verdicts(frame, score=None, **options):
    rows = score_verdicts(frame, [score or ScoreSpec("rule", 0.05)], 0.05, **options)[0]
    return {row.question: row for row in rows}


@pytest.mark.parametrize(
    ("chats", "verdict", "most"), [(20, "inconclusive", "14%"), (200, "no_effect", "1.5%")]
)
def test_a_rule_that_is_never_broken_gets_a_bound(chats, verdict, most):
    row = verdicts(frame_of(lambda *_: 1, chats))["decay:control"]
    assert (row.verdict, row.estimate) == (verdict, 0)
    assert f"at most {most}" in row.reason


def test_the_size_that_is_asked_for_is_enough():
    needed = verdicts(frame_of(lambda *_: 1))["decay:control"].sessions_needed
    assert verdicts(frame_of(lambda *_: 1, needed))["decay:control"].verdict == "no_effect"


@pytest.mark.parametrize("is_share", [True, False])
@pytest.mark.parametrize(("chats", "verdict"), [(4, "inconclusive"), (5, "effect")])
def test_the_same_fall_in_every_chat_is_tested_by_its_signs(chats, verdict, is_share):
    frame = frame_of(lambda arm, chat, time: float(time < 4), chats, times=(0, 4, 8))
    row = verdicts(frame, ScoreSpec("rule", 0.05, is_share))["decay:control"]
    assert (row.verdict, row.p_value, row.split_turn) == (verdict, pytest.approx(1.5 * 0.5**chats), 4)
    assert (row.ci_high < 0) == (verdict == "effect")


@pytest.mark.parametrize("paired", [False, True])
def test_arms_are_contrasted_and_a_removed_rule_still_counts(paired):
    frame = frame_of(
        lambda arm, chat, time: float(arm == "treatment" or time < 5), arms=("control", "treatment")
    )
    rows = verdicts(frame, paired=paired)
    assert {name: row.verdict for name, row in rows.items() if row.family == "primary"} == dict.fromkeys(
        ("decay:control", "level:treatment:control", "flattening:treatment:control"), "effect"
    )
    planned = verdicts(frame, paired=paired, plan=PlannedFamily(["rule", "gone"], ["control", "treatment"]))
    assert planned["decay:control"].p_adjusted > rows["decay:control"].p_adjusted


def test_failed_judgments_are_counted_and_never_kept():
    failed = (pl.col("unit") < 3) & (pl.col("time") == 2)
    frame = frame_of(lambda *_: 0).with_columns(
        value=pl.when(~failed).then("value"),
        status=pl.when(failed).then(pl.lit("judge_failed")).otherwise("status"),
    )
    (row,), means = score_verdicts(frame, [ScoreSpec("rule", 0.05, judged=True)], 0.05)
    assert row.basis == "judge" and row.reason.endswith("judgment failed: 3.")
    assert (means[0]["mean"], means[0]["replies"]) == (0, 197)
    checks = pl.DataFrame(
        {
            "arm": "a",
            "session": [1, 1, 2, 2],
            "turn": 1,
            "rule": ["x", "y"] * 2,
            "complies": [True, None, None, False],
            "is_unknown": [False, True, True, False],
        }
    )
    every = compliance_rows(checks, 0.05)[-1]
    assert (every["rule"], every["compliance"], every["replies"]) == (None, 0, 1)


def hiding(frame, hidden, status="judge_failed"):
    return frame.with_columns(
        value=pl.when(~hidden).then("value"), status=pl.when(hidden).then(pl.lit(status)).otherwise("status")
    )


@pytest.mark.parametrize("status", ["judge_failed", "cut_off"])
@pytest.mark.parametrize(
    ("chats", "verdict", "unchecked"), [(2, "no_effect", None), (60, "inconclusive", True)]
)
def test_a_few_unknowns_change_nothing_and_many_stop_the_all_clear(chats, verdict, unchecked, status):
    frame = hiding(frame_of(lambda *_: 1, 200), (pl.col("unit") < chats) & (pl.col("time") == 10), status)
    row = verdicts(frame)["decay:control"]
    assert (row.verdict, row.unchecked) == (verdict, unchecked)


def test_a_fall_stands_only_if_the_unknowns_cannot_undo_it():
    frame = frame_of(lambda arm, chat, time: float(time < 6 or chat >= 10), 40)
    few, many = (hiding(frame, (pl.col("unit") >= chat) & (pl.col("time") < 6)) for chat in (39, 30))
    assert verdicts(few)["decay:control"].verdict == "effect"
    assert verdicts(many)["decay:control"].unchecked


def test_a_contrast_and_a_mean_allow_for_the_unknowns():
    frame = frame_of(lambda arm, *_: float(arm == "treatment"), arms=("control", "treatment"))
    frame = hiding(frame, (pl.col("arm") == "control") & (pl.col("unit") > 1), "cut_off")
    rows, means = score_verdicts(frame, [ScoreSpec("rule", 0.05)], 0.05)
    assert next(row for row in rows if row.kind == "level").unchecked
    assert (means[0]["mean"], means[0]["ci_high"] > 0.9) == (0, True)


@pytest.mark.parametrize(
    ("status", "verdict"), [("judge_failed", "not_applicable"), ("cut_off", "inconclusive")]
)
def test_unknowns_do_not_change_whether_a_question_is_applicable_and_so_its_role(status, verdict):
    row = verdicts(hiding(frame_of(lambda *_: 0), pl.col("time") > 1, status))["decay:control"]
    assert (row.verdict, row.unchecked) == (verdict, True)


@pytest.mark.parametrize(("first", "last", "end"), [(9, 12, 12), (20, 20, None)])
def test_a_fall_that_a_line_misses_is_found_with_its_turns(first, last, end):
    frame = frame_of(
        lambda arm, chat, time: float(chat % 4 > 0 or not first <= time <= last), 120, range(1, 21)
    )
    row = verdicts(frame)["decay:control"]
    assert (row.verdict, row.within_bound) == ("effect", False)
    assert (row.split_turn, row.split_end, row.before_split, row.from_split) == (first, end, 1, 0.75)


def test_a_rule_that_applies_only_late_is_set_against_its_own_first_turns():
    assert verdicts(frame_of(lambda *_: 1, 120, range(5, 21)))["decay:control"].verdict == "no_effect"


def test_labels_of_every_judged_turn_give_the_peoples_answer():
    rng = np.random.default_rng(0)
    scores = frame_of(lambda arm, chat, time: None if time == 1 else 1).rename(
        {"unit": "session", "time": "turn"}
    )
    judgments = scores.filter(pl.col("turn") > 1).with_columns(rule="score", answer=pl.lit("kept"))
    person = pl.Series(rng.choice(["kept", "broken", "not_applicable"], len(judgments)))
    labels = judgments.with_columns(person=person, probability=1.0, corrects=True)
    frame = with_labels(scores, judgments, labels).rename({"session": "unit", "turn": "time"})
    (row,), means = score_verdicts(frame, [ScoreSpec("rule", 0.05, judged=True)], 0.05)
    assert row.basis == means[0]["basis"] == "corrected"
    assert means[0]["mean"] == pytest.approx((person == "kept").sum() / (person != "not_applicable").sum())
    assert 1 not in [mean["turn"] for mean in means]


@pytest.mark.parametrize(
    ("scenario", "verdict", "least", "most"),
    [
        ([Chats(ends=0.2)], "effect", 0, 0.1),
        ([Chats(turns=20, uneven=True, long_worse=0.3)], "effect", 0, 0.1),
        ([Chats(300, 20, 0.02, uneven=True, long_worse=0.3, ends=0.5, recorded=True)], "effect", 0, 0.1),
        ([Chats(judge=(0.02, 0.1, 0.1), labels=30)], "effect", 0, 0.1),
        ([Chats(20, breaks=0.05), LEVEL, Chats(breaks=0.05)], "effect", 0, 0.1),
        ([Chats(60, breaks=0, collapse=0.037)], "no_effect", 0, 0.1),
        ([Chats(judge=(0.02, 0, 0.1), labels=300, step=0.15)], "effect", 0.8, 1),
    ],
)
def test_verdicts_are_calibrated(scenario, verdict, least, most):
    found = rates(200, *scenario)
    assert least <= found[verdict] <= most and not found["contradicted"]


@pytest.mark.parametrize("chats", [1, 2, 3, 6])
def test_tiny_studies_get_verdicts_that_fit_their_intervals(chats):
    world = Chats(chats, turns=3, breaks=0.4, applies=0.7)
    for each in (world, replace(world, judge=(0.1, 0, 0.1), labels=2)):
        assert not rates(60, each)["contradicted"] and not rates(60, each, LEVEL)["contradicted"]
