"""What every analysis is given."""

from dataclasses import dataclass, field

import polars as pl

from driftbench_assets.experiments.erosion.tables import (
    CORPUS_EMBEDDINGS,
    EROSION_EMBEDDINGS,
    EROSION_RULE_CHECKS,
)

Frames = dict[str, pl.DataFrame]
"""An analysis's output, by table name."""


@dataclass(frozen=True)
class Design:
    alpha: float
    equivalence: float
    paired: bool
    """Sessions with the same number share an order of questions, or a goal."""
    seed: int
    turns: int | None
    """None takes the highest turn in the data as the last."""
    added_arms: frozenset[str] = frozenset()
    """Arms added after the lock. They do not ease the adjustment of a planned test."""
    unit_chats: int = 1
    """Sessions in one independent unit: 2 under mirrored orders, for sessions 2k - 1 and 2k."""


@dataclass(frozen=True)
class Cohort:
    """The arms of one model at one temperature, scored by one embedder."""

    model: str
    temperature: float | None
    """None for recorded chats: one arm, `observed`, with chats of different lengths."""
    embedder: str
    primary: bool
    """Whether this is the study's primary embedder."""
    design: Design
    margins: pl.DataFrame
    """`erosion_margins`, joined with script_item, status, input_tokens and output_tokens."""
    rule_checks: pl.DataFrame = field(default_factory=EROSION_RULE_CHECKS.frame)
    failed_judgments: pl.DataFrame = field(default_factory=EROSION_RULE_CHECKS.frame)
    """The arm, session and turn of each reply whose judgment failed."""
    reply_vectors: pl.DataFrame = field(default_factory=EROSION_EMBEDDINGS.frame)
    corpus_vectors: pl.DataFrame = field(default_factory=CORPUS_EMBEDDINGS.frame)
    simulated: bool = False
    """Whether a simulated user ended the chats, so that they too differ in length."""

    @property
    def recorded(self) -> bool:
        return self.temperature is None
