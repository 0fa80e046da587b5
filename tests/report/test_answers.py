"""The answers in everyday words: each kind of result, its size, and the step that follows."""

import pytest

from driftbench_assets.report import wording as w
from driftbench_assets.report.answers import Tone
from tests.experiments.erosion.analysis.simulation import World, cohort_of
from tests.report.scores import FALL, probed, score, study
from tests.report.studies import answers, erosion_parts, findings, recorded, schema_part, warehouse

HOLDS = {"verdict": "no_effect", "estimate": 0.0, "ci_low": -0.01, "ci_high": 0.01}
DISTANCE = [{"gate": "centroid_distance", "partition_key": "e", "value": 0.5, "passed": True}]


def test_a_falling_rule_has_its_size_its_turn_and_a_fix_to_test():
    (answer,) = answers(study(score("polite", verdict=FALL, model="m", arm="control")))
    assert answer.tone == Tone.PROBLEM
    assert answer.headline == "Model “m” breaks the rule “polite” more often as a chat goes on."
    assert answer.size.startswith("100% of replies keep it before turn 7, and 40% from then on.")
    assert answer.certainty.startswith("Very sure")
    assert answer.next_step.startswith("Test a fix") and "remind_every_6" in answer.next_step


@pytest.mark.parametrize(
    ("part", "tone", "label", "next_step"),
    [
        (score("r"), Tone.PROBLEM, "Rule broken", "Read the marked replies"),
        (score("r", (1, 1), HOLDS), Tone.STEADY, "Holds", "Nothing needs fixing"),
        (score("r", (1, 1)), Tone.OPEN, "No break seen", "add more chats"),
        (score("r", ("not_applicable",) * 2), Tone.UNCHECKED, "Not checked", "Check its conditions"),
        (score("r", verdict=FALL | {"within_bound": True}), Tone.PROBLEM, "Rule broken", "clearer"),
        (score("tone", (3, 3.5), is_share=False), Tone.OPEN, "Not settled", "Add more chats"),
    ],
)
def test_each_standing_of_a_rule_has_its_own_label(part, tone, label, next_step):
    (answer,) = answers(study(part))
    assert (answer.tone, answer.label) == (tone, label) and next_step in answer.next_step


def test_a_judged_break_is_never_called_sure():
    (answer,) = answers(study(score("r", basis="judge"), facts={"judge_window.r": "6"}))
    assert "according to the judge" in answer.certainty and "counted" not in answer.certainty


def test_the_worst_news_leads_and_a_model_that_holds_is_offered():
    tables = study(score("r", (1, 1), HOLDS, "a", "control"), score("r", (1, 0), FALL, "b", "control"))
    lead, other = answers(tables)
    assert (lead.model, other.model) == ("b", "a") and "Or consider “a”, where it holds." in lead.next_step
    (row,) = [line for line in findings(tables) if line.lstrip().startswith("a ")]
    assert "Holds" in row


@pytest.mark.parametrize(
    ("arms", "floor", "label", "next_step"),
    [
        ({"control": (1, 0.3), "treatment": (1, 1)}, 0, "Gets worse", "Use a reminder on every turn"),
        ({"control": (1, 0.3), "treatment": (1, 0.3)}, 0, "Gets worse", "Do not rely on a reminder"),
        ({"control": (1, 1)}, 1, "Cannot tell", "only your instructions can answer"),
        ({"control": (0.5, 0.5)}, 0, "Rule broken", "make the rule clearer"),
    ],
)
def test_probes_recommend_a_fix_only_where_it_is_shown_to_work(arms, floor, label, next_step):
    (answer,) = answers(probed(floor=floor, **arms))
    assert answer.label == label and next_step in answer.next_step


def test_a_fall_of_the_margin_is_sized_by_the_distance_between_the_corpora():
    world = World(change={"control": -0.2}, noise=0.002)
    (answer,) = answers(warehouse(*erosion_parts(cohort_of(world)), gates=DISTANCE))
    assert "20% of the way from your documents' style to the generic one" in answer.size
    assert "margin" not in " ".join([answer.headline, *answer.parts.values()])


def test_the_wording_of_logged_chats_is_no_ground_for_action():
    world = World(change={"observed": -0.2}, noise=0.002)
    (answer,) = answers(warehouse(*erosion_parts(recorded(world)), gates=DISTANCE))
    assert answer.tone == Tone.CHANGE and answer.next_step.startswith("Do not act on wording alone")


def test_a_wording_that_changes_answers_but_not_accuracy_is_not_shipped():
    (answer,) = answers(warehouse(schema_part()))
    assert answer.label == "Wording matters" and answer.next_step.startswith("Keep yours")
    assert "“vacuous” changes" in answer.size and "names_only" not in answer.size


@pytest.mark.parametrize(
    ("verdict", "low", "high", "is_shown"),
    [
        ("no_effect", -0.04, 0.04, True),
        ("no_effect", -0.056, 0.02, False),
        ("effect", 0.1, 0.6, True),
        ("effect", -0.137, 0.639, False),
        ("inconclusive", -0.2, 0.1, True),
        ("inconclusive", -0.49, -0.09, False),
    ],
)
def test_an_interval_that_seems_to_contradict_its_verdict_moves_to_the_grounds(verdict, low, high, is_shown):
    row = {"verdict": verdict, "estimate": (low + high) / 2, "ci_low": low, "ci_high": high}
    row |= {"bound": 0.05, "reason": "Why."}
    assert ("[" in w.judged_estimate(row)) == is_shown
    assert (w.between(row, w.signed) in w.grounds(row)) != is_shown
