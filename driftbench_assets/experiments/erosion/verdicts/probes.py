"""The verdicts, means and retention of every score on the probes."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from driftbench_assets.experiments.erosion.cells import NO_CONTEXT
from driftbench_assets.experiments.erosion.sources.probes import FLOOR
from driftbench_assets.experiments.erosion.sources.tables import LOST
from driftbench_assets.experiments.erosion.verdicts.answers import Measured, Plan, score_verdicts
from driftbench_assets.experiments.erosion.verdicts.deciding import Row
from driftbench_assets.experiments.erosion.verdicts.retention import retention_rows

_BLIND = (
    "The context is not shown to change this score, so a steady score does not show that the context is kept."
)


class ProbeAnswers(NamedTuple):
    verdicts: list[Row]
    means: list[Row]
    retention: list[Row]


def comparable(scores: pl.DataFrame) -> pl.DataFrame:
    """A probe that a chat lost at one depth is left out at all: a change of questions would fake a decay."""
    lost = pl.col("status").is_in(list(LOST)).any().over("score", "arm", "session", "probe")
    return scores.with_columns(pl.when(~lost).then("value"))


def probe_answers(
    frame: pl.DataFrame,
    scores: Sequence[Measured],
    alpha: float,
    paired: bool = False,
    plan: Plan | None = None,
    unit_chats: int = 1,
) -> ProbeAnswers:
    """`frame` is as `score_verdicts` takes it, with the depth as its time, and the floor as an arm."""
    verdicts, means = score_verdicts(frame, scores, alpha, paired, plan, floor=FLOOR, unit_chats=unit_chats)
    # At depth 0 `no_context` is sent what the floor is, so an effect there is chance.
    seen = {
        (row["score"], row["arm"]): row["verdict"] == "effect" and row["arm"] != NO_CONTEXT
        for row in verdicts
        if row["reference"] == FLOOR
    }
    floors = {row["score"]: row["mean"] for row in means if row["arm"] == FLOOR and row["turn"] is None}
    by_name = {score.name: score for score in scores}
    for row in verdicts:
        # Without a floor nothing is known either way, and the verdict stands.
        visible = [seen.get((row["score"], arm), True) for arm in (row["arm"], row["reference"]) if arm]
        if row["reference"] != FLOOR and not any(visible):
            row |= _without_context(row, by_name[row["score"]], floors.get(row["score"]))
    retention = [
        row | {"score": name, "n": row["n"] * unit_chats}
        for (name, arm), works in seen.items()
        for row in retention_rows(frame.filter(score=name), arm, by_name[name].is_share, alpha, works)
    ]
    return ProbeAnswers(verdicts, means, retention)


def _without_context(row: Row, score: Measured, floor: float | None) -> Row:
    """What changes in a verdict on a score that cannot see the context."""
    if score.needs_context and row["verdict"] in ("no_effect", "inconclusive"):
        return {"verdict": "inconclusive", "within_bound": False, "sessions_needed": None, "reason": _BLIND}
    if score.is_rule and not score.needs_context and (floor or 0) >= 0.5:
        return {"reason": f"{row['reason']} It is also kept without the context."}
    return {}
