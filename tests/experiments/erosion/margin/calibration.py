"""Error rates of the product's own verdict code over simulated studies."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import replace

import numpy as np

from driftbench_assets.experiments.erosion.margin.panel import FAMILY, LEVEL, Panel, estimate_of, last_turn
from driftbench_assets.experiments.erosion.margin.source_tests import mann_kendall_rows, mixed_model_rows
from driftbench_assets.experiments.erosion.margin.verdicts import (
    further_contrasts,
    margin_verdicts,
    other_decays,
)
from tests.experiments.erosion.margin.simulation import simulate

QUESTIONS = tuple(question.kind for question in FAMILY)


def rates(world, studies, observe, seed=1):
    """The mean of everything that `observe` yields as (name, outcome)."""
    rng = np.random.default_rng(seed)
    outcomes = defaultdict(list)
    for _ in range(studies):
        for name, outcome in observe(simulate(world, rng)[0], world.design):
            outcomes[name].append(outcome)
    return {name: float(np.mean(values)) for name, values in outcomes.items()}


def sessions_for_power(world, studies, power=0.8):
    """The fewest sessions, an even number, with which `decay` gets the verdict `effect` that often."""

    def enough(sessions):
        return rates(replace(world, sessions=sessions), studies, _decay_found)["decay"] >= power

    most = 4
    while not enough(most):
        most *= 2
    candidates = range(most // 2 + 2, most, 2)
    return candidates.start + 2 * bisect_left(candidates, True, key=enough)


def _decay_found(panel, design):
    yield "decay", margin_verdicts(panel, FAMILY, design)[0].verdict == "effect"


def _tested(panel, family, design):
    return [
        verdict for verdict in margin_verdicts(panel, family, design) if verdict.verdict != "not_applicable"
    ]


def under_the_null(panel, design):
    """For a world with no effect, where every true value but the level of 0.05 is zero."""
    verdicts = _tested(panel, FAMILY, design)
    yield "any", any(verdict.verdict == "effect" for verdict in verdicts)
    for verdict in verdicts:
        name = verdict.question
        yield name, verdict.verdict == "effect"
        yield f"{name} before Holm", verdict.p_value < design.alpha
        yield f"{name} covered", verdict.ci_low <= 0 <= verdict.ci_high
    level = estimate_of(panel, last_turn, "control")
    if level.testable:
        low, high = level.interval(design.alpha)
        yield "arm level covered", low <= 0.05 <= high
    for verdict in _tested(panel, other_decays(panel), design):
        yield "other decay", verdict.verdict == "effect"
    # The same sessions under another arm's name take the two-sided route.
    renamed = _renamed(panel, treatment="system")
    others = _tested(renamed, further_contrasts(renamed), design)
    yield "other contrast", any(verdict.verdict == "effect" for verdict in others)


def at_the_bound(panel, design):
    """Control loses exactly the bound over the chat, which puts all three effects at the bound."""
    control = panel.chats["control"]
    decayed = control.holding(control.values - design.bound * (control.times - 1) / panel.span)
    for verdict in _tested(replace(panel, chats={**panel.chats, "control": decayed}), FAMILY, design):
        yield f"{verdict.question} dismissed", verdict.verdict == "no_effect"


def by_the_source(panel, design):
    rows = mixed_model_rows(panel, design.alpha) + mann_kendall_rows(panel, "control", design.alpha)
    for row in rows:
        if "p_value" in row:
            yield row["analysis"], row["p_value"] < design.alpha
    welch = replace(panel, paired=False, unit_chats=1).estimate(LEVEL)
    if welch.testable:
        yield "welch", welch.p_value("greater") < design.alpha


def as_recorded_chats(panel, design):
    """Control's sessions, cut to lengths from 2 turns up."""
    control = panel.chats["control"]
    lengths = np.linspace(2, len(panel.turns), control.count)
    cut = control.where(control.times <= lengths[control.series])
    chats = Panel(panel.turns, {"observed": panel.sessions["control"]}, {"observed": cut}, False, True)
    for verdict in _tested(chats, other_decays(chats), design):
        yield "recorded", verdict.verdict == "effect"


def _renamed(panel, **names):
    sessions, chats = (
        {names.get(a, a): x for a, x in by_arm.items()} for by_arm in (panel.sessions, panel.chats)
    )
    return replace(panel, sessions=sessions, chats=chats)
