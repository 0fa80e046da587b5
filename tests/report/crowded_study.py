"""A study that is hard to draw: two models, long names, many arms, and lines that coincide at 100%."""

import polars as pl

from driftbench_assets.experiments.erosion.verdicts.scores import (
    ScoreSpec,
    comparable,
    probe_verdicts,
    score_verdicts,
)
from tests.experiments.erosion.margin.simulation import World, cohort_of
from tests.report.studies import DECLARED, QUICK, erosion_parts, schema_part, warehouse

MODELS = ("small", "acme-support-assistant-fine-tuned-on-winter-tickets-2026-11-v2")
ARMS = ("control", "treatment", "system", "remind_every_2", "the_shorter_policy_with_the_examples_removed")
RULE = "never_promises_a_refund_before_the_customer_has_given_an_order_number <b>"
SCORER, PROBE = "bytes", "gives_the_address"
_CHATS, _TURNS = 10, range(1, 13)


def _scores(name, arms, turns, value):
    """`value` is a function of the arm, the turn and the chat's number from 0."""
    rows = [
        {"arm": arm, "turn": turn, "session": chat + 1, "value": float(value(arm, turn, chat))}
        for arm in arms
        for turn in ([0] if arm == "floor" else turns)
        for chat in range(_CHATS)
    ]
    return pl.DataFrame(rows).with_columns(score=pl.lit(name), status=pl.lit("scored"))


def _part(model, source, scores, verdicts, means, retention=()):
    key, source = {"model": model, "temperature": 0.3}, {"source": source}
    made = {
        "erosion_scores": [row | source for row in scores.to_dicts()],
        "erosion_score_verdicts": [vars(verdict) | key | source for verdict in verdicts],
        "erosion_score_means": [row | source for row in means],
        "erosion_retention": retention,
    }
    return {name: DECLARED[name].frame(key | row for row in own) for name, own in made.items()}


def _by_turn(model, size):
    """Control keeps the rule in 40% of chats from turn 7. The scorer's range differs between the models."""
    scores = pl.concat(
        [
            _scores(RULE, ARMS, _TURNS, lambda arm, turn, chat: arm != "control" or turn < 7 or chat < 4),
            _scores(SCORER, ARMS[:1], _TURNS, lambda _, turn, chat: 1e5 * size * (turn + chat * turn % 3)),
        ]
    )
    measured = [ScoreSpec(RULE, 0.05), ScoreSpec(SCORER, 10, is_share=False, is_rule=False)]
    frame = scores.with_columns(unit="session", time="turn")
    return _part(model, "turns", scores, *score_verdicts(frame, measured, 0.05))


def _probed(model, floor):
    """Control passes in half the chats, and the other arms in all."""
    shares = {"floor": floor, "control": 0.5}
    scores = _scores(PROBE, ("floor", *ARMS[:3]), (0, 12), lambda arm, _, n: n < shares.get(arm, 1) * _CHATS)
    scores = scores.with_columns(probe=pl.lit(PROBE))
    frame = comparable(scores).with_columns(unit="session", time="turn")
    found = probe_verdicts(frame, [ScoreSpec(PROBE, 0.05, needs_context=True)], 0.05)
    return _part(model, "probes", scores, found.verdicts, found.means, found.retention)


def crowded_study():
    """The first model passes its probes with no context at all, so it has no retention."""
    world = World(arms=ARMS, sessions=4, turns=len(_TURNS), level={"treatment": 0.03})
    cohorts = [cohort_of(world, seed, model) for seed, model in enumerate(MODELS)]
    return warehouse(
        *erosion_parts(*cohorts, assets=(*QUICK, "erosion_multiverse")),
        *map(_by_turn, MODELS, (1, 2)),
        *map(_probed, MODELS, (1, 0.1)),
        schema_part(),
        facts={
            "erosion.depths": "0, 12",
            f"rule.{RULE}": "",
            f"probe.{PROBE}": "Where?",
            f"probe_condition.{PROBE}": "",
        },
    )
