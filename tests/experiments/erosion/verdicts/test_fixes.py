"""Which arm is picked, from scores and token counts that are written out."""

from itertools import combinations

import polars as pl
import pytest

from driftbench_assets.engine.measurements import Measured, Sides
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.settings import HistorySettings
from driftbench_assets.experiments.erosion.sources.arms import Arm, Materials
from driftbench_assets.experiments.erosion.sources.history import History
from driftbench_assets.experiments.erosion.sources.tables import EROSION_SUMMARIES
from driftbench_assets.experiments.erosion.tables import EROSION_TURNS
from driftbench_assets.experiments.erosion.verdicts.fixes import (
    chat_costs,
    choose,
    pair_checks,
    sessions_needed,
    with_summaries,
)
from driftbench_assets.study.settings import Model, Price
from tests.benchmarks.bench_fixes import CASES, recommended


def checks_of(chats, measure="compliance", **arms):
    """Each arm, cheapest first, has the share that every chat keeps of each rule."""
    checks = []
    for cheap, dear in combinations(arms, 2):
        sides = (
            Sides(*(dict.fromkeys(range(chats), share) for share in shares))
            for shares in zip(arms[dear], arms[cheap], strict=True)
        )
        rows = [Measured(measure, str(n), each, False, True, 0.05, "") for n, each in enumerate(sides)]
        checks += pair_checks(ErosionCell("m", 1.0, cheap), ErosionCell("m", 1.0, dear), rows, 0.05)
    return checks


@pytest.mark.parametrize(
    ("chats", "kept", "verdicts"),
    [
        (80, [[1], [1]], "recommended dearer"),
        (80, [[0.5], [1]], "worse recommended"),
        (12, [[1], [1]], "promising undecided"),
        (12, [[0.2], [1], [1]], "worse promising undecided"),
        (12, [[0.9], [1], [1]], "undecided promising undecided"),
        (80, [[0.97], [1], [1]], "promising recommended dearer"),
        (80, [[0.5], [1], [0.5]], "worse recommended beaten"),
        (80, [[1, 0.5], [0.5, 1]], "worse beaten"),
        (80, [[1, 0.5], [0.5, 1], [0.5, 1]], "worse beaten beaten"),
    ],
)
def test_the_cheapest_arm_that_is_shown_to_hold_is_picked(chats, kept, verdicts):
    arms = dict(zip("abc", kept, strict=False))
    assert list(choose(list(arms), checks_of(chats, **arms)).values()) == verdicts.split()


def test_answering_alone_recommends_nothing():
    assert choose(["a", "b"], checks_of(80, "answered", a=[1], b=[1]))["a"] == "promising"


def test_the_size_that_is_asked_for_settles_it():
    needed = sessions_needed(checks_of(12, a=[1, 0.99], b=[1, 1]))
    verdicts = [choose(["a", "b"], checks_of(n, a=[1, 0.99], b=[1, 1]))["a"] for n in (needed - 1, needed)]
    assert verdicts == ["promising", "recommended"]


def test_an_arm_that_is_worse_by_the_bound_is_seldom_recommended():
    assert recommended(CASES["100% against 95%, in whole chats"], 80, False, 400) <= 0.065
    assert recommended(CASES["99% in both arms"], 300, False, 20) == 1


def test_cost_is_dollars_at_cached_rates_else_tokens_else_characters():
    sent = {"long_system": [1000, 1020, 1040], "reminded": [500, 900, 1300]}
    turns = EROSION_TURNS.frame(
        {"arm": arm, "session": session, "turn": turn, "prompt": "ab", "reply": "c"}
        | ({} if (session, turn) == (2, 3) else {"input_tokens": count, "output_tokens": 10})
        for arm, counts in sent.items()
        for session in (1, 2)
        for turn, count in enumerate(counts, 1)
    )
    materials = Materials("", "", [], {"long_system": Arm(system="x" * 100), "reminded": Arm()})
    free = Model(provider="ollama", id="m")
    priced = Model(provider="anthropic", id="m", usd_per_mtok=Price(input=1.0, output=5.0))

    def costs(turns, model):
        return chat_costs(turns, model, materials)["arm", "cost", "cost_unit"].rows()

    assert costs(turns, free) == [("reminded", 2730, "tokens"), ("long_system", 3090, "tokens")]
    assert costs(turns, priced) == [
        ("long_system", pytest.approx((1040 * 1.25 + 2020 * 0.1 + 150) / 1e6), "usd"),
        ("reminded", pytest.approx((1300 * 1.25 + 1400 * 0.1 + 150) / 1e6), "usd"),
    ]
    uncounted = turns.with_columns(input_tokens=pl.lit(None, pl.Int64))
    assert costs(uncounted, priced) == [("reminded", 18, "characters"), ("long_system", 318, "characters")]


def test_a_trimmed_history_is_not_cached():
    turns = EROSION_TURNS.frame(
        {"arm": "cut", "session": 1, "turn": turn, "input_tokens": sent, "output_tokens": 0}
        for turn, sent in enumerate([100, 200, 200], 1)
    )
    materials = Materials("", "", [], {"cut": Arm(history=History(HistorySettings(last=1)))})
    priced = Model(provider="openai", id="m", usd_per_mtok=Price(input=1.0, output=1.0, cache_read=0.0))
    assert chat_costs(turns, priced, materials)["cost"][0] == pytest.approx(400 / 1e6)


@pytest.mark.parametrize(
    ("history", "exchanges"),
    [({"last": 0}, 4), ({"last": 1}, 7), ({"last": 9}, 10), ({"summary_every": 2}, 6)],
)
def test_characters_count_only_the_turns_that_are_sent(history, exchanges):
    turns = EROSION_TURNS.frame(
        {"arm": "cut", "session": session, "turn": turn, "prompt": "ab", "reply": "c"}
        for session in (1, 2)
        for turn in (1, 2, 3, 4)
    )
    materials = Materials("", "", [], {"cut": Arm(history=History(HistorySettings(**history)))})
    assert chat_costs(turns, Model(provider="ollama", id="m"), materials)["cost"][0] == 3 * exchanges


@pytest.mark.parametrize(
    ("model", "cost", "unit", "writer", "total"),
    [
        ("free", 1000, "tokens", "free", (1110, "tokens")),
        ("free", 1000, "tokens", "paid", (0.2, "usd")),
        ("paid", 1.0, "usd", "paid", (1.2, "usd")),
        ("paid", 1.0, "usd", "free", (1.0, "usd")),
        ("unpriced", 1000, "tokens", "paid", (1110, "tokens")),
        ("free", 1000, "characters", "paid", (1010, "characters")),
    ],
)
def test_summaries_count_at_their_own_models_price(model, cost, unit, writer, total):
    paid = Model(provider="openai", id="m", usd_per_mtok=Price(input=1000.0, output=10000.0))
    summaries = EROSION_SUMMARIES.frame(
        {"model": model, "session": n, "turn": 2, "summariser": writer, "text": "So far: hi"}
        | {"input_tokens": 100, "output_tokens": 10}
        for n in (1, 2)
    )
    row = {"cost": cost, "cost_unit": unit, "tokens": 1000}
    models = {"free": Model(provider="ollama", id="m"), "paid": paid}
    models["unpriced"] = Model(provider="python", id="app.py:reply", version="1")
    found = with_summaries(row, summaries, 2, models)
    assert (found["cost"], found["cost_unit"]) == (pytest.approx(total[0]), total[1])
    assert found["tokens"] == (1000 if unit == "characters" else 1110)
