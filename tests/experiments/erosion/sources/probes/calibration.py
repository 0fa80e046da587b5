"""Simulated probes whose truth is known, put through the product's own verdicts and retention."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.verdicts.deciding import decide, weigh
from driftbench_assets.experiments.erosion.verdicts.replies import replies_of
from driftbench_assets.experiments.erosion.verdicts.scores import retention
from driftbench_assets.experiments.erosion.verdicts.verdict import Design, Question

ALPHA = 0.05
DEPTHS = np.array([0.0, 4.0, 8.0])
QUESTIONS = {
    "decay": Question("decay", "control"),
    "level": Question("level", "treatment", "control"),
    "context": Question("context", "control", "floor"),
}


@dataclass(frozen=True)
class Probes:
    chats: int = 12
    is_share: bool = False
    floor: float = 0.05
    start: float = 0.13
    left: float = 1.0
    """The mean retention at the last depth."""
    spread: float = 0.0
    """Each chat's own retention is `left`, plus or minus up to this much."""
    all_or_nothing: bool = False
    """A chat keeps all of the context, or none."""
    noise: float = 0.04
    probes: int = 4
    unit_chats: int = 1

    @property
    def bound(self):
        return 0.05 if self.is_share else 0.01

    def draw(self, rng, topics, floor=False):
        """Values by unit, depth and probe. A mirrored pair is one unit."""
        size = (self.chats, 1, 1)
        own = self.left + rng.uniform(-self.spread, self.spread, size)
        own = rng.random(size) < self.left if self.all_or_nothing else own
        kept = 1 + (own - 1.0) * (DEPTHS / DEPTHS[-1])[:, None]
        means = self.floor + (self.start - self.floor) * (kept[:, :1] * 0 if floor else kept) + topics
        values = rng.random(means.shape) < means if self.is_share else rng.normal(means, self.noise)
        pairs = values.astype(float).reshape(-1, self.unit_chats, *values.shape[1:])
        return pairs.swapaxes(1, 2).reshape(len(pairs), values.shape[1], -1)

    def arms(self, rng):
        topics = np.linspace(-0.03, 0.03, self.probes)
        return {arm: self.draw(rng, topics, arm == "floor") for arm in ("control", "treatment", "floor")}


def frame_of(arms, score="s"):
    rows = [
        (score, arm, unit, int(DEPTHS[depth]), value, "scored")
        for arm, values in arms.items()
        for (unit, depth, _), value in np.ndenumerate(values)
    ]
    return pl.DataFrame(rows, ["score", "arm", "unit", "time", "value", "status"], orient="row")


def _replies(values):
    unit, depth, _ = np.indices(values.shape)
    return replies_of(unit.ravel(), DEPTHS[depth.ravel()], values.ravel())


def rates(studies, world, asked=tuple(QUESTIONS), seed=0):
    """The share of each question's verdicts, and how often retention's interval covers where it has one."""
    rng, found = np.random.default_rng(seed), Counter()
    bands = "depths" if world.is_share else None
    design = Design(ALPHA, world.bound, world.unit_chats > 1, is_share=world.is_share, bands=bands)
    for _ in range(studies):
        arms = world.arms(rng)
        replies, verdicts = {arm: _replies(values) for arm, values in arms.items()}, {}
        for name in asked:
            verdicts[name] = decide([weigh(QUESTIONS[name], replies, design)])[0].verdict
        found.update(verdicts.items())
        control, floor = arms["control"].mean(axis=2), arms["floor"].mean(axis=(1, 2))
        if verdicts.get("context") == "effect":
            row = retention(control[:, -1], control[:, 0], floor, world.is_share, ALPHA)
            if np.isfinite(row["ci_low"]):
                found.update({"intervals": 1, "covered": row["ci_low"] <= world.left <= row["ci_high"]})
    shares = Counter({name: count / studies for name, count in found.items()})
    shares["coverage"] = found["covered"] / found["intervals"] if found["intervals"] else np.nan
    return shares
