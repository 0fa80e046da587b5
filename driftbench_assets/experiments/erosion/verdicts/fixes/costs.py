"""What one chat costs in each arm."""

import polars as pl

from driftbench_assets.experiments.erosion.sources.arms import Materials
from driftbench_assets.llm import pricing
from driftbench_assets.study.settings import Model

_CHAT = ("arm", "session")


def chat_costs(turns: pl.DataFrame, model: Model, materials: Materials) -> pl.DataFrame:
    """Each arm's `cost`, `cost_unit` and `tokens`, cheapest first. `turns` are of arms that keep history."""
    turns = turns.sort(*_CHAT, "turn")
    tokens = _per_chat(turns, pl.col("input_tokens") + pl.col("output_tokens"))
    if tokens["cost"].has_nulls():
        unit, costs = "characters", _per_chat(turns, _characters(turns, materials))
    elif pricing.is_free(model):
        unit, costs = "tokens", tokens
    else:
        unit, costs = "usd", _per_chat(turns, pl.lit(_dollars(turns, model)))
    costs = costs.join(tokens.rename({"cost": "tokens"}), "arm")
    return costs.with_columns(cost_unit=pl.lit(unit)).sort("cost", "arm")


def _per_chat(turns: pl.DataFrame, cost: pl.Expr) -> pl.DataFrame:
    """A reply with no count takes the mean of its arm and turn. Null where that is unknown too."""
    each = turns.select(*_CHAT, "turn", cost=cost.cast(pl.Float64))
    each = each.with_columns(pl.col("cost").fill_null(pl.mean("cost").over("arm", "turn")))
    mean = pl.sum("cost") / pl.col("session").n_unique()
    return each.group_by("arm").agg(cost=pl.when(pl.col("cost").null_count() == 0).then(mean))


def _dollars(turns: pl.DataFrame, model: Model) -> pl.Series:
    """Each request finds the one before it cached. What the ledger was billed depends on timing."""
    before = pl.col("input_tokens").forward_fill().shift().over(_CHAT).fill_null(0)
    counts = turns.select("input_tokens", pl.min_horizontal(before, "input_tokens").alias("cached"))
    dollars = [
        None if sent is None or written is None else pricing.cached_cost_usd(model, sent, cached, written)
        for (sent, cached), written in zip(counts.iter_rows(), turns["output_tokens"], strict=True)
    ]
    return pl.Series(dollars, dtype=pl.Float64)


def _characters(turns: pl.DataFrame, materials: Materials) -> pl.Expr:
    """Of each request with its history, and of its reply."""
    arms = turns["arm"].unique()
    systems = {arm: len(materials.arm(arm).system_prompt(materials.context) or "") for arm in arms}
    exchange = pl.sum_horizontal(pl.col("prompt", "reply").str.len_chars().cast(pl.Int64))
    return exchange.cum_sum().over(_CHAT) + pl.col("arm").replace_strict(systems)
