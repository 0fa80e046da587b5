"""`label`: draws judged turns at random, as a sheet for people to fill in."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock

from driftbench_assets.atomic import write_atomically
from driftbench_assets.engine.graph import staleness_now
from driftbench_assets.engine.step import writers_of
from driftbench_assets.engine.tables import StudyTables
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.cells import erosion_cells
from driftbench_assets.experiments.erosion.scoring.labels.draws import (
    Draw,
    draws_file,
    read_draws,
    sheets_of,
    write_draws,
)
from driftbench_assets.experiments.erosion.scoring.labels.judged import TABLES_READ, JudgedTurns, judged_turns
from driftbench_assets.experiments.erosion.scoring.labels.matching import population_of
from driftbench_assets.experiments.erosion.scoring.labels.sampling import Population, drawn_from, sample
from driftbench_assets.experiments.erosion.scoring.labels.sheet import read_labels, sheet_bytes
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.report import wording as w

FEW_LABELS = 30
"""For one rule in one cell. With fewer, a corrected verdict is nearly always inconclusive."""


def draw_sheet(workspace: Workspace, count: int) -> str:
    """Says what was written, and what to do next."""
    if count < 1:
        raise InputError(f"`count` must be at least 1, not {count}.")
    judged = _fresh_judgments(workspace)
    # This also logs a first draw that came after the lock, so that a second cannot pass as part of it.
    workspace.preregistration.enforce()
    with FileLock(workspace.project.warehouse / ".label.guard"):
        return "\n".join(_draw(workspace, judged, count))


def _fresh_judgments(workspace: Workspace) -> JudgedTurns:
    study = workspace.study
    if not (study.has_section("erosion") and erosion_of(study).judged_rules):
        raise InputError("Labels correct a judge, and no rule of this study has `judge`.")
    staleness = staleness_now(workspace)
    states = staleness.states(writers_of(staleness.steps.values(), *TABLES_READ))
    for node, state in states.items():
        if not state.fresh:
            raise InputError(
                f"`label` draws from all judged turns, but {node} is {state.name} ({state.reason}). "
                "Run `driftbench run` first."
            )
    judged = judged_turns(workspace, StudyTables(workspace, states), erosion_cells(study))
    if judged.frame["judge"].drop_nulls().is_empty():
        raise InputError("No turn has been judged: no rule's `when` ever holds, or every judgment failed.")
    return judged


def _draw(workspace: Workspace, judged: JudgedTurns, count: int) -> Iterator[str]:
    project, named = workspace.project, erosion_of(workspace.study).labels
    draws, population = read_draws(project), population_of(judged.frame)
    sheets = [path for path in sheets_of(project, named, draws) if path.exists()]
    listed = read_labels(sheets, {each for draw in draws for each in draw.ids}).listed
    # Drawing afresh in place of a lost sheet or of deleted rows would let people choose their sample.
    if lost := {each for ids in _drawn(population, draws).values() for each in ids} - listed:
        wanted = lost
        yield f"Nothing new was drawn, because {len(lost):,} of the turns drawn before are on no sheet."
    else:
        if draws and workspace.preregistration.lock:
            yield (
                "This study is locked, and a further draw is an amendment. It will not run until you record "
                'that with `driftbench lock --amend "REASON"`.'
            )
        draws.append(Draw(sheets=[], groups=sample(population, draws, count, workspace.study.seed)))
        wanted = set(draws[-1].ids) - listed
        yield from _describe(population, draws)
    path = _free_path(named or project.home / "labels.csv")
    relative = Path(os.path.relpath(path.resolve(), project.home.resolve())).as_posix()
    draws[-1].sheets += [relative] if wanted and relative not in draws[-1].sheets else []
    # The record first: if the sheet cannot be written, the next `label` writes it.
    write_draws(project, draws)
    if wanted:
        write_atomically(path, sheet_bytes(judged.items(wanted, workspace.study.report.masked)))
        yield f"Wrote {w.count(len(wanted), 'turn')} to {path}."
        yield "Fill in every row's `answer` with kept, broken or n/a, without looking at the judge's answers."
    if kept := len(set(draws[-1].ids) & listed) * (not lost):
        yield f"Already on an earlier sheet, where the answers still count: {w.count(kept, 'turn')}."
    if not named:
        first = next(sheet for draw in draws for sheet in draw.sheets)
        yield f'Add this line under [erosion] in {project.file.name}:\n  labels = "{first}"'
    yield f"Then run `driftbench run`. Keep {draws_file(project).name} with the study: it records the draw."


def _drawn(population: Population, draws: Sequence[Draw]) -> dict[tuple[str, str], list[str]]:
    """What has been drawn from today's turns, by rule and cell."""
    return {
        key: [each for found in drawn_from(draws, *key, ids).values() for each in found]
        for key, ids in population.items()
    }


def _describe(population: Population, draws: Sequence[Draw]) -> Iterator[str]:
    total, drawn = sum(map(len, population.values())), _drawn(population, draws)
    by_rule = Counter(group.rule for group in draws[-1].groups for _ in group.ids)
    shares = f": {w.listed(f'{n:,} for `{rule}`' for rule, n in by_rule.items())}" if len(by_rule) > 1 else ""
    yield f"Drew {by_rule.total():,} of {w.count(total, 'judged turn')} at random{shares}."
    short = {key: min(FEW_LABELS, len(ids)) - len(drawn[key]) for key, ids in population.items()}
    if few := [key for key, lacking in short.items() if lacking > 0]:
        rule, cell = min(few, key=lambda key: len(drawn[key]))
        yield (
            f"That leaves fewer than {FEW_LABELS} labels for {len(few):,} of the {len(drawn):,} pairs of "
            f"a rule and a set of chats (`{rule}` in {cell} has {len(drawn[rule, cell])}), so expect wide "
            f"intervals and inconclusive verdicts there. Reaching {FEW_LABELS} takes at least "
            f"{sum(short[key] for key in few):,} more."
        )


def _free_path(wanted: Path) -> Path:
    """Never the name of a sheet or workbook that exists, since it may hold someone's work."""
    numbered = (wanted.with_name(f"{wanted.stem}-{number}.csv") for number in itertools.count(2))
    paths = itertools.chain([wanted.with_suffix(".csv")], numbered)
    return next(path for path in paths if not (path.exists() or path.with_suffix(".xlsx").exists()))
