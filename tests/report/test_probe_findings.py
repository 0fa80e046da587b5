"""The probes' findings in designs other than control against treatment, and where data are lacking."""

import polars as pl
import pytest

from driftbench_assets.experiments.erosion.probes.verdicts import comparable, probe_answers
from driftbench_assets.experiments.erosion.report.probe_sections import probes
from driftbench_assets.experiments.erosion.verdicts.answers import Measured
from tests.experiments.erosion.analysis.simulation import World, cohort_of
from tests.report.studies import DECLARED, erosion_parts, findings, warehouse

KEY = {"model": "m", "temperature": 0.3}
SOURCE = {"source": "probes"}


def tables_of(*parts, chats=20, floor=0.0, **arms):
    """Each arm has the share of its chats that keep the condition at depths 0 and 4. None is a refusal."""
    rows = [
        KEY
        | SOURCE
        | {"score": "late", "probe": "late", "arm": arm, "session": chat + 1, "turn": depth}
        | {"value": None if share is None else float(chat < share * chats)}
        | {"status": "no_reply" if share is None else "scored", "call_id": f"{arm}{chat}{depth}"}
        for arm, shares in (arms | {"floor": [floor]}).items()
        for depth, share in zip((0, 4), shares, strict=False)
        for chat in range(chats)
    ]
    scores = pl.DataFrame(rows, schema_overrides={"value": pl.Float64})
    frame = comparable(scores).with_columns(unit="session", time="turn")
    found = probe_answers(frame, [Measured("late", 0.05, needs_context=True)], 0.05)
    made = {
        "erosion_score_verdicts": [row | SOURCE | {"role": "exploratory"} for row in found.verdicts],
        "erosion_score_means": [row | SOURCE for row in found.means],
        "erosion_retention": found.retention,
    }
    part = {name: DECLARED[name].frame(KEY | row for row in own) for name, own in made.items()}
    part |= {"erosion_scores": scores, "erosion_probes": scores.with_columns(depth="turn")}
    if not parts:
        part["erosion_turns"] = scores.filter(turn=4)
    return warehouse(part, *parts, facts={"probe.late": "Late?", "probe_condition.late": "a test's"})


def said(*parts, **settings):
    tables = tables_of(*parts, **settings)
    assert list(probes(tables))
    return "\n".join(findings(tables))


def test_without_control_arms_are_compared_whichever_way_round_they_were_tested():
    text = said(long=[1, 0.9], short=[1, 0.1])
    assert "After 4 turns in short" in text and "That is better than short (+80 points" in text


def test_an_arm_that_starts_lower_is_not_said_to_keep_the_main_arms_effect():
    text = said(control=[1, 0.6], system=[0.4, 0.4], treatment=[1, 1])
    assert "which starts at 40%, 100% [" in text and text.count("of that effect is left") == 2


def test_a_context_that_works_in_another_arm_only_is_not_called_unseen():
    text = said(control=[0, 0], system=[0.3, 0.2], chats=16)
    assert "the context works in system, but is not shown to help in control" in text
    assert "cannot tell" not in text and "No score sees" not in text


def test_no_study_is_proposed_to_see_whether_a_diagnostic_arm_wins():
    text = said(control=[1, 0.2], amnesiac_control=[1, 0.1], no_context=[0, 0.1])
    assert "It falls as the chat goes on" in text and "To settle it" not in text


def test_chance_never_makes_the_context_work_in_an_arm_that_has_none():
    assert "the context" not in said(no_context=[0.5, 0.5])


def test_refused_probes_are_not_said_never_to_apply_and_hide_no_other_arms_fall():
    text = said(control=[None, None], floor=None)
    assert "NOT CHECKED in control" in text and "60 refused" in text
    assert "NEVER APPLIED" not in text and "No score sees" not in text
    assert "It falls despite the reminder." in said(control=[1, None], treatment=[1, 0.1])


@pytest.mark.parametrize("settings", [{"chats": 1}, {"floor": 1.0}, {"floor": None}])
def test_no_retention_is_given_without_a_floor_below_the_start(settings):
    text = said(control=[0.5, 0.5], treatment=[0.5, 0.5], **settings)
    assert "cannot tell whether the context is kept" in text and "is left" not in text


def test_probes_that_show_nothing_are_not_called_the_sharper_test():
    parts = erosion_parts(cohort_of(World(noise=0.06)), assets=("erosion_results",))
    assert "sharper test" in said(*parts, control=[1, 0.2])
    assert "sharper test" not in said(*parts, control=[0, 0])
