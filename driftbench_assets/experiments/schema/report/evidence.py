"""The figures and the prompts behind a schema answer."""

from collections.abc import Iterator

import polars as pl

from driftbench_assets.experiments.schema.report.evidence_pictures import accuracy_picture, change_picture
from driftbench_assets.experiments.schema.report.mistakes import by_prompt, shown
from driftbench_assets.experiments.schema.units import Units
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, Exchange, Exchanges, Message
from driftbench_assets.report.selection import Cohort, Row, Tables

_EXAMPLES = 2
_LONGEST_PROMPT = 600


def evidence(tables: Tables, cohort: Cohort, choice: Row | None) -> Iterator[Block]:
    """`choice` is the row of `schema_choices` that the answer is about, if the prompts have labels."""
    if choice is None:
        yield change_picture(tables, cohort)
        return
    yield accuracy_picture(tables, cohort)
    answers = cohort.rows(tables["schema_answers"]).filter(field=choice["field"]).sort("prompt_id", "answer")
    yours, other = (by_prompt(answers.filter(variant=name)) for name in ("baseline", choice["variant"]))
    gain = (pl.col("right") - pl.col("right_yours")).round(9)
    both = (
        other.join(yours, ["prompt_id", "label"], suffix="_yours")
        .filter(pl.col("usual").ne_missing(pl.col("usual_yours")))
        .join(tables["schema_prompts"], "prompt_id", "left")
        .sort(-gain if choice["estimate"] > 0 else gain, "prompt_id")
    )
    rows = Units(tables["schema_prompts"]).firsts(both).head(_EXAMPLES)
    if items := [_exchange(row, choice) for row in rows.to_dicts()]:
        yield Exchanges("The prompts on which the wording made most difference", items)


def _exchange(row: Row, choice: Row) -> Exchange:
    def usual(speaker: str, answer: str | None) -> Message:
        return Message(speaker, shown(answer), "" if answer == row["label"] else "Wrong")

    messages = [
        Message("Prompt", w.shortened(row["text"] or "", _LONGEST_PROMPT)),
        usual("Usual answer with your wording", row["usual_yours"]),
        usual(f"Usual answer with {w.quoted(choice['variant'])}", row["usual"]),
    ]
    return Exchange(
        f"Prompt {row['prompt_id']}; the right {w.quoted(choice['field'])} is {w.quoted(row['label'])}",
        messages,
    )
