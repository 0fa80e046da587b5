"""Has a new model or arm regressed against a base one, on the cells that they share?"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from driftbench_assets.engine.comparison.cells import Shared, fresh_tables, shared_arms, shared_cells
from driftbench_assets.engine.comparison.evidence import Measured
from driftbench_assets.engine.comparison.intervals import Contrast, Outcome, Standard, contrast_of
from driftbench_assets.engine.graph import staleness_now
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import InputError
from driftbench_assets.report.selection import Tables
from driftbench_assets.study.cells import Cell

_EXIT_CODES = {"ok": 0, "regressed": 4, "inconclusive": 5}
_COLUMNS = pl.Schema(
    {"measure": pl.String(), "temperature": pl.Float64(), "cell": pl.String(), "item": pl.String()}
    | dict.fromkeys(("base", "new", "difference", "ci_low", "ci_high", "tolerance"), pl.Float64())
    | {"n": pl.Int64(), "verdict": pl.String(), "reason": pl.String()}
)


@dataclass(frozen=True)
class Comparison:
    """Every measure is higher when better, so a negative difference means that the new model is worse."""

    verdict: Outcome
    """`ok`, `regressed` or `inconclusive`."""
    rows: pl.DataFrame
    """One for each measure of each cell."""
    summary: str

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.verdict]

    def assert_ok(self) -> None:
        """For a test: fails, with the summary, unless a regression is ruled out."""
        __tracebackhide__ = True  # pytest then points at the caller's line.
        if self.verdict != "ok":
            raise AssertionError(self.summary)

    def __str__(self) -> str:
        return self.summary


@dataclass(frozen=True)
class Check:
    cell: Cell
    measured: Measured
    row: dict[str, Any]
    needed: int | None
    """If it is inconclusive, the number of units that would settle it."""


def compare_models(
    workspace: Workspace, base: str, new: str, only: Sequence[str] = (), arms: bool = False
) -> Comparison:
    workspace.preregistration.enforce()
    project, staleness = workspace.project, staleness_now(workspace)
    shared = shared_arms(staleness, base, new) if arms else shared_cells(project, base, new)
    cells = [cell.key for pair in shared[0] for cell in pair]
    workspace.require_unedited(
        [
            step.calls.model(workspace, partition)
            for step in staleness.steps.values()
            for partition in staleness.partitions(step)
            if step.calls and partition.cell in cells
        ]
    )
    unread = [step for experiment in project.experiments for step in experiment.unread_steps(workspace, only)]
    return compare_on(workspace, fresh_tables(staleness, cells, unread), base, new, only, shared)


def compare_on(
    workspace: Workspace,
    tables: Tables,
    base: str,
    new: str,
    only: Sequence[str] = (),
    shared: Shared | None = None,
) -> Comparison:
    """By default, on the cells that the two models share."""
    shared = shared or shared_cells(workspace.project, base, new)
    chosen, notes = _gather(workspace, tables, base, new, only, shared)
    checks = [check_of(cell, measured, workspace.study.alpha, len(chosen)) for cell, measured in chosen]
    if all(cell.cohort == other.cohort for cell, other in shared[0]):  # Two arms: the model sets rows apart.
        checks = [replace(check, row=check.row | {"cell": check.cell.model}) for check in checks]
    rows = pl.DataFrame([check.row for check in checks], _COLUMNS).fill_nan(None)
    verdicts = Counter(rows["verdict"])
    total = f"of {rows.height} checks"
    if verdicts["regressed"]:
        verdict: Outcome = "regressed"
        lines = [f"`{new}` regressed against `{base}` in {verdicts['regressed']} {total}:"]
        lines += [f"  {_describe(check)}" for check in checks if check.row["verdict"] == "regressed"]
    elif verdicts["inconclusive"]:
        verdict = "inconclusive"
        lines = [
            f"Inconclusive: {verdicts['inconclusive']} {total} neither show nor rule out "
            f"a regression of `{new}` against `{base}`.",
            *_remedies(checks),
        ]
    else:
        verdict = "ok"
        lines = [f"`{new}` has not regressed against `{base}`: {rows.height} {total} rule it out."]
    if judged := [measured.item for _, measured in chosen if measured.judged]:
        lines.append(f"The results for {_listed(judged)} are according to the judge.")
    return Comparison(verdict, rows, workspace.study.report.masked("\n".join([*lines, *notes])))


def _gather(
    workspace: Workspace, tables: Tables, base: str, new: str, only: Sequence[str], cells: Shared
) -> tuple[list[tuple[Cell, Measured]], list[str]]:
    """The rows to decide, each with its base cell, and the notes for the summary."""
    experiments, (shared, notes) = workspace.project.experiments, cells
    measures = {measure for experiment in experiments for measure in experiment.measures}
    chosen: list[tuple[Cell, Measured]] = []
    names: list[str] = []
    for experiment in experiments:
        if only and measures.issuperset(only) and not experiment.measures.keys() & set(only):
            continue  # Its tables are not read, so they may be stale.
        own = [pair for pair in shared if pair[0].experiment == experiment.name]
        found = [(cell, experiment.evidence(workspace, tables, cell, other, only)) for cell, other in own]
        for cell, evidence in found:
            chosen += [(cell, measured) for measured in evidence.rows]
            notes += evidence.notes
            names += evidence.names
        if found:
            notes += experiment.comparison_notes(tables, any(evidence.names for _, evidence in found))
    if unknown := [name for name in only if names and name not in names]:
        choices = ", ".join(dict.fromkeys(names))
        raise InputError(f"There is no `{unknown[0]}` to compare. Choose from: {choices}.")
    if not chosen:
        raise InputError(" ".join([f"`{base}` and `{new}` leave nothing to compare.", *notes]))
    return chosen, [*notes, *([f"Only {_listed(only)} was compared."] if only else [])]


def _listed(names: Sequence[str | None]) -> str:
    return ", ".join(f"`{name}`" for name in dict.fromkeys(names))


def _contrast(measured: Measured) -> Contrast:
    observed, *extremes = (
        contrast_of(*sides, measured.paired, measured.is_share)
        for sides in (measured.sides, *measured.extremes)
    )
    return replace(observed, extremes=tuple(extremes))


def check_of(cell: Cell, measured: Measured, alpha: float, rows: int) -> Check:
    """`rows` is how many are decided together."""
    contrast, standard = _contrast(measured), Standard(measured.tolerance, alpha, rows)
    (low, high), verdict, needed = standard.interval(contrast), standard.verdict(contrast), None
    units = measured.units or cell.units
    if measured.doubt and verdict != "regressed":
        verdict, reason = "inconclusive", measured.doubt
    elif verdict != "inconclusive":
        outcome = "ruled out" if verdict == "ok" else "shown"
        reason = f"A drop beyond the tolerance is {outcome}{_basis(measured)}."
    elif contrast.n < 2:
        fewest = 2 * measured.unit_size
        reason = measured.obstacle or f"An interval needs at least {fewest} {units} with scored replies."
    elif math.isnan(low):
        reason = "The chats do not vary. Raise the temperature or counterbalance the order."
    elif needed := standard.units_needed(contrast):
        needed = math.ceil(needed / measured.coverage) * measured.unit_size
        reason = f"It would take about {needed} {units}{_basis(measured)}."
    elif contrast.extremes:
        failed = f"The failed judgments of `{measured.item}` could decide it. Try another judge."
        reason = measured.extremes_cause or failed
    else:
        reason = (
            f"The difference lies too near the tolerance to settle{_basis(measured)}. "
            f"Revise {measured.setting}."
        )
    row = {
        "measure": measured.measure,
        "temperature": cell.temperature,
        "cell": cell.counterpart,
        "item": measured.item,
        "base": contrast.base.value,
        "new": contrast.new.value,
        "difference": contrast.new.value - contrast.base.value,
        "ci_low": low,
        "ci_high": high,
        "tolerance": standard.tolerance,
        "n": contrast.n * measured.unit_size,
        "verdict": verdict,
        "reason": reason,
    }
    return Check(cell, measured, row, needed)


def _basis(measured: Measured) -> str:
    return ", according to the judge" if measured.judged else ""


def _describe(check: Check) -> str:
    row = check.row
    item = f" of `{row['item']}`" if row["item"] else ""
    temperature = "" if row["temperature"] is None else f" at temperature {row['temperature']:g}"
    return (
        f"{row['measure']}{item} in {row['cell']}{temperature} fell from {row['base']:.3g} to "
        f"{row['new']:.3g}{_basis(check.measured)}; the tolerance is {row['tolerance']:g}."
    )


def _remedies(checks: list[Check]) -> list[str]:
    most: dict[str, int] = {}
    settings, other = [], []
    for check in checks:
        if check.needed:
            units = check.measured.units or check.cell.units
            most[units] = max(check.needed, most.get(units, 0))
            settings.append(check.measured.setting)
        elif check.row["verdict"] == "inconclusive":
            other.append(check.row["reason"])
    sizes = " and ".join(f"{needed} {unit}" for unit, needed in most.items())
    wider = ", ".join(dict.fromkeys(settings))
    more = f"If the differences stay as they are, it takes about {sizes}, or wider tolerances ({wider})."
    return [*([more] if most else []), *dict.fromkeys(other)]
