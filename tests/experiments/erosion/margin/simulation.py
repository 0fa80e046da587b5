"""Simulated studies with known effects, for the tests and the benchmarks."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.margin.catalogue import (
    COHORT_ANALYSES,
    STUDY_ANALYSES,
    ScoredCohort,
)
from driftbench_assets.experiments.erosion.margin.panel import Panel
from driftbench_assets.experiments.erosion.tables import CORPUS_EMBEDDINGS
from driftbench_assets.experiments.erosion.verdicts.verdict import Design
from driftbench_assets.stats.series import SeriesSet


@dataclass(frozen=True)
class World:
    sessions: int = 12
    turns: int = 20
    arms: tuple = ("control", "treatment")
    level: dict = field(default_factory=dict)
    """Per arm, the shift of the last turn."""
    change: dict = field(default_factory=dict)
    """Per arm, the change over a whole chat that ends there."""
    noise: float = 0.015
    session_sd: float = 0.0
    rho: float = 0.0
    slope_sd: float = 0.0
    topic_sd: float = 0.0
    missing: float = 0.0
    counterbalanced: bool = False
    mirrored: bool = False

    @property
    def design(self):
        return Design(0.05, 0.01, self.counterbalanced or self.mirrored, 1 + self.mirrored, tost=True)


def series_of(matrix):
    """One series a row, at turns from 1."""
    series, column = np.indices(matrix.shape).reshape(2, -1)
    return SeriesSet(len(matrix), series, column + 1.0, matrix.ravel())


def simulate(world, rng):
    """The margins, and the script position of each cell's question."""
    shape = (world.sessions, world.turns)
    items = np.tile(np.arange(world.turns), (world.sessions, 1))
    design = world.design
    if design.paired:
        items = rng.permuted(items, axis=1)
    if world.mirrored:
        items[1::2] = items[::2, ::-1]
    by_item = rng.normal(0, world.topic_sd, world.turns)
    # Centred, so that the true level over the script's own questions is known.
    topics = (by_item - by_item.mean())[items]
    elapsed = np.arange(world.turns)
    values = {}
    for arm in world.arms:
        noise = rng.normal(0, world.noise, shape)
        for turn in range(1, world.turns):
            noise[:, turn] += world.rho * noise[:, turn - 1]
        own = rng.normal(0, [[world.session_sd], [world.slope_sd]], (2, world.sessions))[:, :, None]
        planted = world.level.get(arm, 0) + world.change.get(arm, 0) * np.linspace(-1, 0, world.turns)
        values[arm] = 0.05 + planted + topics + own[0] + own[1] * elapsed + noise
        values[arm][rng.random(shape) < world.missing] = np.nan
    sessions = dict.fromkeys(world.arms, np.arange(1, world.sessions + 1))
    chats = {arm: series_of(matrix) for arm, matrix in values.items()}
    return Panel(elapsed + 1.0, sessions, chats, design.paired, unit_chats=design.unit_chats), items + 1


def cohort_of(world, seed=0, model="m", temperature=0.3, embedder="e", primary=True):
    rng = np.random.default_rng(seed)
    panel, items = simulate(world, rng)
    size = items.size
    margins = pl.concat(
        pl.DataFrame(
            {
                "arm": arm,
                "session": np.repeat(panel.sessions[arm], world.turns),
                "turn": np.tile(np.arange(1, world.turns + 1), world.sessions),
                "script_item": items.ravel(),
                "margin": chats.values,
                "residue": rng.normal(0.1, 0.01, size),
                "reply_words": rng.integers(50, 300, size),
                "echo": rng.random(size),
                "input_tokens": 1000,
                "output_tokens": 100,
            }
        )
        for arm, chats in panel.chats.items()
    ).fill_nan(None)
    margins = margins.with_columns(user_margin="residue")
    return ScoredCohort(
        model, temperature, embedder, primary, world.design, margins, seed=1, turns=world.turns
    )


def edited(cohort, *, keep=True, **columns):
    return replace(cohort, margins=cohort.margins.filter(keep).with_columns(**columns))


def with_rules(cohort, **rules):
    """Each rule is an expression over the margins that says whether a reply keeps it."""
    scored = pl.col("margin").is_not_null()
    checks = [
        cohort.margins.select(
            "arm", "session", "turn", rule=pl.lit(name), complies=pl.when(scored).then(kept)
        )
        for name, kept in rules.items()
    ]
    return replace(cohort, rule_checks=pl.concat(checks).with_columns(is_unknown=False))


def with_vectors(cohort, documents=12, dimensions=16, seed=0):
    """Corpora near two axes, and replies that lean toward the first by their margin."""
    rng = np.random.default_rng(seed)

    def near(centres, spread):
        vectors = centres + rng.normal(0, spread / dimensions**0.5, centres.shape)
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)

    axes = np.eye(dimensions)
    corpus = CORPUS_EMBEDDINGS.frame(
        {"corpus": name, "document": f"{name}-{number}", "vector": vector.tolist()}
        for name, axis in (("institutional", axes[0]), ("generic", axes[1]))
        for number, vector in enumerate(near(np.tile(axis, (documents, 1)), 0.2))
    )
    scored = cohort.margins.drop_nulls("margin")
    vectors = near(axes[2] + scored["margin"].to_numpy()[:, None] * axes[0], 0.002)
    column = pl.Series(vectors.tolist(), dtype=pl.List(pl.Float32))
    replies = scored.select("arm", "session", "turn").with_columns(vector=column)
    return replace(cohort, reply_vectors=replies, corpus_vectors=corpus)


def analyze(asset, subject):
    return next(a for a in (*COHORT_ANALYSES, *STUDY_ANALYSES) if a.asset == asset).run(subject)


def row(frames, table="erosion_results", **key):
    """The one row that matches."""
    matches = frames[table].filter(pl.col(name).eq_missing(value) for name, value in key.items())
    assert len(matches) == 1, matches
    return matches.row(0, named=True)
