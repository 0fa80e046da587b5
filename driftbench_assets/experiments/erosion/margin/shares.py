"""The share of replies that keep each house rule, and every rule at once."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.margin.rows import Row
from driftbench_assets.stats.proportions import Share, clustered_share, wilson

REPLY = ["arm", "session", "turn"]


def rule_names(checks: pl.DataFrame) -> list[str | None]:
    """None stands for every rule at once."""
    return [*checks["rule"].unique().sort(), None] if len(checks) else []


def kept_replies(checks: pl.DataFrame, failed: pl.DataFrame, rule: str | None) -> pl.DataFrame:
    """With `complies` as 1 or 0. Whether a reply keeps every rule is unknown if a judgment of it failed."""
    own = checks.join(failed, REPLY, "anti") if rule is None else checks.filter(pl.col("rule") == rule)
    return own.drop_nulls("complies").group_by(REPLY).agg(pl.col("complies").cast(pl.Float64).min())


def compliance_rows(
    checks: pl.DataFrame, failed: pl.DataFrame, alpha: float, unit_chats: int = 1
) -> list[Row]:
    return [
        {"rule": rule, "arm": arm} | row
        for rule in rule_names(checks)
        for (arm,), kept in sorted(
            kept_replies(checks, failed, rule).partition_by("arm", as_dict=True).items()
        )
        for row in _shares(kept, alpha, unit_chats)
    ]


def _shares(kept: pl.DataFrame, alpha: float, unit_chats: int) -> Iterator[Row]:
    yield _columns(_by_unit(kept, alpha, unit_chats)) | {
        "replies": len(kept),
        "n": kept["session"].n_unique(),
    }
    turns = kept.group_by("turn").agg(pl.sum("complies"), pl.len()).sort("turn")
    for turn, total, n in turns.iter_rows():
        share = (
            wilson(total / n, n, alpha)
            if unit_chats == 1
            else _by_unit(kept.filter(turn=turn), alpha, unit_chats)
        )
        yield _columns(share) | {"turn": turn, "replies": n, "n": n}


def _by_unit(kept: pl.DataFrame, alpha: float, unit_chats: int) -> Share:
    unit = (pl.col("session") - 1) // unit_chats
    units = kept.group_by(unit=unit).agg(pl.sum("complies"), pl.len()).sort("unit")
    return clustered_share(units["complies"].to_numpy(), units["len"].to_numpy().astype(np.float64), alpha)


def _columns(share: Share) -> Row:
    return {"compliance": share.value, "ci_low": share.low, "ci_high": share.high}
