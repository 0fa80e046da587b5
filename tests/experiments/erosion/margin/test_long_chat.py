"""One long chat among many short ones must cost no more than its replies."""

import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest

from driftbench_assets.experiments.erosion.margin.catalogue import COHORT_ANALYSES, STUDY_ANALYSES
from driftbench_assets.experiments.erosion.margin.standalone import analyze_margins
from driftbench_assets.stats.series import mann_kendall
from tests.experiments.erosion.margin.simulation import World, cohort_of, with_rules, with_vectors

SHORT_CHATS, LONG_TURNS = 600, 1500
ONE_MATRIX = 8 * SHORT_CHATS * LONG_TURNS
"""Bytes of one number for each chat and turn. The replies themselves take a three-hundredth of it."""


@cache
def uneven(recorded, short_chats=SHORT_CHATS, long_turns=LONG_TURNS):
    arms = ("observed",) if recorded else ("control", "treatment")
    short = cohort_of(World(short_chats, 3, arms), temperature=None if recorded else 0.3)
    long = cohort_of(World(1, long_turns, arms)).margins.with_columns(pl.col("session") + short_chats)
    cohort = replace(short, margins=pl.concat([short.margins, long]))
    return with_vectors(with_rules(cohort, high=pl.col("margin") > 0.05), documents=4, dimensions=4)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("analysis", [*COHORT_ANALYSES, *STUDY_ANALYSES], ids=lambda a: a.module)
def test_no_analysis_holds_a_number_for_each_chat_and_turn(analysis, recorded, monkeypatch):
    monkeypatch.setattr("driftbench_assets.experiments.erosion.margin.rescoring._SPLITS", 2)
    monkeypatch.setattr("driftbench_assets.experiments.erosion.margin.rescoring._DRAWS", 2)
    monkeypatch.setattr(
        "driftbench_assets.experiments.erosion.margin.source_tests.product", lambda *_: [("log turn",)]
    )

    def run(cohort):
        others = [replace(cohort, **key) for key in ({"model": "n"}, {"embedder": "f"}, {"temperature": 0.7})]
        analysis.run(cohort if analysis in COHORT_ANALYSES else [cohort, *others])

    run(uneven(recorded, 6, 6))  # Imports are not the analysis's own memory.
    cohort = uneven(recorded)
    assert peak_bytes(lambda: run(cohort)) < ONE_MATRIX


def test_analyze_takes_a_table_with_very_many_chats_and_turns():
    margins = uneven(True, 8000, 8000).margins
    assert analyze_margins(margins).filter(analysis="arm_slope")["n"].to_list() == [8001]


def test_mann_kendall_holds_no_table_of_pairs():
    values = np.random.default_rng(0).normal(size=LONG_TURNS)
    assert peak_bytes(lambda: mann_kendall(values)) < 200 * LONG_TURNS
