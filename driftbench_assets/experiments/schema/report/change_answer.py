"""Whether the wording changes the answers, in everyday words. That needs no labels."""

from collections.abc import Callable

import polars as pl

from driftbench_assets.experiments.schema.report.decision import rounded_up
from driftbench_assets.report import wording as w
from driftbench_assets.report.answers import Answer, Tone
from driftbench_assets.report.selection import Row, Tables
from driftbench_assets.report.wording import role_of, unlikely_by_chance

Answering = Callable[..., Answer]


def in_100(row: Row) -> str:
    hundred = round(100 * (row["changed"] or 0))
    return "some answers" if hundred < 1 else f"{w.count(hundred, 'answer')} in 100"


def change_answer(
    answer: Answering, tables: Tables, model: str, rows: list[Row], results: pl.DataFrame
) -> Answer:
    row, label = rows[0], "Add the right answers to your prompts, to learn which wording is best."
    role = role_of(tables, row["role"])
    if row["verdict"] == "effect":
        others = {each["variant"] for each in rows if each["verdict"] == "effect"} - {row["variant"]}
        also = f"Answers also change under {w.listed(map(w.quoted, sorted(others)), 3)}."
        return answer(
            tone=Tone.CHANGE,
            label="Wording matters",
            brief=f"changes {in_100(row)}",
            headline=f"The wording of your schema changes the answers of model {model}.",
            size=w.sentences(
                f"{w.quoted(row['variant'])} changes {in_100(row)} on {w.quoted(row['field'])}.",
                also * bool(others),
            ),
            certainty=w.sentences(
                unlikely_by_chance(row["p_adjusted"]), "That holds on these prompts.", role
            ),
            next_step=f"Test any change of wording before you ship it. {label}",
        )
    if all(each["verdict"] == "no_effect" for each in rows):
        return answer(
            tone=Tone.STEADY,
            label="No difference",
            headline=f"The wording of your schema does not change the answers of model {model}.",
            size=f"The answers stay practically the same in all {w.count(len(rows), 'comparison')}.",
            certainty=w.sentences("Sure enough: on these prompts, a change that matters is ruled out.", role),
            next_step="Ship whichever of these wordings is shortest or easiest to read.",
        )
    return _open(answer, model, rows, results)


def _open(answer: Answering, model: str, rows: list[Row], results: pl.DataFrame) -> Answer:
    flips = results.filter(metric="mode_flip_rate", status="ok", temperature=0)["estimate"]
    certainty = "Not sure: the answers neither show a change nor rule one out."
    if needed := max(each["prompts_needed"] or 0 for each in rows):
        samples = ", and several samples of each" * (rows[0]["method"] == "sampled")
        step = f"Run again with about {rounded_up(needed):,} prompts{samples}."
    else:
        untested = next(each for each in rows if each["verdict"] != "no_effect")
        certainty = f"It could not be tested against chance. {untested['reason']}"
        step = "Mend that, and run again."
        if untested["temperature"] == 0:
            step = "Run again at a temperature above 0, with several samples of each prompt."
    return answer(
        tone=Tone.OPEN,
        label="Not settled",
        headline=f"It is not settled whether your schema's wording changes the answers of model {model}.",
        size=f"The answer differs on up to {w.percent(max(flips))} of prompts." if len(flips) else "",
        certainty=certainty,
        next_step=step,
    )
