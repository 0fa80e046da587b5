import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

from driftbench_assets import load_study
from driftbench_assets.experiments.schema.analysis.verdicts import PairedGain, choose
from driftbench_assets.experiments.schema.tables import SCHEMA_CHOICES, SCHEMA_LABELS
from driftbench_assets.stats.divergence import bounded_interval
from tests.benchmarks import bench_schema_choices as bench
from tests.report.studies import answers, build_report, details, warehouse
from tests.support.schema_studies import analyse, object_of


def right(count, of=50):
    return (np.arange(of) < count).astype(float)


def said(tokens=None, **fields):
    """The answer and the lines of `--details`, from each field's scores by variant."""
    cohort = {"model": "m", "temperature": 1.0, "method": "sampled", "extra_tokens": tokens}
    choices = SCHEMA_CHOICES.frame(vars(choice) | cohort for choice in choose(fields, 0.05, 0.05))
    tables = warehouse({"schema_choices": choices})
    return *answers(tables), [line.strip() for line in details(tables)[1:-1]]


def study(prompts=50, labelled=True, accuracies=None, **keys):
    accuracies = accuracies or {"baseline": 0.68, "clear": 0.95, "vacuous": 0.3}
    truth = {name: {"f": np.tile([p, 1 - p], (prompts, 1))} for name, p in accuracies.items()}
    for tables in truth.values():
        tables["f"][1::2] = tables["f"][1::2, ::-1].copy()
    labels = [
        {"prompt_id": f"p{i}", "field": "f", "labelling": 1, "value": f"v{i % 2}"}
        for i in range(prompts * labelled)
    ]
    frames = analyse(truth, np.random.default_rng(0), labels=labels, **{"samples": 5} | keys)
    return warehouse(frames | {"schema_labels": SCHEMA_LABELS.frame(labels)})


@pytest.mark.parametrize(
    ("mended", "broken", "tied"), [(6, 0, 0), (12, 3, 35), (1, 9, 2), (0, 0, 5), (90, 60, 900)]
)
def test_on_right_or_wrong_answers_the_test_is_mcnemars(mended, broken, tied):
    gain = PairedGain(np.repeat([1.0, -1.0, 0.0], [mended, broken, tied]))
    expected = stats.binomtest(mended, mended + broken).pvalue if mended + broken else 1
    assert gain.p_value == pytest.approx(expected)


@pytest.mark.parametrize("values", [np.linspace(-0.4, 0.9, 20), np.ones(4), -np.ones(4), np.zeros(1)])
def test_the_interval_is_the_resampled_one(values):
    resampled = bounded_interval(values, 0.05, np.random.default_rng(0), -1)
    assert PairedGain(values).interval(0.05) == pytest.approx(resampled, abs=0.04)


def test_a_true_gain_is_recommended_and_no_gain_is_not():
    assert all(bench.power(case, 40) >= bench.LEAST_POWER for case in bench.GAINS.values())
    rates = {name: bench.false_recommendations(case, 62) for name, case in bench.NO_GAINS.items()}
    assert max(rates.values()) <= bench.MOST_WRONG, rates


def test_intervals_agree_with_verdicts():
    case = (bench.flat(0.9, 0.96, 0.95, 0.9, 0.84, 0.85), 200, 5)
    rows = [row for found in bench.studies(case, 30) for row in found]
    assert {row.verdict for row in rows} == {"better", "worse", "same", "inconclusive"}
    for row in rows:
        low, high = row.ci_low, row.ci_high
        within = "same" if low > -0.05 and high < 0.05 else "inconclusive"
        assert row.verdict == ("better" if low > 0 else "worse" if high < 0 else within)
        assert low <= row.estimate <= high


def test_only_the_best_variant_that_harms_no_field_is_recommended():
    first = {"baseline": right(10), "mixed": right(50), "good": right(30), "best": right(35)}
    second = {"baseline": right(40), "mixed": right(28), "good": right(40), "best": right(39)}
    rows = choose({"a": first, "b": second}, 0.05, 0.05)
    assert {row.variant for row in rows if row.recommended} == {"best"}
    answer, lines = said(31.2, a=first, b=second)
    assert answer.headline.startswith("Ship the schema wording “best”")
    assert "Its effect on “b” is not settled" in answer.certainty
    assert len(lines) == 6 and lines[0].endswith("for 31 more input tokens a call.")
    for start in (
        "Accuracy on “a” under “best” (the one to ship): better; 70% against 20% right, +50 points [",
        "Accuracy on “b” under “best” (the one to ship): not settled",
        "Accuracy on “b” under “mixed”: worse",
        "Accuracy on “a” under “good”: better",
    ):
        assert any(line.startswith(start) for line in lines), start


def test_keeping_the_baseline_says_why_and_what_would_settle_it():
    answer, (unsettled, worse) = said(f={"baseline": right(30), "vacuous": right(10), "clear": right(34)})
    assert answer.next_step.startswith("Keep yours for now")
    assert "“vacuous”: worse; 20% against 60% right, −40 points [" in worse
    assert "“clear”: not settled; 68% against 60%" in unsettled
    needed = int(unsettled.split("About ")[1].split()[0])
    larger = {"baseline": right(0.6 * needed, needed), "clear": right(0.68 * needed, needed)}
    assert needed < 300 and said(f=larger)[0].headline.startswith("Ship the schema wording “clear”")
    answer, (same,) = said(f={"baseline": right(50, 100), "other": right(50, 100)})
    assert answer.next_step.startswith("Keep yours.") and "as good as yours, to within 5 points" in same


@pytest.mark.parametrize("method", ["sampled", "exact"])
def test_the_findings_open_with_the_decision_and_the_report_shows_the_mistakes(method):
    tables = study(method=method, accuracies={"baseline": 0.6, "clear": 0.95, "vacuous": 0.2})
    _, better, worse, *changes, _ = details(tables)
    assert "“clear” (the one to ship): better; 9" in better and "“vacuous”: worse" in worse
    assert len(changes) == 2 and all("answers in 100" in line and "bits" not in line for line in changes)
    sections = json.loads(build_report(tables, {})["report.json"])["document"]["sections"]
    grids = {b["caption"]: b for section in sections for b in section["blocks"] if b["kind"] == "table"}
    assert any(caption.startswith("Broken for f under vacuous") for caption in grids)
    if method == "exact":
        matrix = grids["Confusion matrix of f under clear: each label's answers"]
        assert matrix["rows"] == [["v0", "25", "95%", "5%"], ["v1", "25", "5%", "95%"]]
        assert "“vacuous”: it changes 40 answers" in changes[0] and "“clear”: it changes 35" in changes[1]
    else:
        assert any(caption.startswith("Mended for f under clear") for caption in grids)


def test_an_invalid_output_is_wrong():
    tables = study(accuracies={"baseline": 1, "vacuous": 1}, valid={"vacuous": 0.6})
    assert tables["schema_choices"].select("verdict", "accuracy").row(0) == ("worse", pytest.approx(0.6))
    assert tables["schema_answers"].filter(pl.col("answer").is_null())["share"].sum() == pytest.approx(20)


def test_without_labels_the_changed_answers_lead_and_chance_is_left_out():
    tables = study(200, labelled=False, accuracies={"baseline": 0.7, "names_only": 0.7, "vacuous": 0.0})
    changed = dict(tables["schema_results"].filter(metric="answers_changed")["variant", "estimate"].rows())
    assert changed == pytest.approx({"names_only": 0, "vacuous": 0.7}, abs=0.05)
    assert details(tables)[1].startswith("  Answers to “f” under “vacuous”: it changes ")
    assert tables["schema_choices"].is_empty()
    few = details(study(6, labelled=False, accuracies={"baseline": 0.7, "names_only": 0.7}))[1]
    assert "a change is not settled" in few and "would need about" in few and "bits" not in few


def test_a_list_is_scored_as_a_whole_by_run_and_by_compare(lab):
    def reply(seen):
        described = "described" in json.dumps(seen.schema)
        return json.dumps({"tags": ["quick", "paid", "quick"] if described else ["paid"]})

    tags = {"type": "array", "items": {"enum": ["paid", "quick"]}}
    (lab.folder / "schema.json").write_text(json.dumps(object_of(tags=tags)))
    (lab.folder / "clear.json").write_text(
        json.dumps(object_of(tags=tags | {"description": "Well described."}))
    )
    rows = "".join(f"{n},Message {n},{'paid;quick' if n < 16 else 'paid'}\n" for n in range(20))
    (lab.folder / "prompts.csv").write_text("id,text,tags\n" + rows)
    lab.with_schema(variants=[], custom={"clear": "clear.json"}).study["models"]["b"] = lab.model(id="other")
    lab.study["schema"]["runs"].append(lab.study["schema"]["runs"][0] | {"model": "b"})
    lab.server.reply = reply
    out = " ".join(lab.cli("run", "--details").out.split())
    assert "“clear” (the one to ship): better; 80% against 20% right, +60 points [" in out
    assert "more input tokens a call" in out and "changes 100 answers in 100" in out
    assert lab.rows("SELECT DISTINCT verdict, recommended, role FROM schema_choices") == [
        ("better", True, "exploratory")
    ]
    compared = load_study(lab.file).compare("a", "b").rows.filter(measure="accuracy")
    assert compared["base"].to_list() == pytest.approx([0.2])
