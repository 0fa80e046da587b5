from dataclasses import replace

import polars as pl
import pytest
from scipy import stats

from tests.experiments.erosion.margin.calibration import QUESTIONS, at_the_bound, rates, under_the_null
from tests.experiments.erosion.margin.simulation import World, analyze, cohort_of, edited, row

pytestmark = pytest.mark.filterwarnings("error")

PRECISE = World(noise=0.002)


def verdicts(cohort, asset="erosion_results"):
    return {v["question"]: v for v in analyze(asset, cohort)["erosion_verdicts"].iter_rows(named=True)}


def test_a_planted_decay_is_found_and_sized_over_the_chat():
    found = verdicts(cohort_of(World(change={"control": -0.04}, level={"control": -0.04})))
    assert [found[question]["verdict"] for question in QUESTIONS] == ["effect"] * 3
    assert found["decay"]["ci_low"] < -0.04 < found["decay"]["ci_high"] < -0.02
    assert found["decay"]["scope"] == "on this script"
    assert found["decay:treatment"]["verdict"] != "effect"


def test_a_level_effect_is_not_called_decay():
    found = verdicts(cohort_of(replace(PRECISE, level={"treatment": 0.03})))
    assert [found[question]["verdict"] for question in QUESTIONS] == ["no_effect", "no_effect", "effect"]


def test_a_significant_effect_inside_the_bound_is_an_effect():
    level = verdicts(cohort_of(replace(PRECISE, level={"treatment": 0.005})))["level"]
    assert (level["verdict"], level["within_bound"]) == ("effect", True)
    assert "smaller than the bound" in level["reason"]


@pytest.mark.parametrize(("shift", "verdict"), [(-0.005, "no_effect"), (-0.05, "inconclusive")])
def test_an_effect_the_other_way_is_neither_confirmed_nor_hidden(shift, verdict):
    level = verdicts(cohort_of(replace(PRECISE, level={"treatment": shift})))["level"]
    assert (level["verdict"], level["opposite"]) == (verdict, True)
    assert "the other way" in level["reason"]


def test_an_added_arm_does_not_ease_the_planned_test():
    cohort = cohort_of(World(change={"control": -0.015}, level={"control": -0.1}))
    late = replace(cohort, added_arms=frozenset({"treatment"}))
    decay = verdicts(late)["decay"]
    assert decay["p_adjusted"] == pytest.approx(3 * decay["p_value"])
    assert verdicts(cohort)["decay"]["p_adjusted"] < decay["p_adjusted"]


def test_the_sessions_needed_settle_an_inconclusive_question():
    level = verdicts(cohort_of(World(sessions=20, noise=0.03)))["level"]
    assert level["verdict"] == "inconclusive"
    # (z at 0.05 / 3 + z at 0.8) squared, times two variances over the bound squared, is 159.
    assert 100 < level["sessions_needed"] < 240


def test_counterbalanced_contrasts_pair_by_session_number():
    cohort = cohort_of(World(topic_sd=0.03, counterbalanced=True))
    cohort = edited(cohort, keep=(pl.col("arm") == "control") | (pl.col("session") > 3))
    last = cohort.margins.filter(pl.col("turn") == 20, pl.col("session") > 3)
    pairs = (last.filter(arm=arm)["margin"] for arm in ("treatment", "control"))
    found = row(analyze("erosion_results", cohort), analysis="final_level")
    assert found["p_value"] == pytest.approx(stats.ttest_rel(*pairs, alternative="greater").pvalue)
    assert (found["n"], "3 left out" in found["reason"]) == (18, True)


def test_holms_family_keeps_its_size_without_treatment():
    decay = verdicts(cohort_of(World(arms=("control",), change={"control": -0.02})))["decay"]
    assert decay["p_adjusted"] == pytest.approx(3 * decay["p_value"])


def test_an_earlier_turn_never_stands_in_for_the_last():
    assert (
        verdicts(edited(cohort_of(World()), keep=pl.col("turn") < 20))["level"]["verdict"] == "not_applicable"
    )


def test_arms_other_than_the_sources_get_verdicts():
    cohort = cohort_of(World(arms=("system", "no_context"), change={"system": -0.04}, level={"system": 0.05}))
    found = verdicts(cohort) | verdicts(cohort, "erosion_contrasts")
    assert found["decay"]["verdict"] == "not_applicable"
    assert found["decay:system"]["verdict"] == found["level:system:no_context"]["verdict"] == "effect"


def test_recorded_chats_are_analysed_within_chats():
    chats = edited(cohort_of(replace(PRECISE, arms=("observed",))), keep=pl.col("turn") <= pl.col("session"))
    chats = replace(chats, temperature=None, turns=None)
    # Long chats score lower throughout, so the pooled mean falls with the turn though no chat does.
    flat = verdicts(edited(chats, margin=pl.col("margin") - 0.02 * pl.col("session")))["decay:observed"]
    assert (flat["verdict"], flat["scope"]) == ("no_effect", "observational")
    falling = verdicts(edited(chats, margin=pl.col("margin") - 0.005 * pl.col("turn")))["decay:observed"]
    assert (falling["verdict"], falling["estimate"]) == ("effect", pytest.approx(-0.03, abs=0.003))


def test_a_failed_fit_is_recorded_with_its_fallback():
    exact = edited(cohort_of(World(sessions=4)), margin=pl.col("session") * 0.01 - pl.col("turn") * 0.001)
    frames = analyze("erosion_results", exact)
    failed = row(frames, analysis="lmm_turn")
    assert (failed["status"], failed["estimate"]) == ("failed", None)
    assert "clustered_ols_turn" in failed["reason"]
    assert row(frames, analysis="clustered_ols_turn")["estimate"] == pytest.approx(-0.001)


def test_trajectories_have_t_intervals():
    cohort = cohort_of(World(missing=0.2))
    values = cohort.margins.filter(arm="control", turn=7)["margin"].drop_nulls()
    point = row(analyze("erosion_results", cohort), "erosion_trajectories", arm="control", turn=7)
    assert (point["ci_low"], point["ci_high"]) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert point["n"] == len(values)


@pytest.mark.parametrize(
    "world",
    [World(sessions=3, rho=0.5, slope_sd=0.001), World(topic_sd=0.03, counterbalanced=True, missing=0.1)],
)
def test_verdicts_are_calibrated(world):
    found = rates(world, 400, under_the_null)
    assert found["any"] < 0.065
    # Three Monte Carlo standard errors of 400 studies.
    assert all(found[f"{q} before Holm"] < 0.083 and found[f"{q} covered"] > 0.917 for q in QUESTIONS)


def test_an_effect_at_the_bound_is_seldom_dismissed():
    assert 0 < max(rates(World(noise=0.008), 400, at_the_bound).values()) < 0.065


def test_calibration_is_not_bought_with_power():
    world = World(topic_sd=0.03, counterbalanced=True, level={"treatment": 0.017})
    assert rates(world, 150, under_the_null)["level before Holm"] > 0.6
