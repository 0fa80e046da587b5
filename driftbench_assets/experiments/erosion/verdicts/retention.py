"""The share of the context's effect that is left at each depth."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.sources.probes import FLOOR
from driftbench_assets.experiments.erosion.verdicts.deciding import Row
from driftbench_assets.stats.estimates import Floats
from driftbench_assets.stats.ratios import fieller

_UNSEEN = 0.5
"""Over n squared, added to the variance of a share: chats that all agree do not make it certain."""


def retention(deep: Floats, start: Floats, floor: Floats, is_share: bool, alpha: float) -> Row:
    """From each unit's mean at a depth and at depth 0, and the means of the floor's own units."""
    n, base = len(start), floor.mean()
    if min(n, len(floor)) < 2 or start.mean() <= base:
        return {}
    top, bottom = deep.mean() - base, start.mean() - base
    own = np.cov(deep, start) / n + np.eye(2) * is_share * _UNSEEN / n**2
    shared = floor.var(ddof=1) / len(floor) + is_share * _UNSEEN / len(floor) ** 2
    low, high = fieller(top, bottom, own + shared, min(n, len(floor)) - 1, alpha)
    return {"retention": top / bottom, "ci_low": low, "ci_high": high}


def retention_rows(frame: pl.DataFrame, arm: str, is_share: bool, alpha: float, seen: bool) -> Iterator[Row]:
    """For one score's frame, as `score_verdicts` takes it. `seen` is whether the context has an effect."""
    means = frame.drop_nulls("value").group_by("arm", "unit", "time").agg(pl.col("value").sort().mean())
    means = means.sort("time", "unit")
    floor, own = means.filter(arm=FLOOR)["value"].to_numpy(), means.filter(arm=arm)
    both = own.join(own.filter(time=0).select("unit", start="value"), "unit", maintain_order="left")
    for (depth,), units in both.group_by("time", maintain_order=True):
        deep, start = units["value"].to_numpy(), units["start"].to_numpy()
        row: Row = {"arm": arm, "depth": depth, "n": len(units), "mean": deep.mean(), "start": start.mean()}
        row["floor"] = floor.mean() if len(floor) else math.nan
        if seen:
            row |= retention(deep, start, floor, is_share, alpha) if depth else {"retention": 1.0}
        yield row
