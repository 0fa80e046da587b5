"""How often the judge and people agree."""

from collections.abc import Iterator

import polars as pl

from driftbench_assets.experiments.erosion.scoring.labels.tables import EROSION_JUDGE_AGREEMENT
from driftbench_assets.report.selection import Row
from driftbench_assets.stats.agreement import cohen_kappa
from driftbench_assets.stats.proportions import clustered_share

_CALLED_BROKEN, _IS_BROKEN = pl.col("judge") == "broken", pl.col("person") == "broken"


def agreement_frame(labels: pl.DataFrame, judged: pl.DataFrame, alpha: float) -> pl.DataFrame:
    """From one cohort's rows of `erosion_labels`, and the `rule` and `turn` of all its judged turns."""
    by_rule = labels.drop_nulls(["person", "judge"]).sort("rule").partition_by("rule", maintain_order=True)
    return EROSION_JUDGE_AGREEMENT.frame(
        row for own in by_rule for row in _parts(own, judged.filter(rule=own["rule"][0]), alpha)
    )


def _parts(labels: pl.DataFrame, judged: pl.DataFrame, alpha: float) -> Iterator[Row]:
    key = labels.select("model", "temperature", "rule").row(0, named=True)
    early = pl.col("turn") <= judged["turn"].median()
    for part, within in {"all": pl.lit(True), "early": early, "late": ~early}.items():
        if len(own := labels.filter(within)):
            turns = judged.filter(within)["turn"]
            yield (
                key
                | {"part": part, "first_turn": turns.min(), "last_turn": turns.max()}
                | _figures(own, alpha)
            )


def _figures(labels: pl.DataFrame, alpha: float) -> Row:
    broken, not_broken = labels.filter(_IS_BROKEN), labels.filter(~_IS_BROKEN)
    return {
        "labelled": len(labels),
        "correcting": labels["corrects"].sum(),
        **_share("agreement", labels, pl.col("judge") == pl.col("person"), alpha),
        "kappa": cohen_kappa(labels["judge"].to_list(), labels["person"].to_list()),
        "not_broken": len(not_broken),
        "false_alarms": len(not_broken.filter(_CALLED_BROKEN)),
        **_share("false_alarm_rate", not_broken, _CALLED_BROKEN, alpha),
        "broken": len(broken),
        "misses": len(broken.filter(~_CALLED_BROKEN)),
        **_share("miss_rate", broken, ~_CALLED_BROKEN, alpha),
    }


def _share(name: str, labels: pl.DataFrame, counted: pl.Expr, alpha: float) -> Row:
    if labels.is_empty():
        return {}
    chats = labels.group_by("arm", "session", maintain_order=True).agg(hits=counted.sum(), n=pl.len())
    hits, trials = (chats[column].cast(pl.Float64).to_numpy() for column in ("hits", "n"))
    share = clustered_share(hits, trials, alpha)
    return {name: share.value, f"{name}_low": share.low, f"{name}_high": share.high}
