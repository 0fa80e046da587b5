"""The schema experiment's answers in everyday words. No sentence says more than its verdict."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from driftbench_assets.experiments.schema.report.change_answer import Answering, change_answer, in_100
from driftbench_assets.experiments.schema.report.decision import against_text, rounded_up, token_cost
from driftbench_assets.experiments.schema.report.evidence import evidence
from driftbench_assets.experiments.schema.report.findings import near_guessing
from driftbench_assets.report import wording as w
from driftbench_assets.report.answers import Answer, Tone
from driftbench_assets.report.selection import Cohort, Row, Tables, cohorts
from driftbench_assets.report.trust import Gravity, Meaning
from driftbench_assets.report.wording import role_of, unlikely_by_chance

WARNINGS = {
    "structural_validity": Meaning(
        Gravity.DOUBTFUL,
        "many outputs do not fit the schema. They count as wrong, and may bias which answers seem to change. "
        "Raise the limit on output tokens, or use a model that keeps to the schema.",
    ),
    "schema_delivered": Meaning(
        Gravity.HIDING,
        "it could not be checked that the model reads the schema's words. A change that is found stands. "
        "If none is, set `schema_in_prompt = true` and run again.",
    ),
    "prompts_avoid_schema_words": Meaning(
        Gravity.SLIGHT,
        "some prompts use the schema's own words. That can flatter your wording against the others.",
    ),
}
_MOST_PRESSING_FIRST = (Tone.GAIN, Tone.CHANGE, Tone.OPEN, Tone.STEADY, Tone.UNCHECKED)
_MOST_PROMPTS_WORTH_IT = 5000
_WORTH_A_MENTION = 0.2
"""The unadjusted p-value below which an unproven gain leads the answer."""


def schema_answers(tables: Tables) -> list[Answer]:
    found = cohorts(pl.concat([tables["schema_verdicts"], tables["schema_choices"]], how="diagonal"))
    answers = (_answer(tables, cohort, cohort.name_among(found)) for cohort in found)
    return sorted(answers, key=lambda answer: _MOST_PRESSING_FIRST.index(answer.tone))


def _answer(tables: Tables, cohort: Cohort, name: str) -> Answer:
    verdicts, results, choices = (
        cohort.rows(tables[table]) for table in ("schema_verdicts", "schema_results", "schema_choices")
    )
    sizes = results.filter(metric="answers_changed").select("variant", "field", changed="estimate")
    changes = verdicts.join(sizes, ["variant", "field"], "left").sort(
        pl.col("verdict") != "effect", -pl.col("changed"), "field", "variant", nulls_last=True
    )
    rows = choices.sort(~pl.col("recommended"), -pl.col("estimate"), "field", "variant").to_dicts()
    losing = {row["variant"] for row in rows if row["verdict"] == "worse"}
    hopeful = [row for row in rows if row["verdict"] == "inconclusive" and row["variant"] not in losing]
    shipped = [row for row in rows if row["recommended"] and row["verdict"] == "better"]
    better, worse = ([row for row in rows if row["verdict"] == kind] for kind in ("better", "worse"))
    main = next(iter([*shipped, *better, *hopeful, *reversed(worse), *reversed(rows)]), None)
    answer = partial(
        Answer,
        question="schema",
        topic="Schema wording",
        model=name,
        caveats=list(_other_wordings(rows, main, changes)),
        evidence=evidence(tables, cohort, main),
    )
    if main is None:
        return change_answer(answer, tables, w.quoted(name), changes.to_dicts(), results)
    on = f" on {w.quoted(main['field'])}" * (choices["field"].n_unique() > 1)
    # Where accuracy says little, the changed answers are the news.
    if (
        "effect" in changes["verdict"]
        and main["verdict"] in ("same", "inconclusive")
        and not _looks_better(main)
    ):
        advice = "Keep yours: no wording is shown to be more accurate. Test any change before you ship it."
        changed = change_answer(answer, tables, w.quoted(name), changes.to_dicts(), results)
        found = replace(changed, next_step=advice)
    else:
        found = _on_accuracy(answer, w.quoted(name), main, on, rows)
        found = replace(found, certainty=w.sentences(found.certainty, role_of(tables, main["role"])))
    weak = list(near_guessing(results, choices, tables))
    if main["verdict"] == "inconclusive" and _looks_better(main):
        return replace(found, caveats=[*weak, *found.caveats])
    return replace(found, size=w.sentences(found.size, *weak))


def _on_accuracy(answer: Answering, model: str, row: Row, on: str, rows: list[Row]) -> Answer:
    if row["verdict"] == "better":
        return (_ship if row["recommended"] else _trade_off)(answer, model, row, on, rows)
    return (_unsettled if row["verdict"] == "inconclusive" else _keep)(answer, model, row, on)


def _looks_better(row: Row) -> bool:
    return bool(row["estimate"] > row["bound"] and row["p_value"] < _WORTH_A_MENTION)


def accuracy(row: Row, on: str = "") -> str:
    new, own = w.percent(row["accuracy"]), w.percent(row["baseline_accuracy"])
    return f"{new} of answers are right{on}, against {own} with yours"


def true_gain(row: Row, prompts: str = "labelled prompt") -> str:
    """A loss is a negative gain."""
    low, high = (w.fine_points(row[end]) for end in ("ci_low", "ci_high"))
    return (
        f"The true difference is probably {low} to {high} percentage points ({w.count(row['n'], prompts)})."
    )


def _ship(answer: Answering, model: str, row: Row, on: str, rows: list[Row]) -> Answer:
    wording = w.quoted(row["variant"])
    unsure = [each for each in rows if each["recommended"] and each["verdict"] == "inconclusive"]
    fields = w.listed((w.quoted(each["field"]) for each in unsure), 3)
    return answer(
        tone=Tone.GAIN,
        label="Better wording",
        brief=f"{wording}: {against_text(row)}",
        headline=f"Ship the schema wording {wording}: it makes model {model} more accurate.",
        size=f"{accuracy(row, on)}{token_cost(row)}.",
        certainty=w.sentences(
            unlikely_by_chance(row["p_adjusted"]),
            true_gain(row),
            f"Its effect on {fields} is not settled." * bool(unsure),
        ),
        next_step=f"Replace your schema's wording with {wording}.",
    )


def _trade_off(answer: Answering, model: str, row: Row, on: str, rows: list[Row]) -> Answer:
    """A wording that is better on one field is not shipped only if it loses on another."""
    own = (each for each in rows if each["variant"] == row["variant"])
    loss = min(own, key=lambda each: (each["verdict"] != "worse", each["estimate"]))
    wording, field, is_shown = w.quoted(row["variant"]), w.quoted(loss["field"]), loss["verdict"] == "worse"
    return answer(
        tone=Tone.CHANGE,
        label="Trade-off",
        brief=f"{wording}: better{on}",
        headline=f"The schema wording {wording} makes model {model} more accurate{on}, but "
        f"{'' if is_shown else 'perhaps '}less accurate on {field}.",
        size=f"{accuracy(row, on)}. On {field} it is {against_text(loss)}.",
        certainty=w.sentences(
            unlikely_by_chance(max(row["p_adjusted"], loss["p_adjusted"] * is_shown)),
            "That is for the gain; the loss could be chance." * (not is_shown),
        ),
        next_step=f"Keep yours for now. Test a wording that takes from {wording} only its words{on}.",
    )


def _unsettled(answer: Answering, model: str, row: Row, on: str) -> Answer:
    wording, needed = w.quoted(row["variant"]), row["prompts_needed"]
    if _looks_better(row):
        headline = f"The schema wording {wording} looks more accurate for {model}, but that is not settled."
    else:
        headline = f"No schema wording is shown to be more accurate than yours for {model}."
    more = "Try a wording that differs more."
    if needed and needed <= _MOST_PROMPTS_WORTH_IT:
        more = f"To settle it, run again with about {rounded_up(needed):,} labelled prompts."
    return answer(
        tone=Tone.OPEN,
        label="Not settled",
        brief=f"{wording}: {against_text(row)}",
        headline=headline,
        size=f"With {wording}, {accuracy(row, on)}.",
        certainty=f"Not sure: it could be chance. {true_gain(row)}",
        next_step=f"Keep yours for now. {more}",
    )


def _keep(answer: Answering, model: str, row: Row, on: str) -> Answer:
    """`row` is the least accurate."""
    wording, worse = w.quoted(row["variant"]), row["verdict"] == "worse"
    sure = unlikely_by_chance(row["p_adjusted"]) if worse else "Sure enough: any difference is small."
    return answer(
        tone=Tone.CHANGE if worse else Tone.STEADY,
        label="Yours is best" if worse else "No difference",
        brief=f"{w.percent(row['baseline_accuracy'])} right",
        headline=f"Keep your schema's wording for model {model}: "
        + (
            f"{wording} is less accurate, and none is better throughout."
            if worse
            else "the others are as accurate."
        ),
        size=f"With {wording}, {accuracy(row, on)}.",
        certainty=w.sentences(sure, true_gain(row)),
        next_step="Keep yours. To search for a better one, run `driftbench tune`.",
    )


def _other_wordings(rows: list[Row], main: Row | None, changes: pl.DataFrame) -> Iterator[str]:
    if main is None:
        return
    worse = {
        row["variant"]: row for row in rows if row["verdict"] == "worse" and row["variant"] != main["variant"]
    }
    if worse:
        names = (f"{w.quoted(name)} ({against_text(row)})" for name, row in worse.items())
        yield f"Less accurate than yours: {w.listed(names, 3)}."
    if (
        effects := changes.filter(verdict="effect")
        .unique("variant", keep="first", maintain_order=True)
        .to_dicts()
    ):
        names = (f"{w.quoted(row['variant'])} changes {in_100(row)}" for row in effects)
        yield f"Right or wrong, and beyond chance, {w.listed(names, 3)}."
