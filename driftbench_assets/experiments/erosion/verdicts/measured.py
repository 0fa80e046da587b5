"""The scores that both the turns and the probes have, and the units that they are counted in."""

import polars as pl

from driftbench_assets.experiments.erosion.inputs import ErosionInputs
from driftbench_assets.experiments.erosion.verdicts.answers import Measured


def house_scores(inputs: ErosionInputs) -> list[Measured]:
    bound = inputs.erosion.rule_equivalence
    return [
        *(Measured(rule.name, bound, judged=bool(rule.judge)) for rule in inputs.erosion.rules),
        *(Measured(s.name, float(s.bound), bool(s.is_share), is_rule=False) for s in inputs.own_scorers),
    ]


def by_unit(scores: pl.DataFrame, unit_chats: int) -> pl.DataFrame:
    return scores.with_columns(unit=(pl.col("session") - 1) // unit_chats, time="turn")
