"""The report's reminder arms."""

from collections.abc import Iterator

from driftbench_assets.experiments.erosion.report.selection import on_primary
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, Columns, Paragraph, grid, headed
from driftbench_assets.report.selection import Row, Tables, cohorts

_ABOUT = "This goes by the margin, and against treatment alone. For the arm to ship, see “What to do”."


def reminders(tables: Tables) -> Iterator[Block]:
    rows = on_primary(tables, "erosion_reminders")
    columns: Columns = {
        "Arm": "arm",
        "Tokens a session": lambda row: w.whole(row["tokens"]),
        "Gain retained": lambda row: w.percent(row["retained"]),
        "Margin − treatment's": lambda row: _difference(row, "margin", w.signed),
        "Rules kept": lambda row: w.percent(row["compliance"]),
        "Rules − treatment's, in points": lambda row: _difference(row, "compliance", w.points),
        "Shown no worse": lambda row: {True: "yes", False: "no", None: ""}[row["non_inferior"]],
        "Grounds": "reason",
    }
    for cohort in cohorts(rows):
        own = cohort.rows(rows)
        table = grid("Arms, cheapest first", own.sort("tokens", "arm").to_dicts(), columns)
        yield from headed(cohort.label, [Paragraph(_ABOUT), *table])


def _difference(row: Row, name: str, form: w.Format) -> str:
    value, low, high = (row[f"{name}_difference{end}"] for end in ("", "_low", "_high"))
    return w.ranged(value, low, high, form)
