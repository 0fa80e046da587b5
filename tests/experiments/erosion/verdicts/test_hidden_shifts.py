"""Falls that a slow rollout, or the loss of the chats' times, would hide from `no_shift`."""

from collections import namedtuple
from datetime import date

import polars as pl
import pytest

from driftbench_assets.experiments.erosion.scoring.outcomes import FIELD
from driftbench_assets.experiments.erosion.verdicts.shifts import shift_rows

RULE = namedtuple("Rule", "name bound judged")("rule", 0.025, False)


def verdict(field, late_chats, late_have_times=True):
    """Of 100 chats a day, 20 and later `late_chats` have the value "b". Half of those break the rule."""
    rows = [
        (date(2026, 11, day) if day <= 10 or late_have_times else None, "ab"[bad], bad and n % 2 == 0)
        for day in range(1, 21)
        for n in range(100)
        for bad in [n < (20 if day <= 10 else late_chats)]
    ]
    outcomes = pl.DataFrame(rows, ["day", FIELD + field, "broken"], orient="row").with_row_index("unit")
    outcomes = outcomes.with_columns(score=pl.lit("rule"), applied=1, unknown=False, unseen=False)
    return shift_rows(outcomes, [RULE], 0.05)[1][0]["verdict"]


@pytest.mark.parametrize(("field", "found"), [("tier", "mix"), ("bot", "unchecked"), ("model", "shift")])
def test_only_a_change_of_users_excuses_a_large_fall(field, found):
    assert (verdict(field, 60), verdict(field, 20)) == (found, "none_shown")


def test_chats_that_lost_their_times_hide_no_fall():
    assert (verdict("tier", 60, False), verdict("tier", 20, False)) == ("unchecked", "none_shown")
