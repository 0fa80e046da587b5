"""Has a new model regressed against a base model, on the cells that they share?"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.study.cells import ErosionCell, SchemaCell, erosion_cells, schema_cells
from driftbench_assets.study.loading import did_you_mean
from driftbench_assets.study.settings import Study
from driftbench_assets.workflow.compare_intervals import Contrast, Standard, contrast_of
from driftbench_assets.workflow.compare_scores import (
    CellScores,
    Measure,
    Tables,
    erosion_scores,
    schema_scores,
)

Cell = ErosionCell | SchemaCell
REGRESSED, INCONCLUSIVE = 4, 5
DIAGNOSTIC_ARMS = ("no_context", "amnesiac_control")
"""They test the instrument, by withholding the context. Nobody deploys them, nor a reworded schema."""

_COLUMNS = pl.Schema(
    {"measure": pl.String(), "temperature": pl.Float64(), "cell": pl.String(), "item": pl.String()}
    | dict.fromkeys(("base", "new", "difference", "ci_low", "ci_high", "tolerance"), pl.Float64())
    | {"n": pl.Int64(), "verdict": pl.String(), "reason": pl.String()}
)


@dataclass(frozen=True)
class Comparison:
    rows: pl.DataFrame
    exit_code: int
    summary: str


@dataclass(frozen=True)
class _Check:
    cell: Cell
    measure: Measure
    item: str | None
    contrast: Contrast


def compare_models(study: Study, tables: Tables, base: str, new: str) -> Comparison:
    """Every measure is higher when better, so a negative difference means that `new` is worse."""
    shared, notes = _shared_cells(study, base, new)
    checks = [check for cells in shared for check in _checks(study, tables, *cells)]
    if not checks:
        raise InputError(
            f"`{base}` and `{new}` share only exact runs with no labelled field, which leaves nothing to "
            'compare. Add the right answers to the prompts, or a run with method = "sampled" for both.'
        )
    notes += _unlabelled(tables, shared)
    judged = [_judge(check, study, len(checks)) for check in checks]
    rows = pl.DataFrame([row for row, _ in judged], _COLUMNS).fill_nan(None)
    verdicts = Counter(rows["verdict"])
    total = f"of {rows.height} checks"
    if verdicts["regressed"]:
        code, lines = REGRESSED, [f"`{new}` regressed against `{base}` in {verdicts['regressed']} {total}:"]
        lines += [f"  {_describe(row)}" for row, _ in judged if row["verdict"] == "regressed"]
    elif verdicts["inconclusive"]:
        code = INCONCLUSIVE
        lines = [
            f"Inconclusive: {verdicts['inconclusive']} {total} neither show nor rule out "
            f"a regression of `{new}` against `{base}`.",
            *_remedies(checks, [needed for _, needed in judged], rows),
        ]
    else:
        code, lines = 0, [f"`{new}` has not regressed against `{base}`: {rows.height} {total} rule it out."]
    return Comparison(rows, code, "\n".join([*lines, *notes]))


def compared_cells(study: Study, base: str, new: str) -> list[str]:
    return [cell.key for pair in _shared_cells(study, base, new)[0] for cell in pair]


def _label(cell: Cell) -> str:
    return cell.arm if isinstance(cell, ErosionCell) else f"{cell.method}~{cell.variant}"


def _unit(cell: Cell) -> str:
    if isinstance(cell, SchemaCell):
        return "prompts"
    return "chats a side" if cell.recorded else "sessions per model"


def _is_deployable(cell: Cell) -> bool:
    return cell.arm not in DIAGNOSTIC_ARMS if isinstance(cell, ErosionCell) else cell.variant == "baseline"


def _shared_cells(study: Study, base: str, new: str) -> tuple[list[tuple[Cell, Cell]], list[str]]:
    """Pairs of cells to compare, and what a reader must know about that choice."""
    cells: list[Cell] = [*erosion_cells(study), *schema_cells(study)]
    known = list(dict.fromkeys([*study.models, *(cell.model for cell in cells)]))
    for name in (base, new):
        if name not in known:
            raise InputError(
                f"The study has no model or recorded chats `{name}`. {did_you_mean(name, known)}"
            )
    if base == new:
        raise InputError(f"BASE and NEW are both `{base}`. Name two different models of the study.")
    before, after = (
        {
            (cell.temperature, _label(cell)): cell
            for cell in cells
            if cell.model == name and _is_deployable(cell)
        }
        for name in (base, new)
    )
    shared = [(before[place], after[place]) for place in before if place in after]
    alone = ", ".join((before | after)[p].key for p in before | after if p not in before or p not in after)
    if not shared:
        raise InputError(
            f"`{base}` and `{new}` share no cell to compare (they have {alone or 'none'}). Give both a run "
            "with the same temperature and the same arm or method, then run `driftbench run`. Recorded chats "
            f"compare only with recorded chats, and the arms {' and '.join(DIAGNOSTIC_ARMS)} do not count."
        )
    notes = [f"Not compared, since the other model lacks them: {alone}."] if alone else []
    if shared[0][0].temperature is None:
        notes.append(
            "This is observational: the chats may differ in their users and topics, not only the model."
        )
    return shared, notes


def _unlabelled(tables: Tables, shared: list[tuple[Cell, Cell]]) -> list[str]:
    if not any(isinstance(cell, SchemaCell) for cell, _ in shared):
        return []
    labelled = set(tables["schema_labels"].filter(labelling=1)["field"])
    if not labelled:
        return [
            "Accuracy was not compared, since no prompt has a label. `driftbench plan` lists unused columns."
        ]
    others = sorted(set(tables["schema_distributions"]["field"].unique()) - labelled)
    listed = ", ".join(f"`{field}`" for field in others)
    return [f"Accuracy was not compared for the fields without labels: {listed}."] if others else []


def _checks(study: Study, tables: Tables, base: Cell, new: Cell) -> Iterator[_Check]:
    def scores(cell: Cell) -> CellScores:
        if isinstance(cell, SchemaCell):
            return schema_scores(tables, cell)
        assert study.erosion
        return erosion_scores(study, study.erosion, tables, cell)

    counterbalanced = study.erosion is not None and study.erosion.order == "counterbalanced"
    paired = isinstance(base, SchemaCell) or (counterbalanced and not base.recorded)
    before, after = scores(base), scores(new)
    # A measure that only one side has stays in, as inconclusive.
    for key in before | after:
        shares = key[0] not in ("margin", "decay")
        yield _Check(base, *key, contrast_of(before.get(key, {}), after.get(key, {}), paired, shares))


def _judge(check: _Check, study: Study, rows: int) -> tuple[dict[str, Any], int | None]:
    """The check's row and, if it is inconclusive, the number of units that would settle it."""
    contrast, unit = check.contrast, _unit(check.cell)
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
        "cell": _label(check.cell),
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
            most[_unit(check.cell)] = max(needed, most.get(_unit(check.cell), 0))
        elif row["verdict"] == "inconclusive":
            other.append(row["reason"])
    sizes = " and ".join(f"{needed} {unit}" for unit, needed in most.items())
    more = f"If the differences stay as they are, it takes about {sizes}, or wider tolerances in [compare]."
    return [*([more] if most else []), *dict.fromkeys(other)]
