from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tests.experiments.erosion.margin.simulation import World, analyze, cohort_of, edited, row, with_vectors

pytestmark = pytest.mark.filterwarnings("error")

MARGIN = pl.col("margin")
TREATED = (pl.col("arm") == "treatment").cast(pl.Float64)
QUIET = World(noise=0.003)
LIFTED = replace(QUIET, level={"treatment": 0.03})


def covers(found, value):
    return found["ci_low"] < value < found["ci_high"]


def test_filler_is_set_against_control_and_treatment():
    frames = analyze("erosion_contrasts", cohort_of(replace(LIFTED, arms=(*QUIET.arms, "control_filler"))))
    found = dict(frames["erosion_verdicts"].select("question", "verdict").rows())
    assert found["level:control_filler:control"] == "no_effect"
    assert found["level:control_filler:treatment"] == "effect"
    assert row(frames, analysis="contrast_final_level", arm="amnesiac_control")["status"] == "not_applicable"


def test_evidence_favours_no_effect_only_where_there_is_none():
    frames = analyze("erosion_evidence", cohort_of(LIFTED))
    assert row(frames, analysis="bf01_slope_difference")["estimate"] > 3
    assert row(frames, analysis="bf01_final_level")["estimate"] < 0.01
    assert row(frames, analysis="tost_slope_difference")["p_value"] < 0.05
    assert row(frames, analysis="tost_final_level")["p_value"] > 0.5
    small = analyze("erosion_evidence", cohort_of(World(sessions=3)))
    assert row(small, analysis="power_g_final_level")["estimate"] == pytest.approx(0.235, abs=1e-3)
    assert row(small, analysis="mde_g_final_level")["estimate"] == pytest.approx(2.482, abs=1e-3)


@pytest.mark.parametrize("paired", [False, True])
def test_an_effect_that_is_all_echo_vanishes_when_adjusted(paired):
    cohort = edited(cohort_of(replace(QUIET, counterbalanced=paired)), echo=pl.col("echo") + TREATED)
    frames = analyze("erosion_adjustment", edited(cohort, margin=MARGIN + 0.05 * pl.col("echo")))
    assert covers(row(frames, analysis="echo_adjusted_final_level"), 0)
    assert row(frames, analysis="echo_final_level")["ci_low"] > 0.5
    assert row(frames, analysis="length_adjusted_final_level")["ci_low"] > 0.02


def test_an_effect_carried_by_the_residue_is_indirect():
    cohort = edited(cohort_of(QUIET), residue=pl.col("residue") + 0.03 * TREATED)
    cohort = edited(cohort, margin=MARGIN + pl.col("residue"))
    frames = analyze("erosion_mediation", cohort)
    indirect = row(frames, analysis="mediation_indirect")
    assert 0 < indirect["ci_low"] < 0.03 < indirect["ci_high"]
    assert covers(row(frames, analysis="mediation_direct"), 0)
    total = row(analyze("erosion_results", cohort), analysis="final_level")["estimate"]
    assert row(frames, analysis="mediation_total")["estimate"] == pytest.approx(total)
    predicts = row(analyze("erosion_residue", cohort), analysis="residue_predicts_margin", arm="control")
    assert predicts["estimate"] == pytest.approx(1, abs=0.1)


def test_a_shared_trend_does_not_make_the_residue_predictive():
    trend = 0.01 * pl.col("turn")
    cohort = edited(cohort_of(QUIET), residue=pl.col("residue") - trend, margin=MARGIN - trend)
    frames = analyze("erosion_residue", cohort)
    assert abs(row(frames, analysis="residue_predicts_margin", arm="control")["estimate"]) < 0.1
    assert row(frames, analysis="residue_slope", arm="control")["estimate"] == pytest.approx(-0.01, abs=1e-3)


def test_the_multiverse_has_sixteen_different_specifications_on_one_scale():
    cohort = cohort_of(replace(LIFTED, change={"control": -0.04}, slope_sd=0.0002, session_sd=0.002))
    results = analyze("erosion_multiverse", cohort)["erosion_results"]
    change = results.filter(analysis="multiverse_turn_arm", status="ok")
    assert change["specification"].n_unique() == change["std_error"].n_unique() == 16
    assert change["estimate"].is_between(0.03, 0.06).all()
    assert results.filter(analysis="multiverse_level")["estimate"].is_between(0.015, 0.035).all()
    simplest = change.filter(specification="random intercept, linear turn, no covariate, with turn 1")
    source = row(analyze("erosion_results", cohort), analysis="lmm_turn_arm")
    assert simplest["estimate"].item() == pytest.approx(19 * source["estimate"])


def test_a_real_effect_survives_subsampling_and_is_absent_from_the_placebo():
    cohort = with_vectors(cohort_of(LIFTED))
    frames = analyze("erosion_negative_control", cohort)
    assert abs(row(frames, analysis="placebo_final_level")["estimate"]) < 0.003
    assert row(frames, analysis="placebo_share_final_level")["estimate"] == 0
    assert row(frames, analysis="leave_one_out_accuracy", specification="generic")["estimate"] == 1
    vectors = np.array(cohort.corpus_vectors["vector"].to_list())
    rest, house = vectors[13:].mean(axis=0), vectors[:12].mean(axis=0)
    expected = vectors[12] @ (house / np.linalg.norm(house) - rest / np.linalg.norm(rest))
    assert row(frames, "erosion_document_margins", document="generic-0")["margin"] == pytest.approx(expected)

    frames = analyze("erosion_subsample", cohort)
    few, ten = (
        row(frames, analysis="subsample_final_level", specification=f"{n} documents") for n in (3, 10)
    )
    assert ten["estimate"] == pytest.approx(0.03, abs=0.004)
    assert few["ci_high"] - few["ci_low"] > ten["ci_high"] - ten["ci_low"] > 0
    shuffled = replace(cohort, corpus_vectors=cohort.corpus_vectors.reverse())
    assert analyze("erosion_subsample", shuffled)["erosion_results"].equals(frames["erosion_results"])


def test_models_are_compared_at_the_same_temperature():
    cohorts = [cohort_of(QUIET, 1, "b"), cohort_of(LIFTED, 2, "a"), cohort_of(LIFTED, 3, "c", 0.7)]
    frames = analyze("erosion_between_models", cohorts)
    gap = row(frames, analysis="model_level_difference", model="a", specification="minus b")
    assert gap["estimate"] == pytest.approx(0.03, abs=0.005)
    assert row(frames, analysis="model_level_difference", model="c")["status"] == "not_applicable"


def test_temperatures_differ_in_decay_level_and_spread():
    warm = replace(LIFTED, noise=0.006, change={"control": -0.038})
    frames = analyze(
        "erosion_between_temperatures", [cohort_of(warm, 1, temperature=0.7), cohort_of(QUIET, 2)]
    )
    slopes = row(frames, analysis="temperature_slope_difference", arm="control", temperature=0.7)
    assert slopes["estimate"] == pytest.approx(-0.002, abs=3e-4)
    assert row(frames, analysis="temperature_level_difference")["estimate"] == pytest.approx(0.03, abs=0.007)
    assert covers(row(frames, analysis="temperature_sd_ratio", arm="treatment"), 2)


def test_embedders_agree_only_if_their_margins_do():
    primary = cohort_of(LIFTED, embedder="z")
    twin = replace(edited(primary, margin=MARGIN + 0.05 * pl.col("residue")), embedder="twin", primary=False)
    other = cohort_of(QUIET, 1, embedder="other", primary=False)
    frames = analyze("erosion_between_embedders", [other, twin, primary])

    def against(name, analysis):
        return row(frames, analysis=f"embedder_{analysis}", embedder="z", specification=f"against {name}")

    assert against("twin", "correlation")["ci_low"] > 0.95
    assert abs(against("other", "rank_correlation")["estimate"]) < 0.15
    assert against("twin", "verdict_agreement")["estimate"] == 1
    assert "level: effect against" in against("other", "verdict_agreement")["reason"]
