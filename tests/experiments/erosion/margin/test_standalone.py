import json
from pathlib import Path

import polars as pl
import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.margin.standalone import analyze_margins

pytestmark = pytest.mark.filterwarnings("error")

REFERENCE = Path(__file__).parents[3] / "reference"
R = json.loads((REFERENCE / "expected.json").read_text())["tables"]
DECAY = pl.read_csv(REFERENCE / "decay.csv")


@pytest.mark.parametrize("table", R)
def test_results_match_r(table):
    results = analyze_margins(pl.read_csv(REFERENCE / f"{table}.csv"))
    for analysis, expected in R[table].items():
        found = results.row(by_predicate=pl.col("analysis") == analysis, named=True)
        for column in set(expected) - {"session_p_values"}:
            # R's values are rounded to eight decimals.
            assert found[column] == pytest.approx(expected[column], rel=1e-4, abs=6e-9), (analysis, column)
    sessions = results.filter(analysis="mann_kendall_session")
    names = sessions["specification"].str.replace("session", "control")
    expected = R[table]["mann_kendall_decreasing"]["session_p_values"]
    assert dict(zip(names, sessions["p_value"], strict=True)) == pytest.approx(expected, rel=1e-4, abs=6e-9)


@pytest.mark.parametrize("paired", [False, True])
def test_text_sessions_and_row_order_change_nothing(paired):
    renamed = DECAY.with_columns(session=pl.format("chat {}", "session")).sample(
        fraction=1, shuffle=True, seed=1
    )
    first, second = (
        analyze_margins(frame, paired=paired).drop_nulls("estimate")["estimate"].to_list()
        for frame in (DECAY, renamed)
    )
    assert first == pytest.approx(second, rel=1e-5)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pl.concat([DECAY, DECAY[3]]), "'control', session 1, turn 4 occurs more than once"),
        (DECAY.drop("turn"), "no column turn"),
        (DECAY.clear(), "no rows"),
        (DECAY.with_columns(session=None), "no session"),
        (DECAY.with_columns(turn=1.5), "1.5 is not a whole number"),
        (DECAY.with_columns(margin=pl.lit("high")), "'high' is not a margin"),
        (DECAY.with_columns(margin=float("inf")), "inf is not a margin"),
    ],
)
def test_bad_tables_are_refused(frame, message):
    with pytest.raises(InputError, match=message):
        analyze_margins(frame)
