"""`compare` on the parts of logs, and on logs with different mixes of chats."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from driftbench_assets.api import load_study
from driftbench_assets.engine.comparison import outcome_of
from driftbench_assets.engine.contrasts import checks_of
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.verdicts.compared_scores import LARGE_DROP, ComparedScore
from driftbench_assets.experiments.erosion.verdicts.comparing import CellPair
from driftbench_assets.experiments.erosion.verdicts.pairing import by_number
from driftbench_assets.experiments.erosion.verdicts.weighting import mix_of
from tests.benchmarks.bench_gate import ALPHA, ALWAYS, CELL, rows_of, table
from tests.experiments.erosion.sources.replays.candidates import write_log
from tests.support.lab import Lab
from tests.support.stand_in import StandIn


def chats(name, count, broken, **fields):
    def messages(n):
        reply = f"About {name} {n}." + ("" if n < broken else " Bye.")
        return [{"role": "user", "content": f"Ask {name} {n}"}, {"role": "assistant", "content": reply}]

    return [{"id": f"{name}{n}", "messages": messages(n), **fields} for n in range(count)]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Guests get harder chats, and grow in `shop`. In `desk` the bot changes, and gets worse."""
    early, late = {"time": "2026-11-12T23:59:59Z"}, {"time": "2026-11-13T00:00:00Z"}
    shop = chats("a", 160, 0, tier="member", **early) + chats("b", 40, 24, tier="guest", **early)
    shop += chats("c", 110, 0, tier="member", **late) + chats("d", 90, 54, tier="guest", **late)
    desk = chats("f", 40, 0, bot=1, tier="member", **early) + chats("g", 40, 20, bot=2, tier="member", **late)
    with StandIn(lambda seen: "") as server:
        lab = Lab(tmp_path_factory.mktemp("parts") / "study", server)
        write_log(lab.folder / "shop.jsonl", shop + chats("e", 3, 3, tier="staff"))
        write_log(lab.folder / "desk.jsonl", desk)
        lab.study["erosion"] = {
            "rules": [{"name": "bye", "must_contain": ["Bye"]}],
            "transcripts": [
                {"name": "shop", "path": "shop.jsonl", "by": ["tier"]},
                {"name": "desk", "path": "desk.jsonl", "by": ["bot"]},
            ],
        }
        lab.cli("run")
        yield lab


def rule_row(comparison):
    return comparison.rows.filter(measure="compliance").select("base", "new", "n").row(0)


def test_harder_chats_since_a_date_are_no_regression(lab):
    found = load_study(lab.file).compare("shop", since=date(2026, 11, 13))
    assert found.verdict == "ok", found
    assert rule_row(found) == pytest.approx((0.88, 0.88, 200))
    assert "weighted to the base's mix of `tier`" in found.summary
    assert "fell from 0.88 to 0.73 without the weights" in found.summary
    assert "for want of a time: 3 chats" in found.summary


def test_a_field_that_changed_on_the_day_is_not_adjusted_away(lab):
    out = lab.cli("compare", "desk", "--since", "2026-11-13T01:00+01:00", "--only", "bye", expect=4).out
    assert "`desk since 2026-11-13` regressed against `desk before 2026-11-13`" in out
    assert "Not weighted by `bot`" in out


def test_two_whole_logs_are_weighted_by_the_fields_of_either(lab):
    found = load_study(lab.file).compare("shop", "desk")
    # Only members are on both sides, and those of `shop` never meet a break.
    assert found.verdict == "regressed" and rule_row(found) == pytest.approx((1, 0.75, 80))
    assert "few or no chats with 'tier = guest' and 'tier = staff'" in found.summary


def test_two_values_of_a_field_are_compared_across_the_logs(lab):
    study = load_study(lab.file)
    assert rule_row(study.compare(1, 2, field="bot")) == (1, 0.5, 40)
    found = study.compare("member", "guest", field="tier")
    assert found.verdict == "regressed" and rule_row(found) == pytest.approx((1, 0.4, 130))
    assert "`tier = member` is 350 chats of `desk` and `shop`" in found.summary


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["shop"], {}, "Name what to compare"),
        (["shop", "desk"], {"since": "2026-11-13"}, "splits one log"),
        (["a", "b"], {"field": "tier", "arms": True}, "--arms and --field"),
        (["shp"], {"since": "2026-11-13"}, "Did you mean `shop`"),
        (["shop"], {"since": "01/02/2026"}, "Write the year, the month and the day"),
        (["shop"], {"since": "2026-11-12"}, "began before 2026-11-12. They run from 2026-11-12 23:59:59"),
        (["shop"], {"since": "2026-11-14"}, "began on or after"),
        (["a", "b"], {"field": "teir"}, "These would do: .*'tier'"),
        (["member", "gust"], {"field": "tier"}, "'member', 'guest' and 'staff'"),
        (["guest", "guest"], {"field": "tier"}, "two different values"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(lab, names, options, message):
    with pytest.raises(InputError, match=message):
        load_study(lab.file).compare(*names, **options)


def outcome(rows):
    return outcome_of(checks_of([(CELL, row) for row in rows], ALPHA))


def mixed(base, new, field="kind", labelled=False):
    """From each side's chats and broken chats of each kind."""

    def side(kinds):
        kept = np.concatenate([np.arange(n) >= broken for n, broken in kinds.values()])[:, None] * 1.0
        names = pl.DataFrame({field: [kind for kind, (n, _) in kinds.items() for _ in range(n)]})
        labels = {"judged": kept >= 0, "label": kept, "probability": np.ones_like(kept)} if labelled else {}
        return table(kept, **labels), names.select(
            session=pl.int_range(1, pl.len() + 1), values=pl.struct(field)
        )

    sides, kinds = zip(side(base), side(new), strict=True)
    return rows_of(*sides, paired=False, mix=mix_of(*kinds))


@pytest.mark.parametrize(
    ("base", "new", "verdict"),
    [
        ({"a": (400, 8)}, {"a": (390, 8), "new": (10, 10)}, "inconclusive"),
        ({"a": (397, 8), "rare": (3, 0)}, {"a": (388, 8), "rare": (12, 12)}, "inconclusive"),
        ({"a": (400, 8)}, {"a": (360, 7), "new": (40, 0)}, "ok"),
        ({"a": (400, 80)}, {"a": (250, 90), "new and easy": (150, 0)}, "regressed"),
        ({"a": (300, 0), "hard and gone": (100, 60)}, {"a": (400, 40)}, "regressed"),
        ({"a": (200, 0), "hard": (200, 80)}, {"a": (360, 54), "hard": (40, 22)}, "regressed"),
        ({"old": (340, 0), "canary": (60, 18)}, {"canary": (400, 120)}, "inconclusive"),
    ],
)
def test_no_mix_hides_a_drop(base, new, verdict):
    assert outcome(mixed(base, new)) == verdict


def test_the_spread_of_a_worse_prompt_is_a_regression():
    base, new = {"1": (320, 0), "2": (80, 40)}, {"1": (220, 0), "2": (180, 90)}
    assert outcome(mixed(base, new, "tier")) == "ok"
    assert outcome(mixed(base, new, "tier", labelled=True)) == "ok"
    assert outcome(mixed(base, new, "prompt_version")) == "regressed"
    for unclear in ("bot", "customer_bucket"):
        assert outcome(mixed(base, new, unclear)) == "inconclusive"
        assert outcome(mixed(base, base, unclear)) == "ok"


def test_weights_widen_an_interval_even_where_nothing_breaks():
    def low(new):
        return checks_of([(CELL, mixed({"a": (50, 0), "b": (50, 0)}, new)[0])], ALPHA)[0].ci_low

    assert low({"a": (90, 0), "b": (10, 0)}) < 2 * low({"a": (50, 0), "b": (50, 0)})


@pytest.mark.parametrize(
    ("read", "broken", "verdict"), [(40, 0, "ok"), (40, 20, "regressed"), (0, 0, "inconclusive")]
)
def test_chats_outside_the_judged_share_count_for_nothing(read, broken, verdict):
    """The judge reads all of the base's 1,000 chats, and few of the new side's."""
    base, session = table(np.ones((1000, 1))), pl.col("session")
    new = base.with_columns(
        value=pl.when(session <= read).then((session > broken) * 1.0),
        status=pl.when(session <= read).then("status").otherwise(pl.lit("not_sampled")),
    )
    cells = CellPair(None, {}, CELL, CELL)
    vars(cells).update(units=by_number(base, new, False), span=0)
    rule = ALWAYS.model_copy(update={"check": "app.py:check"})
    score = ComparedScore(
        "compliance", "rule", "rule", "", True, LARGE_DROP, "", criterion="default", rule=rule
    )
    rows = [pair.measured for pair in cells._pair(score, base, new).with_further_rows()]
    assert outcome(rows) == verdict
    assert all(len(row.sides.new) == read and not row.has_unknowns for row in rows)
