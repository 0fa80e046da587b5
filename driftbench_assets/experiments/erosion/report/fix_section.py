"""The report's tables of what to do."""

from collections.abc import Iterator

from driftbench_assets.experiments.erosion.report.fix_findings import cost, subject
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, Columns, grid, headed
from driftbench_assets.report.selection import Row, Tables, cohorts


def _weakest(row: Row) -> str:
    if row["weakest_rule"] is None:
        return ""
    where = " on the probes" * (row["weakest_source"] == "probes")
    return f"{row['weakest_rule']}{where}: {w.percent(row['weakest_kept'])}"


def _difference(row: Row) -> str:
    if row["is_share"] and row["difference"] is not None:
        return f"{w.estimate(row, w.fine_points, 'difference')} points"
    return w.estimate(row, column="difference")


_ARMS: Columns = {
    "Arm": "arm",
    "Cost of a chat": cost,
    "Verdict": "verdict",
    "Rule kept least": _weakest,
    "Chats an arm to settle it": lambda row: w.whole(row["sessions_needed"]),
}
_CHECKS: Columns = {
    "Arm": "arm",
    "Dearer arm": "reference",
    "Score": subject,
    "Arm − dearer arm": _difference,
    "Verdict": lambda row: "better" if row["better"] else row["verdict"].replace("_", " "),
    "Grounds": "reason",
}


def fixes(tables: Tables) -> Iterator[Block]:
    for cohort in cohorts(tables["erosion_fixes"]):
        arms = cohort.rows(tables["erosion_fixes"]).sort("cost", "arm").to_dicts()
        checks = cohort.rows(tables["erosion_fix_checks"]).to_dicts()
        blocks = [
            *grid("Deployable arms, cheapest first", arms, _ARMS),
            *grid("Each arm against the dearer ones", checks, _CHECKS, folded=True),
        ]
        yield from headed(cohort.label, blocks)
