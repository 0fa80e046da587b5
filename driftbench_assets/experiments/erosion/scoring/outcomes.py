"""Whether each recorded chat kept each rule, with its day and the segments that it belongs to."""

from collections.abc import Sequence

import polars as pl

from driftbench_assets.experiments.erosion.sources.logs.segments import field_values
from driftbench_assets.experiments.erosion.tables import UNKNOWN

FIELD = "by:"
"""Before a field's name, to make that of its column. A field may itself be named `day`."""


def chat_outcomes(scores: pl.DataFrame, chats: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """From one log's rows of `erosion_scores` and `erosion_chats`: a row for each score and chat.

    A chat is `broken` by one break, and else `unknown` by one unknown reply. `applied` counts the replies
    that are scored or unknown. It is 0 only in a chat that is `unseen`: unknown, or lacking a reply.
    """
    status, broken, unknown = pl.col("status"), pl.col("broken"), pl.col("unknown")
    counted = (
        scores.lazy()
        .group_by("score", "session")
        .agg(
            broken=(pl.col("value") == 0).any(),
            unknown=status.is_in(UNKNOWN).any(),
            unseen=(status == "no_reply").any(),
            applied=status.is_in(["scored", *UNKNOWN]).sum(),
            is_left_out=(status == "not_sampled").any(),
        )
        .with_columns(unknown=unknown & ~broken, unseen=(pl.col("unseen") | unknown) & ~broken)
        .filter(~pl.col("is_left_out"), (pl.col("applied") > 0) | pl.col("unseen"))
    )
    first = pl.col("session").min().over("customer")
    about = chats.select(
        "session",
        *(values.alias(FIELD + name) for name, values in field_values(chats, by).items()),
        day=pl.col("started_at").dt.date(),
        unit=pl.when(pl.col("customer").is_null()).then("session").otherwise(first),
    )
    return counted.drop("is_left_out").join(about.lazy(), "session").sort("session", "score").collect()


def field_columns(outcomes: pl.DataFrame) -> list[str]:
    return [name for name in outcomes.columns if name.startswith(FIELD)]


def in_segment(field: str | None, value: str | None) -> pl.Expr:
    """With no field, every chat is."""
    return pl.lit(True) if field is None else pl.col(FIELD + field).eq_missing(value)
