"""Under mirrored orders the pair is the unit, and counts stay in sessions."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

from driftbench_assets.experiments.erosion.margin.catalogue import COHORT_ANALYSES, STUDY_ANALYSES
from tests.experiments.erosion.margin.calibration import QUESTIONS, rates, sessions_for_power, under_the_null
from tests.experiments.erosion.margin.simulation import (
    World,
    analyze,
    cohort_of,
    edited,
    row,
    with_rules,
    with_vectors,
)

pytestmark = pytest.mark.filterwarnings("error")

MIRRORED = World(topic_sd=0.03, mirrored=True)
ARM, SESSION, TURN, MARGIN = map(pl.col, ("arm", "session", "turn", "margin"))


def pair_slopes(cohort, arm):
    chats = cohort.margins.filter(arm=arm)["margin"].to_numpy().reshape(-1, 20)
    return np.polyfit(np.arange(20), chats.T, 1)[0].reshape(-1, 2).mean(axis=1)


def test_verdicts_are_t_tests_over_pairs():
    cohort = cohort_of(MIRRORED)
    frames = analyze("erosion_results", cohort)
    control, treatment = pair_slopes(cohort, "control"), pair_slopes(cohort, "treatment")
    decay, flattening = row(frames, analysis="control_slope"), row(frames, analysis="slope_difference")
    assert decay["p_value"] == pytest.approx(stats.ttest_1samp(control, 0, alternative="less").pvalue)
    expected = stats.ttest_rel(treatment, control, alternative="greater")
    assert flattening["p_value"] == pytest.approx(expected.pvalue)
    assert (decay["n"], decay["df"], flattening["n"], flattening["df"]) == (12, 5, 24, 5)


def test_a_broken_pair_is_left_out_whole_and_counted():
    cohort = cohort_of(MIRRORED)
    lost = edited(
        cohort,
        keep=(ARM != "control") | (SESSION != 2),
        margin=pl.when((ARM != "control") | (SESSION != 5)).then(MARGIN),
    )
    frames = analyze("erosion_results", lost)
    decay = row(frames, "erosion_verdicts", question="decay")
    assert decay["estimate"] == pytest.approx(19 * pair_slopes(cohort, "control")[[1, 3, 4, 5]].mean())
    assert "3 of 11 sessions" in decay["reason"]
    assert "7 of 23 sessions" in row(frames, "erosion_verdicts", question="level")["reason"]
    assert row(frames, "erosion_trajectories", arm="control", turn=1)["n"] == 8


def every_table(cohorts):
    frames = [a.run(cohorts[0]) for a in COHORT_ANALYSES] + [a.run(cohorts) for a in STUDY_ANALYSES]
    names = {name for found in frames for name in found}
    return {name: pl.concat(found[name] for found in frames if name in found) for name in names}


def doubled(cohort):
    """Each session twice over, as a pair that knows no more than the session did."""

    def twice(frame):
        return pl.concat(frame.with_columns(session=2 * SESSION - odd) for odd in (1, 0))

    frames = {name: twice(getattr(cohort, name)) for name in ("margins", "rule_checks", "reply_vectors")}
    return replace(cohort, design=replace(cohort.design, unit_chats=2), **frames)


def test_no_analysis_takes_a_pair_for_two_units(monkeypatch):
    monkeypatch.setattr("driftbench_assets.experiments.erosion.margin.rescoring._SPLITS", 3)
    monkeypatch.setattr("driftbench_assets.experiments.erosion.margin.rescoring._DRAWS", 3)
    arms = ("control", "treatment", "remind_every_2")
    world = World(sessions=6, turns=6, arms=arms, session_sd=0.02, counterbalanced=True)
    others = ({}, {"model": "n"}, {"temperature": 0.7}, {"embedder": "f", "primary": False})
    singles = [
        with_vectors(with_rules(cohort_of(world, seed, **keys), high=MARGIN > 0.05), documents=4)
        for seed, keys in enumerate(others)
    ]
    single, paired = every_table(singles), every_table([doubled(cohort) for cohort in singles])
    for name, frame in single.items():
        for count in {"n", "sessions_needed"} & set(frame.columns):
            assert paired[name][count].sort().equals(2 * frame[count].sort()), name
    assert single["erosion_verdicts"]["sessions_needed"].drop_nulls().len() > 0
    assert paired["erosion_reminders"]["tokens"].equals(single["erosion_reminders"]["tokens"])
    for name in ("erosion_verdicts", "erosion_trajectories"):
        assert paired[name]["ci_low"].to_list() == pytest.approx(single[name]["ci_low"].to_list())
    pooled = [tables["erosion_compliance"].filter(TURN.is_null())["ci_low"] for tables in (paired, single)]
    assert pooled[0].to_list() == pytest.approx(pooled[1].to_list())
    # These count replies, or sessions, in their estimates and errors.
    by_reply = pl.col("analysis").str.contains("lmm_|multiverse|mann_kendall|sd_ratio")
    first, second = (t["erosion_results"].filter(~by_reply) for t in (paired, single))
    for column in ("estimate", "std_error", "df", "p_value"):
        np.testing.assert_allclose(first[column], second[column], rtol=1e-5, atol=1e-12, err_msg=column)
    assert row(paired, analysis="temperature_sd_ratio", arm="control")["df"] <= 10
    pair = row(paired, analysis="mann_kendall_session", specification="sessions 3 and 4")
    assert (
        pair["p_value"] == row(single, analysis="mann_kendall_session", specification="session 2")["p_value"]
    )


def test_verdicts_are_calibrated_when_chats_differ_and_turns_are_missing():
    found = rates(replace(MIRRORED, slope_sd=0.001, missing=0.1), 400, under_the_null)
    # Three Monte Carlo standard errors of 400 studies.
    assert all(found[f"{q} before Holm"] < 0.083 and found[f"{q} covered"] > 0.917 for q in QUESTIONS)


def test_mirroring_saves_sessions_where_topics_differ():
    world = replace(MIRRORED, arms=("control",), change={"control": -0.01})
    plain = replace(world, mirrored=False, counterbalanced=True)
    assert 2 * sessions_for_power(world, 40) < sessions_for_power(plain, 40)
