"""Sets each arm against the dearer ones, and picks the arm to ship."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from driftbench_assets.engine.comparison.evidence import Measured, Sides
from driftbench_assets.engine.comparison.verdicts import check_of
from driftbench_assets.study.cells import Cell

Row = dict[str, Any]
"""One of `erosion_fix_checks`."""
_AS_IN_COMPARE = ("measure", "item", "verdict", "difference", "ci_low", "ci_high", "n", "reason")


def pair_checks(cheap: Cell, dear: Cell, scores: Sequence[Measured], alpha: float) -> list[Row]:
    """The dearer arm is each score's base."""
    rows = []
    for measured in scores:
        check = check_of(dear, measured, alpha, len(scores))
        better = (
            check.row["difference"] > measured.tolerance
            and check_of(cheap, _swapped(measured), alpha, len(scores)).row["verdict"] == "regressed"
        )
        rows.append(
            {"arm": cheap.condition, "reference": dear.condition, "better": bool(better)}
            | {name: check.row[name] for name in _AS_IN_COMPARE}
            | {"value": check.row["new"], "reference_value": check.row["base"], "bound": measured.tolerance}
            | {"is_share": measured.is_share, "judged": measured.judged, "sessions_needed": check.needed}
        )
    return rows


def _swapped(measured: Measured) -> Measured:
    sides, *extremes = (Sides(each.new, each.base) for each in (measured.sides, *measured.extremes))
    return replace(measured, sides=sides, extremes=tuple(extremes))


def choose(arms: Sequence[str], checks: Sequence[Row]) -> dict[str, str]:
    """Each arm's verdict. `arms` are in the order of their cost, cheapest first."""
    own = {arm: [row for row in checks if row["arm"] == arm] for arm in arms}
    verdicts = dict.fromkeys(arms, "undecided")
    verdicts |= {row["reference"]: "beaten" for row in checks if row["better"]}
    verdicts |= {row["arm"]: "worse" for row in checks if row["verdict"] == "regressed"}
    *cheaper, dearest = arms
    shown = [arm for arm in cheaper if _holds(own[arm])]
    # Nothing is dearer than the dearest, so it earns its place only by all the others' failing.
    shown += [dearest] if all(verdicts[arm] == "worse" for arm in cheaper) else []
    if best := next((arm for arm in shown if verdicts[arm] == "undecided"), None):
        dearer = arms[arms.index(best) + 1 :]
        verdicts |= {best: "recommended"} | {arm: "dearer" for arm in dearer if verdicts[arm] == "undecided"}
    if promising := _most_promising({arm: own[arm] for arm in cheaper if verdicts[arm] == "undecided"}):
        verdicts[promising] = "promising"
    return verdicts


def _holds(checks: Sequence[Row]) -> bool:
    """`answered` alone, where no rule ever applied, shows nothing about the rules."""
    scored = {row["reference"] for row in checks if row["measure"] != "answered" and row["verdict"] == "ok"}
    return all(row["verdict"] in ("ok", "not_applicable") and row["reference"] in scored for row in checks)


def shortfall(check: Row) -> float:
    """How far the arm looks to be below the dearer one, in bounds. 0 if that is unknown."""
    gap = check.get("difference")
    return -gap / check["bound"] if gap is not None and gap == gap else 0.0


def _most_promising(undecided: Mapping[str, Sequence[Row]]) -> str | None:
    """The cheapest that looks to be within every bound, or else the one that comes nearest."""
    return min(undecided, key=lambda arm: max(1.0, *map(shortfall, undecided[arm])), default=None)


def sessions_needed(checks: Sequence[Row]) -> int | None:
    """For one arm's checks. One failure rules an arm out, while it takes every check to pass it."""
    unsettled = [row for row in checks if row["verdict"] == "inconclusive"]
    if failing := [row for row in unsettled if shortfall(row) > 1]:
        return min((row["sessions_needed"] for row in failing if row["sessions_needed"]), default=None)
    sizes = [row.get("sessions_needed") for row in unsettled]
    return max(filter(None, sizes)) if sizes and all(sizes) else None
