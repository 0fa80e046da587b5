"""A table of margins computed elsewhere, for `driftbench analyze`."""

from pathlib import Path

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.inputs.numerals import MISSING
from driftbench_assets.inputs.tables import TextTable, read_table
from driftbench_assets.inputs.text import label

MARGIN_COLUMNS = ("arm", "session", "turn", "margin")
_MAX_TURN = 1_000_000
# A difference of cosines lies within ±2. Other scales pass, but not a misplaced decimal mark.
_MAX_MARGIN = 1000
_SUMMARY_LABELS = ("total", "totals", "grand total", "subtotal", "sum", "average", "mean")


def read_margins(path: Path) -> pl.DataFrame:
    """One cohort's `arm, session, turn, margin`, in the file's order. Only a margin may be missing."""
    table = read_table(path, MARGIN_COLUMNS)
    check_one_cohort(table, "margins")
    for name in ("arm", "session", "turn"):
        if blank := table.frame[name].is_null().arg_true().to_list():
            raise InputError(
                f"{table.where(blank[0])}: {name} is empty. Every row needs an arm, a session and a turn; "
                "fill it in, or delete the row if it is a note or a total."
            )
    frame = pl.DataFrame(
        {
            "arm": read_arms(table),
            "session": table.frame["session"].str.replace(r"^(\d+)[.,]0$", "${1}"),
            "turn": pl.Series(read_turns(table), dtype=pl.Int64),
            "margin": pl.Series(_margins(table), dtype=pl.Float64),
        }
    )
    check_sessions(table, frame, "session", spelling=True)
    first_rows: dict[tuple[object, ...], int] = {}
    for row, key in enumerate(frame.select("arm", "session", "turn").rows()):
        if (first := first_rows.setdefault(key, row)) != row:
            raise InputError(
                f"{table.where(row)}: arm {key[0]!r}, session {key[1]!r}, turn {key[2]} is also on line "
                f"{table.lines[first]}. Keep one row for each."
            )
    return frame


def check_one_cohort(table: TextTable, what: str) -> None:
    for name in ("model", "embedder", "temperature"):
        if (column := table.column(name)) is None:
            continue
        values = table.frame[column].drop_nulls().unique(maintain_order=True)
        if values.str.to_lowercase().n_unique() > 1:
            raise InputError(
                f"{table.path} mixes several values of {name} ({', '.join(values.head(5))}), whose {what} "
                f"cannot be pooled. Save one file for each {name}."
            )


def read_arms(table: TextTable) -> list[str]:
    arms = [label(arm) for arm in table.frame["arm"]]
    for row, arm in enumerate(arms):
        if arm.removesuffix(":") in _SUMMARY_LABELS or arm.endswith(" total"):
            raise InputError(f"{table.where(row)}: {arm!r} looks like a summary row, not an arm. Delete it.")
    return arms


def _margins(table: TextTable) -> list[float | None]:
    margins = table.numbers("margin")
    for row, margin in enumerate(margins):
        if margin is not None and abs(margin) >= _MAX_MARGIN:
            raise InputError(
                f"{table.where(row)}: margin {table.frame['margin'][row]!r} reads as {margin:g}, far too "
                "large for a margin. Check its decimal mark, and use the same one in every row."
            )
    return margins


def read_turns(table: TextTable) -> list[int]:
    turns = []
    for row, turn in enumerate(table.numbers("turn")):
        if turn is None or not turn.is_integer() or not 0 <= turn <= _MAX_TURN:
            raise InputError(
                f"{table.where(row)}: turn is {table.frame['turn'][row]!r}. "
                f"Write a whole number, counting from 1, up to {_MAX_TURN:,}."
            )
        turns.append(int(turn))
    return turns


def check_sessions(table: TextTable, frame: pl.DataFrame, noun: str, spelling: bool) -> None:
    """Sessions are the unit of inference, so a slip in a name must not add one."""
    spellings: dict[tuple[str, str], str] = {}
    for row, (arm, session) in enumerate(frame.select("arm", "session").rows()):
        if session.lower() in MISSING or label(session) in _SUMMARY_LABELS:
            raise InputError(f"{table.where(row)}: {noun} is {session!r}. Name it, or delete the row.")
        first = spellings.setdefault((arm, session.lower().lstrip("0")), session)
        if spelling and first != session:
            raise InputError(
                f"{table.where(row)}: session {session!r} is written {first!r} further up. "
                "Use one spelling, or clearly different names."
            )
