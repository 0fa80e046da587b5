"""Has a new model regressed against a base model, on the cells that they share?"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from driftbench_assets.engine.comparison.cells import fresh_tables, shared_cells
from driftbench_assets.engine.comparison.intervals import Contrast, Standard, Verdict, contrast_of
from driftbench_assets.engine.experiment import Experiment
from driftbench_assets.engine.graph import staleness_now
from driftbench_assets.engine.project import Project
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import InputError
from driftbench_assets.report.selection import Tables
from driftbench_assets.study.cells import Cell
from driftbench_assets.study.settings import StudySettings

_EXIT_CODES = {"ok": 0, "regressed": 4, "inconclusive": 5}
_COLUMNS = pl.Schema(
    {"measure": pl.String(), "temperature": pl.Float64(), "cell": pl.String(), "item": pl.String()}
    | dict.fromkeys(("base", "new", "difference", "ci_low", "ci_high", "tolerance"), pl.Float64())
    | {"n": pl.Int64(), "verdict": pl.String(), "reason": pl.String()}
)


@dataclass(frozen=True)
class Comparison:
    """Every measure is higher when better, so a negative difference means that the new model is worse."""

    verdict: Verdict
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
class _Check:
    cell: Cell
    measure: str
    item: str | None
    contrast: Contrast


def compare_models(workspace: Workspace, base: str, new: str, only: Sequence[str] = ()) -> Comparison:
    workspace.preregistration.enforce()
    cells = [cell.key for pair in shared_cells(workspace.project, base, new)[0] for cell in pair]
    return compare_on(workspace.project, fresh_tables(staleness_now(workspace), cells), base, new, only)


def compare_on(project: Project, tables: Tables, base: str, new: str, only: Sequence[str] = ()) -> Comparison:
    (shared, notes), study = shared_cells(project, base, new), project.study
    checks: list[_Check] = []
    measures = {measure for experiment in project.experiments for measure in experiment.measures}
    for experiment in project.experiments:
        if only and measures.issuperset(only) and not experiment.measures.keys() & set(only):
            continue  # Its tables are not read, so they may be stale.
        if own := [pair for pair in shared if pair[0].experiment == experiment.name]:
            found = [check for pair in own for check in _checks(experiment, study, tables, *pair)]
            checks += found
            notes += experiment.comparison_notes(tables, bool(found))
    if not checks:
        raise InputError(" ".join([f"`{base}` and `{new}` leave nothing to compare.", *notes]))
    if only:
        checks = _chosen(checks, only)
        notes.append(f"Only {', '.join(f'`{name}`' for name in dict.fromkeys(only))} was compared.")
    judged = [_judge(check, study, len(checks)) for check in checks]
    rows = pl.DataFrame([row for row, _ in judged], _COLUMNS).fill_nan(None)
    verdicts = Counter(rows["verdict"])
    total = f"of {rows.height} checks"
    if verdicts["regressed"]:
        verdict: Verdict = "regressed"
        lines = [f"`{new}` regressed against `{base}` in {verdicts['regressed']} {total}:"]
        lines += [f"  {_describe(row)}" for row, _ in judged if row["verdict"] == "regressed"]
    elif verdicts["inconclusive"]:
        verdict = "inconclusive"
        lines = [
            f"Inconclusive: {verdicts['inconclusive']} {total} neither show nor rule out "
            f"a regression of `{new}` against `{base}`.",
            *_remedies(checks, [needed for _, needed in judged], rows),
        ]
    else:
        verdict = "ok"
        lines = [f"`{new}` has not regressed against `{base}`: {rows.height} {total} rule it out."]
    return Comparison(verdict, rows, "\n".join([*lines, *notes]))


def _chosen(checks: list[_Check], only: Sequence[str]) -> list[_Check]:
    choices = list(dict.fromkeys(name for check in checks for name in (check.measure, check.item) if name))
    for name in only:
        if name not in choices:
            raise InputError(f"There is no `{name}` to compare. Choose from: {', '.join(choices)}.")
    return [check for check in checks if check.measure in only or check.item in only]


def _checks(
    experiment: Experiment, study: StudySettings, tables: Tables, base: Cell, new: Cell
) -> Iterator[_Check]:
    before, after = (experiment.measurements(study, tables, cell) for cell in (base, new))
    paired = experiment.pairs_units(study, base)
    # A measure that only one side has stays in, as inconclusive.
    for key in before | after:
        shares = experiment.measures[key[0]].is_share
        yield _Check(base, *key, contrast_of(before.get(key, {}), after.get(key, {}), paired, shares))


def _judge(check: _Check, study: StudySettings, rows: int) -> tuple[dict[str, Any], int | None]:
    """The check's row and, if it is inconclusive, the number of units that would settle it."""
    contrast, unit = check.contrast, check.cell.units
    standard = Standard(getattr(study.compare, check.measure), study.alpha, rows)
    (low, high), verdict, needed = standard.interval(contrast), standard.verdict(contrast), None
    if verdict != "inconclusive":
        reason = f"A drop beyond the tolerance is {'ruled out' if verdict == 'ok' else 'shown'}."
    elif contrast.n < 2:
        reason = f"An interval needs at least 2 {unit} with scored replies."
    elif math.isnan(low):
        reason = "The chats do not vary. Raise the temperature or counterbalance the order."
    elif needed := standard.units_needed(contrast):
        reason = f"It would take about {needed} {unit}."
    else:
        reason = f"The difference lies too near the tolerance to settle. Revise `compare.{check.measure}`."
    return {
        "measure": check.measure,
        "temperature": check.cell.temperature,
        "cell": check.cell.counterpart,
        "item": check.item,
        "base": contrast.base.value,
        "new": contrast.new.value,
        "difference": contrast.new.value - contrast.base.value,
        "ci_low": low,
        "ci_high": high,
        "tolerance": standard.tolerance,
        "n": contrast.n,
        "verdict": verdict,
        "reason": reason,
    }, needed


def _describe(row: dict[str, Any]) -> str:
    item = f" of `{row['item']}`" if row["item"] else ""
    temperature = "" if row["temperature"] is None else f" at temperature {row['temperature']:g}"
    return (
        f"{row['measure']}{item} in {row['cell']}{temperature} fell from {row['base']:.3g} to "
        f"{row['new']:.3g}; the tolerance is {row['tolerance']:g}."
    )


def _remedies(checks: list[_Check], needs: list[int | None], rows: pl.DataFrame) -> list[str]:
    most: dict[str, int] = {}
    other = []
    for check, needed, row in zip(checks, needs, rows.iter_rows(named=True), strict=True):
        if needed:
            most[check.cell.units] = max(needed, most.get(check.cell.units, 0))
        elif row["verdict"] == "inconclusive":
            other.append(row["reason"])
    sizes = " and ".join(f"{needed} {unit}" for unit, needed in most.items())
    more = f"If the differences stay as they are, it takes about {sizes}, or wider tolerances in [compare]."
    return [*([more] if most else []), *dict.fromkeys(other)]
