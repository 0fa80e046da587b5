"""A study that is hard to draw: two models, long names, many arms, and lines that coincide at 100%."""

import polars as pl

from tests.experiments.erosion.analysis.simulation import World, cohort_of
from tests.report.studies import QUICK, erosion_parts, schema_part, warehouse

MODELS = ("small", "acme-support-assistant-fine-tuned-on-winter-tickets-2026-11-v2")
ARMS = ("control", "treatment", "system", "remind_every_2", "the_shorter_policy_with_the_examples_removed")
RULE = "never_promises_a_refund_before_the_customer_has_given_an_order_number <b>"
SCORER, PROBE = "words", "gives_the_address"


def _score(model, name, source, turns, value, arms=ARMS, is_share=True):
    """`value` gives the mean from an arm and a turn."""
    key = {"model": model, "temperature": 0.3, "score": name, "source": source}
    half = 0.1 if is_share else 400
    means = [
        key | {"arm": arm, "turn": turn, "mean": value(arm, turn), "n": 6, "is_share": is_share}
        for arm in arms
        for turn in ([0] if arm == "floor" else turns)
    ]
    frame = pl.DataFrame(means).with_columns(
        ci_low=pl.col("mean") - half, ci_high=(pl.col("mean") + half).clip(None, 1 if is_share else None)
    )
    verdicts = [
        key | {"arm": arm, "question": f"decay:{arm}", "verdict": "inconclusive"}
        for arm in arms
        if arm != "floor"
    ]
    return {
        "erosion_score_means": frame,
        "erosion_score_verdicts": pl.DataFrame(verdicts),
        "erosion_scores": frame.with_columns(value="mean", session=1, status=pl.lit("scored")),
    }


def crowded_study():
    world = World(arms=ARMS, sessions=4, turns=12, level={"treatment": 0.03})
    cohorts = [cohort_of(world, seed, model) for seed, model in enumerate(MODELS)]
    parts = erosion_parts(*cohorts, assets=(*QUICK, "erosion_multiverse"))
    turns, probed = range(1, 13), {"floor": 0.1, "control": 0.5}
    for size, model in enumerate(MODELS, 1):
        parts += [
            _score(model, RULE, "turns", turns, lambda arm, turn: 1 - 0.6 * (arm == "control") * (turn > 6)),
            _score(model, SCORER, "turns", turns, lambda _, turn, n=size: 1e3 * n * turn, ARMS[:1], False),
            _score(
                model, PROBE, "probes", (0, 12), lambda arm, _: probed.get(arm, 1.0), ("floor", *ARMS[:3])
            ),
        ]
    facts = {f"rule.{RULE}": "", f"probe_condition.{PROBE}": ""}
    return warehouse(*parts, schema_part(), facts=facts)
