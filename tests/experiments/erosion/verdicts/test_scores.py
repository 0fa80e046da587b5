from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from driftbench_assets.experiments.erosion.verdicts.cohorts import with_labels
from driftbench_assets.experiments.erosion.verdicts.scores import (
    Plan,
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
    planned = verdicts(frame, paired=paired, plan=Plan(["rule", "gone"], ["control", "treatment"]))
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
