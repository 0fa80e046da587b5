"""The probes' findings in designs other than control against treatment, and where data are lacking."""

import pytest

from driftbench_assets.experiments.erosion.report.sections import probes
from tests.experiments.erosion.margin.simulation import World, cohort_of
from tests.report.scores import probed
from tests.report.studies import details, erosion_parts


def said(*parts, **settings):
    tables = probed(*parts, **settings)
    assert list(probes(tables))
    return "\n".join(details(tables))


def test_without_control_arms_are_compared_whichever_way_round_they_were_tested():
    text = said(long=[1, 0.9], short=[1, 0.1])
    assert "In short, 100% at the start, 10% after 4 turns" in text
    assert "in short against long: ends lower (−80 points" in text


def test_an_arm_that_starts_lower_is_not_said_to_keep_the_main_arms_effect():
    text = said(control=[1, 0.6], system=[0.4, 0.4], treatment=[1, 1])
    assert "In system, 40% at the start, 40% after 4 turns; 100% [" in text
    assert text.count("of the context's effect there is left") == 3


def test_a_context_that_works_in_another_arm_only_is_not_called_unseen():
    text = said(control=[0, 0], system=[0.3, 0.2], chats=16)
    assert "in system: is raised by the context" in text
    assert "in control: is raised" not in text and text.count("cannot tell") == 1


def test_no_study_is_proposed_to_see_whether_a_diagnostic_arm_wins():
    text = said(control=[1, 0.2], amnesiac_control=[1, 0.1], no_context=[0, 0.1])
    assert "in control: falls as the chat goes on" in text and "To settle" not in text


def test_chance_never_makes_the_context_work_in_an_arm_that_has_none():
    assert "the context" not in said(no_context=[0.5, 0.5])


def test_refused_probes_are_not_said_never_to_apply_and_hide_no_other_arms_fall():
    text = said(control=[None, None], floor=None)
    assert "NOT CHECKED: 40 of 40 test questions got no answer" in text and "60 refused" in text
    assert "never applied" not in text
    assert "in treatment: falls as the chat goes on" in said(control=[1, None], treatment=[1, 0.1])


@pytest.mark.parametrize("settings", [{"chats": 1}, {"floor": 1.0}, {"floor": None}])
def test_no_retention_is_given_without_a_floor_below_the_start(settings):
    text = said(control=[0.5, 0.5], treatment=[0.5, 0.5], **settings)
    assert "cannot tell whether that is kept" in text and "is left" not in text


def test_probes_that_show_nothing_are_not_called_the_sharper_test():
    parts = erosion_parts(cohort_of(World(noise=0.06)), assets=("erosion_results",))
    assert "sharper test" in said(*parts, control=[1, 0.2])
    assert "sharper test" not in said(*parts, control=[0, 0])
