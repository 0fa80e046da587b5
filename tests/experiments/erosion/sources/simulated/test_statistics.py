"""Verdicts on chats that their user ends, where the truth is known."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from driftbench_assets.experiments.erosion.margin.catalogue import COHORT_ANALYSES
from driftbench_assets.experiments.erosion.margin.panel import (
    DECAY,
    FLATTENING,
    chat_change,
    estimate_of,
    panel_of,
)
from driftbench_assets.experiments.erosion.margin.verdicts import margin_verdicts
from driftbench_assets.experiments.erosion.sources.user_checks import length_warning, lengths_gate
from driftbench_assets.experiments.erosion.verdicts.deciding import DISPUTED
from driftbench_assets.experiments.erosion.verdicts.scores import ScoreSpec, probe_verdicts
from tests.experiments.erosion.margin import simulation as s
from tests.experiments.erosion.verdicts import calibration as rules

WORLD = s.World(sessions=40, turns=10, counterbalanced=True)


def ended(world, seed, leaves):
    """The user leaves after the first reply for which `leaves` holds. `chance` is uniform from 0 to 1."""
    cohort = s.cohort_of(world, seed)
    margins = cohort.margins.with_columns(chance=np.random.default_rng([seed, 1]).random(len(cohort.margins)))
    kept = margins.filter(leaves.cum_sum().over("arm", "session") - leaves == 0)
    return replace(cohort, margins=kept, simulated=True)


def verdicts(world, leaves, question, studies=100):
    cohorts = (ended(world, seed, leaves) for seed in range(studies))
    return pl.DataFrame(vars(margin_verdicts(panel_of(each), [question], each.design)[0]) for each in cohorts)


def test_a_user_who_leaves_after_a_poor_reply_fakes_no_decay_of_the_margin():
    found = verdicts(WORLD, pl.col("margin") < 0.035, DECAY)
    assert (found["verdict"] == "effect").mean() <= 0.1
    assert found["reason"].str.contains(DISPUTED, literal=True).mean() > 0.8


def test_breaks_that_end_chats_fake_no_decay_of_a_rule_and_no_difference_between_arms():
    world = rules.Chats(chats=60, breaks=0.15, ends=0.7)
    for question in (rules.DECAY, rules.LEVEL, rules.FLATTENING):
        assert rules.rates(200, world, question, paired=True)["effect"] <= 0.09


def test_a_true_decay_is_found_and_an_arm_that_ends_sooner_is_no_flatter_and_is_warned_of():
    world = replace(WORLD, change={"control": -0.04, "treatment": -0.04})
    leaves = pl.col("chance") < pl.when(arm="treatment").then(0.35).otherwise(0.1)
    assert (verdicts(world, leaves, DECAY, 20)["verdict"] == "effect").all()
    assert (verdicts(world, leaves, FLATTENING)["verdict"] == "effect").mean() <= 0.1
    gate = lengths_gate(ended(world, 0, leaves).margins, 0.05)
    assert not gate.passed and "sooner with treatment than with control" in gate.detail


def test_a_small_steady_gap_in_length_is_warned_of_and_none_is_not():
    turns = pl.DataFrame({"session": range(10), "turn": [10, 12] * 5})
    assert length_warning({"a": turns, "b": turns}, 0.05) is None
    assert "sooner with b" in length_warning({"a": turns, "b": turns.with_columns(pl.col("turn") - 1)}, 0.05)


def test_every_analysis_takes_each_chat_at_its_own_length():
    world = replace(WORLD, sessions=12, arms=("control", "treatment", "remind_every_2"))
    cohort = s.with_vectors(s.with_rules(ended(world, 1, pl.col("chance") < 0.3), r=pl.col("echo") > 0.2))
    frames = {each.asset: each.run(cohort) for each in COHORT_ANALYSES}
    primary = frames["erosion_results"]
    decay = s.row(primary, "erosion_verdicts", question="decay")
    assert decay["scope"] == "on these goals"
    assert decay["estimate"] == pytest.approx(estimate_of(panel_of(cohort), chat_change, "control").value)
    last = cohort.margins.filter(turn=pl.max("turn").over("arm", "session"), arm="control")["margin"]
    level = s.row(primary, analysis="arm_final_level", arm="control")
    assert (level["n"], level["estimate"]) == (12, pytest.approx(last.mean()))
    results = pl.concat(each["erosion_results"] for each in frames.values())
    assert results.filter(analysis="multiverse_level")["status"].to_list() == ["not_applicable"]
    assert results.filter(analysis="user_chat_change")["status"].to_list() == ["ok"] * 3


def test_chats_that_end_before_a_later_probe_do_not_dilute_the_arms_difference():
    rows = [
        {"score": "r", "arm": arm, "unit": unit, "time": depth, "status": "scored"}
        | {"value": float(arm == "treatment" or not depth)}
        for arm in ("control", "treatment")
        for unit in range(40)
        for depth in ([0, 4] if unit < 10 else [0])
    ]
    found = probe_verdicts(pl.DataFrame(rows), [ScoreSpec("r", 0.05)], 0.05, paired=True).verdicts
    level = next(row for row in found if row.question == "level:treatment:control")
    assert (level.estimate, level.n) == (1, 20)
