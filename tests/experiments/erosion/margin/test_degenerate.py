import subprocess
import sys
from dataclasses import replace

import polars as pl
import pytest

from driftbench_assets.experiments.erosion.margin.catalogue import (
    COHORT_ANALYSES,
    CONFIRMATORY_FAMILY,
    STUDY_ANALYSES,
)
from driftbench_assets.experiments.erosion.margin.panel import FAMILY, panel_of
from tests.experiments.erosion.margin.simulation import World, cohort_of, edited, with_rules, with_vectors

pytestmark = pytest.mark.filterwarnings("error")

RESERVED = (
    *CONFIRMATORY_FAMILY,
    *("final_level_hedges_g", "lmm_turn", "lmm_arm", "lmm_turn_arm", "mann_kendall_decreasing"),
)
SMALL = World(sessions=5, turns=6, arms=("control", "treatment", "remind_every_2"))
ARM, SESSION, TURN, MARGIN = (pl.col(name) for name in ("arm", "session", "turn", "margin"))
NULL = pl.lit(None, pl.Float64)


def small(**changes):
    return cohort_of(replace(SMALL, **changes))


def recorded():
    cohort = edited(small(arms=("observed",)), keep=TURN <= SESSION, input_tokens=NULL, script_item=NULL)
    return replace(cohort, temperature=None, turns=None)


DESIGNS = {
    "every arm": lambda: small(arms=(*SMALL.arms, "control_filler", "amnesiac_control", "no_context")),
    "control alone": lambda: small(arms=("control",)),
    "treatment alone": lambda: small(arms=("treatment",)),
    "a reminder alone": lambda: small(arms=("remind_every_2",)),
    "one session": lambda: small(sessions=1),
    "two paired sessions": lambda: small(sessions=2, counterbalanced=True),
    "one turn": lambda: small(turns=1),
    "two turns": lambda: small(turns=2),
    "one reply": lambda: small(sessions=1, turns=1, arms=("control",)),
    "no replies": lambda: edited(recorded(), keep=False),
    "constant": lambda: edited(small(), margin=0.1, residue=0.1, reply_words=9, echo=0.3),
    "no noise within sessions": lambda: edited(small(), margin=SESSION * 0.01 - TURN * 0.001),
    "all null": lambda: edited(small(), margin=NULL, residue=NULL, reply_words=NULL, echo=NULL),
    "one arm null": lambda: edited(small(), margin=pl.when(ARM != "treatment").then(MARGIN)),
    "no residue under a history": lambda: edited(
        small(), residue=pl.when((ARM == "control") | ((ARM == "treatment") & (TURN < 3))).then("residue")
    ),
    "last turn null": lambda: edited(small(), margin=pl.when(TURN < 6).then(MARGIN)),
    "mostly null": lambda: small(missing=0.7, counterbalanced=True),
    "unequal": lambda: edited(small(), keep=(ARM == "control") | (SESSION < 3)),
    "unequal pairs": lambda: edited(small(counterbalanced=True), keep=(ARM != "control") | (SESSION > 2)),
    "one mirrored pair": lambda: small(sessions=2, mirrored=True),
    "mostly null, mirrored": lambda: small(sessions=6, missing=0.7, mirrored=True),
    "half of every mirrored pair": lambda: edited(small(sessions=6, mirrored=True), keep=SESSION % 2 == 0),
    "all null, mirrored": lambda: edited(small(sessions=4, mirrored=True), margin=NULL, residue=NULL),
    "recorded": recorded,
}


@pytest.mark.parametrize("design", DESIGNS)
def test_every_analysis_answers_or_says_why_not(design, monkeypatch):
    monkeypatch.setattr("driftbench_assets.experiments.erosion.margin.rescoring._SPLITS", 3)
    monkeypatch.setattr("driftbench_assets.experiments.erosion.margin.rescoring._DRAWS", 3)
    cohort = with_vectors(with_rules(DESIGNS[design](), high=MARGIN > 0.05, always=True), documents=4)
    others = [replace(cohort, model="n"), replace(cohort, embedder="f", primary=False)]
    others += [] if cohort.recorded else [replace(cohort, temperature=0.7)]
    work = [(a, cohort) for a in COHORT_ANALYSES] + [(a, [cohort, *others]) for a in STUDY_ANALYSES]
    written = {}
    for analysis, subject in work:
        frames = analysis.run(subject)
        assert set(frames) == {table.name for table in analysis.tables}
        for table in analysis.tables:
            written.setdefault(table, []).append(frames[table.name])
    tables = {table.name: table.conform(pl.concat(frames)) for table, frames in written.items()}
    results = tables["erosion_results"]
    assert all((results["analysis"] == name).sum() == 1 for name in RESERVED)
    assert set(results["role"]) == {"exploratory"}
    assert not results.filter(pl.col("status") != "ok")["reason"].has_nulls()
    assert results.filter(pl.col("status") != "ok")["p_value"].is_null().all()
    assert results.filter(
        pl.col("status") == "ok", pl.all_horizontal(pl.col("estimate", "p_value").is_null())
    ).is_empty()
    assert not results.select(pl.any_horizontal(pl.col(pl.Float64).is_infinite()).any()).item()
    if design in ("constant", "all null", "one session", "one reply"):
        assert set(tables["erosion_verdicts"]["verdict"]) == {"not_applicable"}


def test_analyses_say_so_when_there_are_no_vectors_rules_or_other_cohorts():
    cohort = small(arms=("control", "treatment"))
    lacking = [a.run(cohort) for a in COHORT_ANALYSES if a.needs_vectors or a.module == "compliance"]
    lacking += [a.run([cohort]) for a in STUDY_ANALYSES]
    for frames in lacking:
        assert "not_applicable" in frames["erosion_results"]["status"]
    assert all(a.run([])["erosion_results"].is_empty() for a in STUDY_ANALYSES)


def test_the_catalogue_names_the_family_that_is_tested():
    assert tuple(map(panel_of(cohort_of(World())).analysis, FAMILY)) == CONFIRMATORY_FAMILY


def test_the_catalogue_is_light_to_import():
    code = "import sys, driftbench_assets.experiments; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
