"""Where each wording goes wrong: its confusion matrix, and the prompts that it mends or breaks."""

from collections.abc import Iterator

import polars as pl

from driftbench_assets.experiments.schema.units import Units
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, Columns, Grid, Paragraph, grid
from driftbench_assets.report.selection import Cohort, Row, Tables, in_order

MOST_FIELDS = 4
MOST_VARIANTS = 6
MOST_ANSWERS = 12
MOST_PROMPTS = 10
_INVALID = "(invalid)"
_LONGEST_PROMPT = 300
_HALF = 0.5 + 1e-9


def mistakes(tables: Tables, cohort: Cohort) -> Iterator[Block]:
    answers = cohort.rows(tables["schema_answers"]).sort("field", "variant", "prompt_id", "answer")
    chosen = cohort.rows(tables["schema_choices"]).filter("recommended")["variant"].to_list()
    fields = in_order(answers["field"].unique())
    variants = list(dict.fromkeys(["baseline", *chosen, *in_order(answers["variant"].unique())]))
    if len(fields) > MOST_FIELDS or len(variants) > MOST_VARIANTS:
        yield Paragraph(
            f"Mistakes are shown for up to {MOST_FIELDS} fields and {MOST_VARIANTS} variants. "
            "The table schema_answers has them all."
        )
    units = Units(tables["schema_prompts"])
    for field in fields[:MOST_FIELDS]:
        baseline = answers.filter(field=field, variant="baseline")
        for variant in variants[:MOST_VARIANTS]:
            own, name = answers.filter(field=field, variant=variant), f"{field} under {variant}"
            yield from _confusions(own, units, name, folded=variant not in ("baseline", *chosen))
            yield from _mended_and_broken(tables, baseline, own, units, name, folded=variant not in chosen)


def _confusions(answers: pl.DataFrame, units: Units, name: str, folded: bool) -> Iterator[Block]:
    """A matrix, or the commonest confusions where a matrix would be too wide to read."""
    weights = {label: units.weights(own["prompt_id"]) for (label,), own in answers.group_by("label")}
    prompts = {label: units.count(own) for label, own in weights.items()}
    sums: dict[tuple[str, str | None], float] = {}
    for prompt, label, answer, share in answers.select("prompt_id", "label", "answer", "share").iter_rows():
        sums[label, answer] = sums.get((label, answer), 0) + share * weights[label][prompt]
    values = in_order([*prompts, *answers["answer"].drop_nulls().unique()])
    if len(values) <= MOST_ANSWERS:
        given: list[str | None] = [*values, *[None] * answers["answer"].has_nulls()]
        rows = [
            [
                label,
                w.whole(prompts[label]),
                *(w.percent(sums.get((label, a), 0) / prompts[label]) for a in given),
            ]
            for label in in_order(prompts)
        ]
        headings = ["Label", "Prompts", *map(shown, given)]
        yield Grid(f"Confusion matrix of {name}: each label's answers", headings, rows, folded)
        return
    wrong = sorted((pair for pair in sums if pair[0] != pair[1]), key=lambda pair: -round(sums[pair], 9))
    columns: Columns = {
        "Label": "label",
        "Prompts": lambda row: w.whole(prompts[row["label"]]),
        "Answer": lambda row: shown(row["answer"]),
        "Share": lambda row: w.percent(sums[row["label"], row["answer"]] / prompts[row["label"]]),
    }
    commonest = [{"label": label, "answer": answer} for label, answer in wrong[:MOST_ANSWERS]]
    yield from grid(f"The commonest confusions of {name}", commonest, columns, folded=folded)


def shown(answer: str | None) -> str:
    return _INVALID if answer is None else answer


def by_prompt(answers: pl.DataFrame) -> pl.DataFrame:
    return answers.group_by("prompt_id", "label").agg(
        right=pl.col("share").filter(pl.col("answer") == pl.col("label")).sum(),
        usual=pl.col("answer").get(pl.col("share").arg_max()),
    )


def _mended_and_broken(
    tables: Tables, baseline: pl.DataFrame, answers: pl.DataFrame, units: Units, name: str, folded: bool
) -> Iterator[Block]:
    both = (
        by_prompt(answers)
        .join(by_prompt(baseline), ["prompt_id", "label"], suffix="_before")
        .join(tables["schema_prompts"], "prompt_id", "left")
        .sort(-(pl.col("right") - pl.col("right_before")).abs().round(9), "prompt_id")
    )

    def outcome(row: Row, suffix: str) -> str:
        return f"{w.percent(row['right' + suffix])} right; most often {shown(row['usual' + suffix])}"

    columns: Columns = {
        "Prompt": "prompt_id",
        "Text": lambda row: w.shortened(row["text"] or "", _LONGEST_PROMPT),
        "Label": "label",
        "Baseline": lambda row: outcome(row, "_before"),
        "Variant": lambda row: outcome(row, ""),
    }
    before, after = pl.col("right_before") > _HALF, pl.col("right") > _HALF
    total = units.count(both["prompt_id"])
    for title, changed in (("Mended", ~before & after), ("Broken", before & ~after)):
        rows = units.firsts(both.filter(changed))
        caption = f"{title} for {name}: {len(rows):,} of {w.count(total, 'prompt')}"
        caption += f" (the {MOST_PROMPTS} that changed most)" * (len(rows) > MOST_PROMPTS)
        yield from grid(caption, rows.head(MOST_PROMPTS).to_dicts(), columns, folded=folded)
