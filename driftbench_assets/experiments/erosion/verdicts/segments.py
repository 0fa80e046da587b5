"""The rows of `erosion_segments`: how often each rule is kept under each value of a log's fields."""

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.scoring.outcomes import FIELD, field_columns
from driftbench_assets.stats.segments import worse_segments


def segment_rows(outcomes: pl.DataFrame, bound: float, alpha: float, rules: int, seed: int) -> pl.DataFrame:
    """From one score's `chat_outcomes`, which have a field. `rules` is how many scores are tested."""
    rng, columns = np.random.default_rng(seed), field_columns(outcomes)
    chats = outcomes.filter(pl.col("applied") > 0)
    known = chats.filter(~pl.col("unknown"))
    segments = pl.concat(
        known.group_by(value=column)
        .agg(chats=pl.len(), breaks=pl.sum("broken"))
        .drop_nulls("value")
        .sort("value")
        .with_columns(field=pl.lit(column.removeprefix(FIELD)))
        for column in columns
    ).with_row_index("number")
    # One chat for each customer, chosen without a look at its outcome.
    drawn = chats[rng.permutation(len(chats))].unique("unit", keep="first", maintain_order=True)
    p_values = np.full(len(segments), np.nan)
    if len(segments):
        numbers = []
        for column in columns:
            own = segments.filter(field=column.removeprefix(FIELD))
            number = drawn[column].replace_strict(
                own["value"], own["number"], default=-1, return_dtype=pl.Int64
            )
            numbers.append(number.to_numpy())
        applied, broken, unknown = (drawn[name].to_numpy() for name in ("applied", "broken", "unknown"))
        found = worse_segments(np.column_stack(numbers), applied, broken, unknown, alpha / rules, rng)
        p_values[: len(found)] = np.minimum(found * rules, 1)
    elsewhere = (known["broken"].sum() - pl.col("breaks")) / (len(known) - pl.col("chats"))
    matters = pl.col("kept_elsewhere") - pl.col("kept") > bound / 2
    verdict = (
        pl.when(pl.col("p_adjusted").is_null())
        .then(pl.lit("not_applicable"))
        .when(pl.col("p_adjusted") < alpha, matters)
        .then(pl.lit("effect"))
        .otherwise(pl.lit("inconclusive"))
    )
    return segments.select(
        "field",
        "value",
        "chats",
        kept=1 - pl.col("breaks") / pl.col("chats"),
        kept_elsewhere=1 - elsewhere,
        p_adjusted=pl.Series(p_values, nan_to_null=True),
    ).with_columns(verdict=verdict)
