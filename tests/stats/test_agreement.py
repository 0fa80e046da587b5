import json
from pathlib import Path

import pytest

from driftbench_assets.stats.agreement import cohen_kappa


def test_kappa_agrees_with_r():
    expected = json.loads((Path(__file__).parents[1] / "reference/expected.json").read_text())["cohen_kappa"]
    pairs = [(i, j) for i, row in enumerate(expected["counts"]) for j, n in enumerate(row) for _ in range(n)]
    assert cohen_kappa(*zip(*pairs, strict=True)) == pytest.approx(expected["unweighted"], abs=1e-7)


def test_kappa_at_its_edges():
    assert cohen_kappa("abab", "abab") == 1
    assert cohen_kappa("abab", "baba") == -1
    assert cohen_kappa("aaa", "aaa") is None
