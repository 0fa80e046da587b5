"""How often a replay is found to regress on a conditional rule, in simulated studies."""

from dataclasses import replace

import numpy as np
import polars as pl

from driftbench_assets.engine.contrasts import check_of
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.verdicts.compared_scores import ComparedScore
from driftbench_assets.experiments.erosion.verdicts.comparing import Pair, ScoredSide

RULE = ComparedScore("compliance", "rule", "rule", "", True, 0.05, "", "replays")
CELL = ErosionCell("candidate", 0.3, "replayed")
STEPS = 6


def sides(rng, chats, first, following, candidate_first):
    """A step breaks the rule with the chance `first`, or `following` once the recorded chat has a break."""
    broken, values = np.zeros(chats, bool), ([], [])
    for _ in range(STEPS):
        for own, chance in zip(values, (first, candidate_first), strict=True):
            own.append(rng.random(chats) >= np.where(broken, following, chance))
        broken |= ~values[0][-1]
    keys = {"session": np.tile(np.arange(chats), STEPS), "turn": np.repeat(np.arange(STEPS), chats)}
    frames = (pl.DataFrame(keys | {"value": np.concatenate(own) * 1.0, "status": "scored"}) for own in values)
    units = pl.DataFrame({"session": range(chats), "unit": range(chats)})
    return ScoredSide("log", next(frames), units, is_log=True), ScoredSide("candidate", next(frames), units)


def regressed(studies, chats, first, following, candidate_first):
    """The share of studies that exit 4, and the share that would on the observed shares alone."""
    rng, found = np.random.default_rng(0), []
    for _ in range(studies):
        row = Pair(RULE, *sides(rng, chats, first, following, candidate_first), "chats", CELL).measured
        found.append([check_of(CELL, r, 0.05, 1).verdict for r in (row, replace(row, extremes=()))])
    return tuple((np.array(found) == "regressed").mean(axis=0).tolist())


if __name__ == "__main__":
    for case in [(0.04, 0.04, 0.04), (0.04, 0.6, 0.04), (0.04, 0.6, 0.12)]:
        print(case, {chats: regressed(500, chats, *case) for chats in (49, 300)})
