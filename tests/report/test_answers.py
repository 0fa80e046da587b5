"""The answers in everyday words: each kind of result, its size, and the step that follows."""

import numpy as np
import polars as pl
import pytest

from driftbench_assets.experiments.schema.tables import SCHEMA_LABELS
from driftbench_assets.report import wording as w
from driftbench_assets.report.answers import Tone
from tests.experiments.erosion.margin.simulation import World, cohort_of
from tests.report.scores import FALL, probed, score, study
from tests.report.studies import answers, erosion_parts, findings, recorded, schema_part, warehouse
from tests.support.schema_studies import analyse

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
    assert (lead.model, other.model) == (
        "b",
        "a",
    ) and "Or consider “a”, where it holds, if it passes" in lead.next_step
    (row,) = [line for line in findings(tables) if line.lstrip().startswith("a ")]
    assert "Holds" in row


@pytest.mark.parametrize(
    ("arms", "floor", "label", "next_step"),
    [
        ({"control": (1, 0.3), "treatment": (1, 1)}, 0, "Gets worse", "Use a reminder on every turn"),
        ({"control": (1, 0.3), "treatment": (1, 0.3)}, 0, "Gets worse", "Do not rely on a reminder"),
        ({"control": (1, 1)}, 1, "Cannot tell", "only your instructions can answer"),
        ({"control": (0.5, 0.5)}, 0, "Rule broken", "make the rule clearer"),
        ({"control": (0.95, 0.95)}, 0, "Rule broken", "make the rule clearer"),
        ({"always": (1, 1), "today": (0.3, 0.3)}, 0, "Rule broken", "Use the set-up “always”"),
        (
            {"control": (1, 1), "system": (0.3, 0.3)},
            0,
            "Rule broken",
            "Keep today's set-up (“control”), and do not",
        ),
        ({"treatment": (1, 0.3)}, 0, "Gets worse", "Do not rely on a reminder"),
        ({"no_context": (0, 0)}, 0, "Rule broken", "only for comparison"),
    ],
)
def test_probes_recommend_a_fix_only_where_it_is_shown_to_work(arms, floor, label, next_step):
    (answer,) = answers(probed(floor=floor, **arms))
    assert answer.label == label and next_step in answer.next_step


def test_a_break_on_the_probes_is_not_hidden_by_clean_turns():
    clean = score("late", (1, 1), HOLDS, "m", "control")
    tables = probed(control=(1, 0.9))
    for name, rows in study(clean).items():
        if name in clean:
            tables[name] = pl.concat([tables[name], rows.with_columns(temperature=0.3)])
    (answer,) = answers(tables)
    assert answer.label == "Rule broken" and "90% after 4 turns" in answer.size


def test_a_fall_that_is_chance_among_the_models_on_the_screen_is_not_called_one():
    def labels(p_adjusted):
        falling = score("r", verdict=FALL | {"p_adjusted": p_adjusted}, model="a")
        others = [score("r", verdict=HOLDS | {"p_adjusted": 0.5}, model=model) for model in "bc"]
        lead = answers(study(falling, *others))[0]
        return lead.label, "may be chance" in lead.size

    assert (labels(0.01), labels(0.03)) == (("Gets worse", False), ("Rule broken", True))


def test_probes_that_hold_do_not_clear_turns_that_could_not_be_checked():
    unchecked = {"verdict": "inconclusive", "unchecked": True}
    tables = probed(control=(1, 1), chats=100)
    assert answers(tables)[0].label == "Holds"
    for name, rows in study(part := score("late", (1, "cut_off"), unchecked, "m", "control")).items():
        if name in part:
            tables[name] = pl.concat([tables[name], rows.with_columns(temperature=0.3)])
    (answer,) = answers(tables)
    assert answer.label == "Not checked" and answer.next_step.startswith("Raise `max_tokens`")


def test_a_rise_is_no_open_question():
    assert "gets better" in answers(probed(control=(0.3, 1)))[0].certainty
    rising = cohort_of(World(change={"control": 0.2}, noise=0.002))
    (answer,) = answers(warehouse(*erosion_parts(rising), gates=DISTANCE))
    assert answer.label == "Holds" and "20% of the way toward your documents" in answer.size


def test_an_all_clear_ignores_a_diagnostic_arm_and_names_one_that_it_does_not_cover():
    def beside_a_steady_control(*other):
        return answers(study(score("r", (1, 1), HOLDS, "m", "control"), score("r", *other)))[0]

    assert beside_a_steady_control((1, 0), FALL, "m", "amnesiac_control").label == "Holds"
    unmeasured = beside_a_steady_control(("no_reply",) * 2, {"verdict": "not_applicable"}, "m", "system")
    assert "That is not shown for the instructions as a system prompt" in unmeasured.next_step


def test_a_scorer_that_holds_at_a_lower_level_is_not_offered():
    falling = score("tone", (5, 4.5), FALL, "a", "control", is_share=False)
    lead, _ = answers(study(falling, score("tone", (1, 1), HOLDS, "b", "control", is_share=False)))
    assert "“b”" not in lead.next_step


def test_chats_of_one_turn_can_show_that_a_rule_holds():
    untestable = {"verdict": "not_applicable", "bound": 0.15}
    assert answers(study(score("r", (1,), untestable, chats=(30,))))[0].label == "Holds"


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


def two_wordings(**fields):
    """For each field, the ranges of 100 prompts that the baseline and `alt` get right."""
    right = np.eye(2)[np.arange(100) % 2]
    truth = {
        variant: {
            field: np.where(np.isin(range(100), own[side])[:, None], right, 1 - right)
            for field, own in fields.items()
        }
        for side, variant in enumerate(("baseline", "alt"))
    }
    labels = [
        {"prompt_id": f"p{i}", "field": field, "labelling": 1, "value": f"v{i % 2}", "source": "rule:points"}
        for field in fields
        for i in range(100)
    ]
    frames = analyse(truth, np.random.default_rng(0), labels=labels)
    return frames | {"schema_labels": SCHEMA_LABELS.frame(labels)}


ALL, UNSURE_LOSS = range(100), (range(57), range(45, 87))


@pytest.mark.parametrize(
    ("fields", "label", "size"),
    [
        ({"a": (range(60), ALL)}, "Better wording", "100% of answers are right, against 60%"),
        ({"a": (ALL, range(88)), "b": UNSURE_LOSS}, "Yours is best", "88% of answers are right on “a”"),
        ({"a": (range(88), ALL), "b": UNSURE_LOSS}, "Trade-off", "On “b” it is 42% against 57%"),
        (
            {"a": (range(30), ALL), "b": (ALL, range(88))},
            "Trade-off",
            "against 30% with yours. On “b” it is 88%",
        ),
        ({"a": (ALL, ALL)}, "No difference", "100% of answers are right, against 100%"),
    ],
)
def test_no_shown_gain_or_loss_of_accuracy_is_left_unsaid(fields, label, size):
    (answer,) = answers(warehouse(two_wordings(**fields), facts={"locked_at": "2026-01-01"}))
    assert answer.label == label and size in answer.size
    assert "not in the locked plan" in answer.certainty


def test_a_warning_that_could_hide_a_problem_overrules_only_an_all_clear():
    gates = warehouse(gates=[{"gate": "chats_do_not_loop", "passed": False, "blocking": False}])["gates"]
    steady, falling = (
        findings(study(part) | {"gates": gates})[0]
        for part in (score("r", (1, 1), HOLDS), score("r", (1, 0), FALL))
    )
    assert (
        steady.startswith("Do not rely on a finding that all is well") and "can still be trusted" in falling
    )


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
