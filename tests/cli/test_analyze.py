import json
from pathlib import Path

import pytest

from driftbench_assets.experiments.erosion.margin.tables import EROSION_RESULTS
from tests.support.lab import run_cli

REFERENCE = Path(__file__).parents[1] / "reference"
EXPECTED = json.loads((REFERENCE / "expected.json").read_text())["tables"]


@pytest.mark.parametrize("table", EXPECTED)
def test_analyze_agrees_with_r(table):
    rows = json.loads(run_cli("analyze", REFERENCE / f"{table}.csv", "--format", "json").out)
    assert list(rows[0]) == list(EROSION_RESULTS.schema)
    for analysis, values in EXPECTED[table].items():
        (row,) = (row for row in rows if row["analysis"] == analysis)
        for column in values.keys() & row.keys():
            # R's values are rounded to eight decimals.
            assert row[column] == pytest.approx(values[column], rel=1e-4, abs=1e-8), (analysis, column)
