from dataclasses import replace

import polars as pl
import pytest

from driftbench_assets.experiments.erosion.margin import steps as analysis_steps
from driftbench_assets.experiments.erosion.margin.catalogue import COHORT_ANALYSES, STUDY_ANALYSES
from tests.versions.outputs import STEPS, outputs
from tests.versions.record import FOLDER, problem, rows_of, update


@pytest.mark.parametrize("asset", STEPS)
def test_output_changes_only_with_the_version(asset):
    found = problem(FOLDER / f"{asset}.jsonl", STEPS[asset].version, rows_of(outputs(asset)))
    assert found is None, found


def test_an_analysis_gives_its_version_to_its_step():
    assert analysis_steps._cohort_step(replace(COHORT_ANALYSES[0], version=7)).version == 7
    assert analysis_steps._study_step(replace(STUDY_ANALYSES[0], version=7)).version == 7


def rows(estimate=0.25, verdict="effect", count=1):
    return rows_of([{"t": pl.DataFrame({"estimate": [estimate] * count, "verdict": verdict})}])


@pytest.mark.parametrize(
    "change", [{"estimate": 0.2501}, {"estimate": None}, {"verdict": "no"}, {"count": 2}]
)
def test_a_change_is_recorded_only_under_a_higher_version(change, tmp_path):
    path = tmp_path / "analysis.jsonl"
    assert "no record" in problem(path, 1, rows())
    assert update(path, 1, rows()) is None
    assert "raise its `version` to 2" in problem(path, 1, rows(**change))
    assert "raise its `version` to 2" in update(path, 1, rows(**change))
    assert problem(path, 1, rows(0.25 + 1e-8)) is None
    assert "no record of version 2" in problem(path, 2, rows(**change))
    assert update(path, 2, rows(**change)) is None
    assert problem(path, 2, rows(**change)) is None
    assert problem(path, 1, rows(**change))
