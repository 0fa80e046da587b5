from dataclasses import replace

import polars as pl
import pytest

from tests.experiments.erosion.margin.simulation import World, analyze, cohort_of, edited, row, with_rules

pytestmark = pytest.mark.filterwarnings("error")

ARM = pl.col("arm")
TOKENS = {"treatment": 9000, "remind_every_2": 5000, "remind_every_5": 3000, "remind_every_10": 2000}
LEVELS = {"treatment": 0.06, "remind_every_2": 0.06, "remind_every_5": 0.057, "remind_every_10": 0.03}
REMINDED = World(arms=("control", *TOKENS), level=LEVELS)


def test_compliance_by_turn_and_pooled_over_sessions():
    cohort = with_rules(cohort_of(World()), early=pl.col("turn") <= 5, some_chats=pl.col("session") <= 6)
    frames = analyze("erosion_compliance", cohort)

    def share(rule, turn=None):
        return row(frames, "erosion_compliance", rule=rule, arm="control", turn=turn)

    assert [share("early", turn)["compliance"] for turn in (5, 6, None)] == [1, 0, 0.25]
    assert share(None)["compliance"] == 0.125
    # Whole chats keep or break this rule, so 240 replies are worth only 12.
    assert share("some_chats")["replies"] == 240
    assert share("some_chats")["ci_low"] == pytest.approx(share("some_chats", 1)["ci_low"])
    assert analyze("erosion_compliance", replace(cohort, primary=False))["erosion_compliance"].is_empty()


def test_unscored_replies_are_not_counted_and_a_rule_can_track_the_margin():
    cohort = with_rules(cohort_of(World(missing=0.2)), high=pl.col("margin") > 0.05, always=True)
    frames = analyze("erosion_compliance", cohort)
    pooled = row(frames, "erosion_compliance", rule="always", arm="control", turn=None)
    assert (pooled["compliance"], pooled["replies"]) == (
        1,
        cohort.margins.filter(arm="control")["margin"].count(),
    )
    high, always = (
        row(frames, analysis="rule_margin_correlation", arm="control", specification=rule)
        for rule in ("high", "always")
    )
    assert 0.7 < high["ci_low"] < high["estimate"] < high["ci_high"] < 0.9
    assert always["status"] == "not_applicable"


def reminders(world, **rules):
    cohort = edited(cohort_of(world), input_tokens=ARM.replace_strict(TOKENS, default=1000))
    return analyze("erosion_reminders", with_rules(cohort, **rules) if rules else cohort)["erosion_reminders"]


def test_the_cheapest_non_inferior_arm_is_named():
    table = reminders(REMINDED)
    assert table.filter("cheapest")["arm"].to_list() == ["remind_every_5"]
    sparse = table.row(by_predicate=ARM == "remind_every_10", named=True)
    assert (sparse["non_inferior"], sparse["tokens"]) == (False, 42_000)
    assert sparse["retained"] == pytest.approx(0.5, abs=0.05)


def test_no_reminder_is_recommended_where_control_is_as_good():
    assert reminders(replace(REMINDED, level={})).filter("cheapest")["arm"].to_list() == ["control"]


def test_a_difference_that_is_merely_not_significant_names_no_reminder():
    table = reminders(replace(REMINDED, sessions=3, session_sd=0.05))
    assert (table.filter(arm="remind_every_2")["margin_difference_high"] > 0).item()
    assert table.filter("cheapest")["arm"].to_list() == ["treatment"]


def test_an_arm_that_breaks_the_rules_is_passed_over():
    table = reminders(REMINDED, polite=(ARM != "remind_every_5") | (pl.col("echo") > 0.6))
    assert table.filter("cheapest")["arm"].to_list() == ["remind_every_2"]
    assert "compliance is lower" in table.filter(arm="remind_every_5")["reason"].item()
