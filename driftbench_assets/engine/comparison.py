"""`compare`: has a new model or arm regressed? Each experiment gives the numbers, and this decides."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from driftbench_assets.engine.experiment import experiments_of
from driftbench_assets.engine.graph import staleness_now
from driftbench_assets.engine.measurements import Measured, Scores
from driftbench_assets.engine.partitions import Node
from driftbench_assets.engine.staleness import Staleness
from driftbench_assets.engine.step import writers_of
from driftbench_assets.engine.tables import StudyTables
from driftbench_assets.engine.workspace import Project, Workspace
from driftbench_assets.errors import InputError
from driftbench_assets.report.selection import Row, Tables
from driftbench_assets.stats.estimates import Estimate, difference, mean_estimate, t_quantile
from driftbench_assets.stats.proportions import bounded_mean, share_difference
from driftbench_assets.storage.declaration import Table
from driftbench_assets.study.cells import Cell
from driftbench_assets.study.loading import did_you_mean

Outcome = Literal["ok", "regressed", "inconclusive"]
MOST_UNITS = 100_000
"""Beyond this many sessions or prompts, asking for more is no remedy."""
LEAST_REACH = 0.43
"""Times z^2 / (n - 1). More costs power, and less gives false alarms: see bench_compare.py."""


@dataclass(frozen=True)
class Contrast:
    base: Estimate
    new: Estimate
    pairs: Estimate | None
    """The mean of the paired differences, where units pair."""
    shares: bool
    """Scores lie between 0 and 1."""
    extremes: tuple["Contrast", ...] = ()
    """What it would be with the unknown scores at their worst and at their best."""

    @property
    def n(self) -> int:
        return min(self.base.n, self.new.n)

    def interval(self, alpha: float) -> tuple[float, float]:
        """Two-sided, at 1 - alpha; NaN where the data give none. It covers those of the `extremes`."""
        if self.n < 2:
            return math.nan, math.nan
        lows, highs = zip(*(each._own_interval(alpha) for each in (self, *self.extremes)), strict=True)
        return min(lows), max(highs)

    def _own_interval(self, alpha: float) -> tuple[float, float]:
        if not self.shares:
            # Pairs that differ by a constant show no spread, which does not make the difference certain.
            paired = self.pairs if self.pairs and self.pairs.testable else None
            return (paired or difference(self.new, self.base)).interval(alpha)
        if self.pairs:
            found = bounded_mean(self.pairs, -1, alpha)
        else:
            found = share_difference(bounded_mean(self.new, 0, alpha), bounded_mean(self.base, 0, alpha))
        return found.low, min(found.high, self._upper_end(alpha))

    def _upper_end(self, alpha: float) -> float:
        """Student's t, with a least reach: shares that happen not to vary do not make a drop certain."""
        change = self.pairs or difference(self.new, self.base)
        least = LEAST_REACH * t_quantile(1 - alpha / 2, math.inf) ** 2 / (self.n - 1)
        by_spread = t_quantile(1 - alpha / 2, change.df) * change.std_error if change.testable else 0.0
        return change.value + max(least, by_spread)

    def grown_to(self, n: int) -> "Contrast":
        """The same means and spreads, with at least `n` units a side."""

        def grown(mean: Estimate) -> Estimate:
            size = max(n, mean.n)
            return replace(mean, n=size, df=size - 1, std_error=mean.unit_sd / math.sqrt(size))

        pairs, extremes = self.pairs and grown(self.pairs), tuple(each.grown_to(n) for each in self.extremes)
        return Contrast(grown(self.base), grown(self.new), pairs, self.shares, extremes)


def contrast_of(base: Scores, new: Scores, paired: bool, shares: bool) -> Contrast:
    both = sorted(base.keys() & new.keys())
    if not (paired and both):
        sides = (mean_estimate([scores[unit] for unit in sorted(scores)]) for scores in (base, new))
        return Contrast(next(sides), next(sides), None, shares)
    before, after = [base[unit] for unit in both], [new[unit] for unit in both]
    pairs = mean_estimate([new[unit] - base[unit] for unit in both])
    return Contrast(mean_estimate(before), mean_estimate(after), pairs, shares)


@dataclass(frozen=True)
class Standard:
    """What a contrast is judged by."""

    tolerance: float
    alpha: float
    rows: int

    def interval(self, contrast: Contrast) -> tuple[float, float]:
        """Any one row can fail a comparison, so the upper end is adjusted (Bonferroni).

        Passing takes every row at once, so the lower end needs no adjustment.
        """
        return contrast.interval(self.alpha)[0], contrast.interval(self.alpha / self.rows)[1]

    def verdict(self, contrast: Contrast) -> Outcome:
        low, high = self.interval(contrast)
        if high < -self.tolerance:
            return "regressed"
        return "ok" if low >= -self.tolerance else "inconclusive"

    def units_needed(self, contrast: Contrast) -> int | None:
        """The size at which the observed difference and spread would give a verdict."""
        sizes = range(contrast.n + 1, MOST_UNITS)
        found = bisect_left(sizes, True, key=lambda n: self.verdict(contrast.grown_to(n)) != "inconclusive")
        return sizes[found] if found < len(sizes) else None


Shared = tuple[list[tuple[Cell, Cell]], list[str]]
"""Pairs of cells to compare, and what a reader must know about that choice."""


def shared_cells(project: Project, base: str, new: str) -> Shared:
    cells = project.cells
    known = list(dict.fromkeys([*project.study.models, *(cell.model for cell in cells)]))
    for name in (base, new):
        if name not in known:
            is_arm = any(cell.is_arm and cell.condition == name for cell in cells)
            hint = "It is an arm: add --arms to compare two arms." if is_arm else did_you_mean(name, known)
            raise InputError(f"The study has no model or recorded chats `{name}`. {hint}")
    if base == new:
        raise InputError(f"BASE and NEW are both `{base}`. Name two different models of the study.")
    if pairs := [
        pair for each in experiments_of(project) if (pair := each.own_pair(project.study, base, new))
    ]:
        return pairs, []
    before, after = (_by_place([cell for cell in cells if cell.model == name]) for name in (base, new))
    shared = [(before[place], after[place]) for place in before if place in after]
    alone = ", ".join((before | after)[p].key for p in before | after if p not in before or p not in after)
    if not shared:
        unused = dict.fromkeys(c.condition for c in cells if c.model in (base, new) and not c.counterpart)
        raise InputError(
            f"`{base}` and `{new}` share no cell to compare (they have {alone or 'none'}). Give both a run "
            "with the same temperature and the same arm or method, then run `driftbench run`. Recorded chats "
            "compare only with recorded chats."
            + (f" Nobody deploys {' or '.join(unused)}, so such cells do not count." if unused else "")
        )
    notes = [f"Not compared, since the other model lacks them: {alone}."] if alone else []
    if shared[0][0].recorded:
        notes.append(
            "This is observational: the chats may differ in their users and topics, not only the model."
        )
    return shared, notes


def shared_arms(staleness: Staleness, base: str, new: str) -> Shared:
    """The two arms, in every cohort that has both."""
    project = staleness.workspace.project
    cells = [cell for cell in project.cells if cell.is_arm]
    known = list(dict.fromkeys(cell.condition for cell in cells))
    for name in (base, new):
        if name not in known:
            hint = "It is a model: leave out --arms." if name in project.models else did_you_mean(name, known)
            raise InputError(f"The study runs no arm `{name}`. {hint}")
    if base == new:
        raise InputError(f"BASE and NEW are both `{base}`. Name two different arms of the study.")
    before, after = ({cell.cohort: cell for cell in cells if cell.condition == name} for name in (base, new))
    shared = [(before[cohort], after[cohort]) for cohort in before if cohort in after]
    alone = ", ".join((before | after)[cohort].key for cohort in sorted(before.keys() ^ after.keys()))
    if not shared:
        raise InputError(
            f"No model runs both `{base}` and `{new}` at one temperature (the study has {alone}). "
            "Put both in one run's `arms`, then run `driftbench run`."
        )
    notes = [f"Not compared, since the other arm is not run there: {alone}."] if alone else []
    idle = [pair for pair in shared if all(_never_requested(staleness, cell) for cell in pair)]
    if idle and idle != shared:
        models = ", ".join(dict.fromkeys(f"`{cell.model}`" for cell, _ in idle))
        notes.append(f"Not compared, since they run only on request and have not been run: {models}.")
        shared = [pair for pair in shared if pair not in idle]
    return shared, notes


def _never_requested(staleness: Staleness, cell: Cell) -> bool:
    return cell.model in staleness.workspace.study.on_request and all(
        staleness.state(step, partition).name == "missing"
        for step in staleness.steps.values()
        for partition in staleness.partitions(step)
        if partition.cell == cell.key
    )


def _by_place(cells: Sequence[Cell]) -> dict[object, Cell]:
    return {(cell.experiment, cell.temperature, cell.counterpart): cell for cell in cells if cell.counterpart}


def fresh_tables(staleness: Staleness, cells: Collection[str], unread: Collection[str]) -> Tables:
    """Reading a table fails unless it is fresh for these cells, since left-out rows would read as none."""
    embedders = (None, *list(staleness.workspace.study.embedders)[:1])

    def require_fresh(table: Table) -> None:
        writers = writers_of(staleness.steps.values(), table)
        for step in (staleness.steps[name] for name in writers if name not in unread):
            for partition in staleness.partitions(step):
                wanted = partition.cell in (None, *cells) and partition.embedder in embedders
                if wanted and not (state := staleness.state(step, partition)).fresh:
                    raise InputError(
                        f"{Node(step.name, partition.key)} is {state.name} ({state.reason}). "
                        "Run `driftbench run`, then compare again."
                    )

    return StudyTables(staleness.workspace, staleness.states(staleness.steps), require_fresh)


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
class Checked:
    """One decided row of a comparison."""

    cell: Cell
    measured: Measured
    base: float
    new: float
    ci_low: float
    ci_high: float
    n: int
    verdict: Outcome
    reason: str
    needed: int | None
    """If it is inconclusive, the number of units that would settle it."""
    place: str | None
    """What sets its row apart from the other cells' rows."""

    @property
    def difference(self) -> float:
        return self.new - self.base

    @property
    def columns(self) -> Row:
        """Those that every table of comparisons names alike."""
        row: Row = {
            "measure": self.measured.measure,
            "item": self.measured.item,
            "difference": self.difference,
        }
        row |= {"ci_low": self.ci_low, "ci_high": self.ci_high, "n": self.n}
        return row | {"verdict": self.verdict, "reason": self.reason}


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
    unread = [
        step for experiment in experiments_of(project) for step in experiment.unread_steps(workspace, only)
    ]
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
        checks = [replace(check, place=check.cell.model) for check in checks]
    rows = pl.DataFrame([_row(check) for check in checks], _COLUMNS).fill_nan(None)
    verdicts = Counter(rows["verdict"])
    total = f"of {rows.height} checks"
    if verdicts["regressed"]:
        verdict: Outcome = "regressed"
        lines = [f"`{new}` regressed against `{base}` in {verdicts['regressed']} {total}:"]
        lines += [f"  {_describe(check)}" for check in checks if check.verdict == "regressed"]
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
    experiments, (shared, notes) = experiments_of(workspace.project), cells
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


def check_of(cell: Cell, measured: Measured, alpha: float, rows: int) -> Checked:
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
    base, new, n = contrast.base.value, contrast.new.value, contrast.n * measured.unit_size
    return Checked(cell, measured, base, new, low, high, n, verdict, reason, needed, cell.counterpart)


def _row(check: Checked) -> Row:
    row = {"temperature": check.cell.temperature, "cell": check.place, "tolerance": check.measured.tolerance}
    return check.columns | row | {"base": check.base, "new": check.new}


def _basis(measured: Measured) -> str:
    return ", according to the judge" if measured.judged else ""


def _describe(check: Checked) -> str:
    measured, temperature = check.measured, check.cell.temperature
    item = f" of `{measured.item}`" if measured.item else ""
    heat = "" if temperature is None else f" at temperature {temperature:g}"
    return (
        f"{measured.measure}{item} in {check.place}{heat} fell from {check.base:.3g} to "
        f"{check.new:.3g}{_basis(measured)}; the tolerance is {measured.tolerance:g}."
    )


def _remedies(checks: list[Checked]) -> list[str]:
    most: dict[str, int] = {}
    settings, other = [], []
    for check in checks:
        if check.needed:
            units = check.measured.units or check.cell.units
            most[units] = max(check.needed, most.get(units, 0))
            settings.append(check.measured.setting)
        elif check.verdict == "inconclusive":
            other.append(check.reason)
    sizes = " and ".join(f"{needed} {unit}" for unit, needed in most.items())
    wider = ", ".join(dict.fromkeys(settings))
    more = f"If the differences stay as they are, it takes about {sizes}, or wider tolerances ({wider})."
    return [*([more] if most else []), *dict.fromkeys(other)]
