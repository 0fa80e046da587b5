"""The step that reads people's labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from driftbench_assets.engine.shaping import TESTS
from driftbench_assets.engine.step import Check, Result, Step, Work, writers_of
from driftbench_assets.engine.workspace import Project
from driftbench_assets.experiments.erosion.cells import BY_COHORT, ErosionCell, Part, erosion_cells
from driftbench_assets.experiments.erosion.scoring.labels.draws import (
    Draw,
    drawn_ids,
    draws_file,
    read_draws,
    recognised,
    sheets_of,
)
from driftbench_assets.experiments.erosion.scoring.labels.judged import TABLES_READ, judged_turns
from driftbench_assets.experiments.erosion.scoring.labels.matching import cell_of, label_rows
from driftbench_assets.experiments.erosion.scoring.labels.picked import match_picked
from driftbench_assets.experiments.erosion.scoring.labels.sheet import Labels, read_labels
from driftbench_assets.experiments.erosion.scoring.labels.tables import (
    EROSION_JUDGE_AGREEMENT,
    EROSION_LABELS,
    LABELS_CHECK,
)
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.gate import Gate
from driftbench_assets.report.wording import count, listed
from driftbench_assets.study.settings import StudySettings


def files_read(project: Project) -> list[Path]:
    """The record of the draws, and the sheets."""
    return [draws_file(project), *sheets_read(project)] if erosion_of(project.study).judged_rules else []


def sheets_read(project: Project) -> list[Path]:
    named = erosion_of(project.study).labels
    sheets = sheets_of(project, named, read_draws(project)) if named else []
    return [path for path in sheets if path.exists()]


@Step(
    group="erosion",
    version=2,
    axis=BY_COHORT,
    tables=(EROSION_LABELS, EROSION_JUDGE_AGREEMENT),
    checks=(Check(LABELS_CHECK, "The labels are a whole random draw from today's turns.", blocking=False),),
    makes=(TESTS, Part.LABELS),
)
def erosion_labels(work: Work) -> Result:
    """People's labels beside the judge's answers, and how far the two agree."""
    from driftbench_assets.experiments.erosion.scoring.labels.agreement import agreement_frame  # Loads SciPy.

    workspace, own_cells = work.workspace, work.partition.cells_as(ErosionCell)
    study, erosion, draws = workspace.study, erosion_of(workspace.study), read_draws(workspace.project)
    labels = read_labels(sheets_read(workspace.project), drawn_ids(draws))
    every_cell, rules = erosion_cells(study), [rule.name for rule in erosion.judged_rules]
    cells = {row: cell_of(row, answer.where, every_cell, rules) for row, answer in labels.picked.items()}
    cells = {row: cell for row, cell in cells.items() if cell in own_cells}
    if not (draws or cells):
        return Result({table.name: table.frame() for table in work.step.tables})
    turns, draws = recognised(judged_turns(workspace, work.tables, own_cells), draws)
    judged, (picked, unmatched, moved) = turns.frame, match_picked(workspace, labels.picked, cells, turns)
    rows, problems = label_rows(judged, draws, labels.drawn, picked)
    left_out = list(_left_out(labels, draws, own_cells, judged, rows, unmatched))
    if moved:
        problems.append(
            f"The chat of {count(len(moved), 'picked label')} has another name now ({listed(moved, 3)}). "
            "The labels stay with their turns. Put today's name in `chat`, and today's date in `picked_on`."
        )
    if picked and not rows["corrects"].any():
        problems.append(
            f"{count(len(picked), 'label')} of turns that someone picked can show agreement, but not "
            "correct a verdict: that takes a random draw, which `driftbench label` makes."
        )
    if draws and not erosion.labels:
        problems = [f'No labels are read until you add labels = "{draws[0].sheets[0]}" under [erosion].']
    elif draws and not sheets_read(workspace.project):
        problems = [
            f"The sheet {erosion.labels} is missing. Put it back, or `driftbench label` writes it again."
        ]
    used, passed = rows["corrects"].sum(), not (problems or unmatched)
    detail = " ".join([*(problems or [f"Labels that correct the judge: {used:,}."]), *left_out])
    frames = {
        EROSION_LABELS.name: rows,
        EROSION_JUDGE_AGREEMENT.name: agreement_frame(rows, judged, study.alpha),
    }
    return Result(frames, [Gate(LABELS_CHECK, passed, float(used), None, detail, blocking=False)])


def _left_out(
    labels: Labels,
    draws: Sequence[Draw],
    cells: Sequence[ErosionCell],
    judged: pl.DataFrame,
    rows: pl.DataFrame,
    unmatched: list[str],
) -> Iterator[str]:
    keys, today = {cell.key for cell in cells}, set(judged["id"])
    groups = [group for draw in draws for group in draw.groups if group.cell in keys]
    if gone := ({each for group in groups for each in group.ids} & labels.drawn.keys()) - today:
        yield f"Left out: {count(len(gone), 'label')} of turns that have changed, or that are not judged now."
    if failed := rows.filter(pl.col("judge").is_null())["person"].count():
        yield f"Left out: {count(failed, 'label')} of turns whose judgment failed."
    if unmatched:
        yield (
            f"Left out: {count(len(unmatched), 'label')} whose chat and turn fit no single judged turn, "
            f"or one that has changed ({listed(unmatched, 3)}). After checking a changed turn, put today's "
            "date in a column `picked_on`."
        )


def steps(study: StudySettings, earlier: Sequence[Step]) -> list[Step]:
    if not erosion_of(study).judged_rules:
        return []
    return [replace(erosion_labels, needs=writers_of(earlier, *TABLES_READ))]
