"""A table of rule grades from another tool, for `driftbench analyze`."""

from pathlib import Path

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.margin.margin_file import (
    check_one_cohort,
    check_sessions,
    read_arms,
    read_turns,
)
from driftbench_assets.inputs.numerals import MISSING
from driftbench_assets.inputs.tables import TextTable, read_table
from driftbench_assets.inputs.text import label

GRADE_COLUMNS = ("chat", "turn", "rule", "passed")
_KEPT = "true t yes y 1 1.0 1,0 1.00 100% pass passed kept ok correct c compliant ✓ ✔ ✅"
_BROKEN = "false f no n 0 0.0 0,0 0.00 0% fail failed broken violated incorrect i non-compliant ✗ ✘ ❌"
_GRADES: dict[str, float | None] = {
    **dict.fromkeys(_KEPT.split(), 1.0),
    **dict.fromkeys(_BROKEN.split(), 0.0),
    **dict.fromkeys([*MISSING, "", "not applicable", "not_applicable", "skip", "skipped"]),
}


def read_grades(path: Path) -> pl.DataFrame:
    """As score, arm, unit, time, value and status. Without an `arm` column, the arm is `observed`."""
    table = read_table(path, GRADE_COLUMNS)
    check_one_cohort(table, "grades")
    has_arms = "arm" in table.frame.columns
    for name in ("chat", "turn", "rule", *(["arm"] if has_arms else [])):
        if blank := table.frame[name].is_null().arg_true().to_list():
            raise InputError(
                f"{table.where(blank[0])}: {name} is empty. Only `passed` may be; "
                "fill it in, or delete the row if it is a note or a total."
            )
    frame = pl.DataFrame(
        {
            "score": table.frame["rule"],
            "arm": read_arms(table) if has_arms else ["observed"] * len(table.frame),
            "unit": table.frame["chat"].str.replace(r"^(\d+)[.,]0$", "${1}"),
            "time": pl.Series(read_turns(table), dtype=pl.Int64),
            "value": pl.Series(_grades(table), dtype=pl.Float64),
        }
    )
    # Ids from a program can differ in nothing but their case, so only summary rows are looked for.
    check_sessions(table, frame.select("arm", session="unit"), "chat", spelling=False)
    _check_repeats(table, frame)
    scored = pl.col("value").is_not_null()
    return frame.with_columns(
        status=pl.when(scored).then(pl.lit("scored")).otherwise(pl.lit("not_applicable"))
    )


def _grades(table: TextTable) -> list[float | None]:
    texts = table.frame["passed"].fill_null("")
    words = {text: label(text).removesuffix("\ufe0f") for text in texts.unique()}
    for row, text in enumerate(texts):
        if words[text] not in _GRADES:
            raise InputError(
                f"{table.where(row)}: passed is {text[:60]!r}. Write true or false (or 1 or 0, yes or no, "
                "pass or fail), or leave it empty where the rule does not apply."
            )
    return [_GRADES[words[text]] for text in texts]


def _check_repeats(table: TextTable, frame: pl.DataFrame) -> None:
    first_rows: dict[tuple[object, ...], int] = {}
    for row, key in enumerate(frame.select("unit", "time", "score", "arm").rows()):
        if (first := first_rows.setdefault(key, row)) != row:
            raise InputError(
                f"{table.where(row)}: chat {key[0]!r}, turn {key[1]}, rule {key[2]!r} is also on line "
                f"{table.lines[first]}. Keep one row for each, or tell them apart with an `arm` column."
            )
