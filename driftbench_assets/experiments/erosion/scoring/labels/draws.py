"""Draws judged turns at random for people to label, stratified by rule and cell, and records each draw.

The record lies beside the study, so that it outlasts the warehouse.
"""

import itertools
import os
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeVar

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from driftbench_assets.atomic import write_atomically
from driftbench_assets.engine.graph import staleness_now
from driftbench_assets.engine.step import writers_of
from driftbench_assets.engine.tables import StudyTables
from driftbench_assets.engine.workspace import Project, Workspace
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.cells import erosion_cells
from driftbench_assets.experiments.erosion.scoring.labels.judged import (
    TABLES_READ,
    JudgedTurns,
    Population,
    judged_turns,
    population_of,
)
from driftbench_assets.experiments.erosion.scoring.labels.sheet import read_labels, sheet_bytes
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.hashing import derive_seed, digest
from driftbench_assets.inputs.text import read_text
from driftbench_assets.report import wording as w
from driftbench_assets.study.locating import file_stem


class DrawnGroup(BaseModel):
    """What one draw took from the judged turns of one rule in one cell."""

    rule: str
    cell: str
    turns: str
    """The `fingerprint` of all those turns."""
    ids: list[str]


class Draw(BaseModel):
    sheets: list[str]
    """The files written for it, relative to the study's folder."""
    groups: list[DrawnGroup]

    @property
    def ids(self) -> list[str]:
        return [each for group in self.groups for each in group.ids]


class _DrawsFile(BaseModel):
    format: Literal[1] = 1
    draws: list[Draw]


def fingerprint(ids: Iterable[str]) -> str:
    return digest(sorted(ids))


def drawn_ids(draws: Iterable[Draw]) -> set[str]:
    return {each for draw in draws for each in draw.ids}


def draws_file(project: Project) -> Path:
    return project.home / f"{file_stem(project.study.name)}.draws.json"


def read_draws(project: Project) -> list[Draw]:
    """Oldest first."""
    path = draws_file(project)
    try:
        return _DrawsFile.model_validate_json(read_text(path)).draws if path.exists() else []
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged, or from a newer release: {error.errors()[0]['msg']}. It says which turns "
            "were drawn for labelling, so restore it from a copy, or upgrade."
        ) from None


def write_draws(project: Project, draws: Sequence[Draw]) -> None:
    write_atomically(draws_file(project), _DrawsFile(draws=list(draws)).model_dump_json(indent=1).encode())


def sheets_of(project: Project, named: Path | None, draws: Sequence[Draw]) -> list[Path]:
    """The file that `labels` names and the draws' own sheets, also as workbooks. They need not exist."""
    written = [project.home / sheet for draw in draws for sheet in draw.sheets]
    workbooks = [path.with_suffix(".xlsx") for path in written]
    return list(dict.fromkeys(path.resolve() for path in (named, *written, *workbooks) if path))


K = TypeVar("K")


def spread(count: int, room: Mapping[K, int]) -> dict[K, int]:
    """Equal shares. What one has no room for goes to the others."""
    shares = {}
    for done, key in enumerate(sorted(room, key=room.__getitem__)):
        shares[key] = min(room[key], count // (len(room) - done))
        count -= shares[key]
    return shares


def drawn_from(draws: Sequence[Draw], rule: str, cell: str, ids: Sequence[str]) -> dict[int, list[str]]:
    """By the draw's place: what it took from exactly these turns. No turn occurs twice."""
    wanted = (rule, cell, fingerprint(ids))
    groups = ((place, group) for place, draw in enumerate(draws) for group in draw.groups)
    return {place: group.ids for place, group in groups if (group.rule, group.cell, group.turns) == wanted}


def sample(population: Population, earlier: Sequence[Draw], count: int, seed: int) -> list[DrawnGroup]:
    """Adds to the earlier draws from the same turns, so that together they are one simple random sample.

    Where the turns have changed, the sample starts again from all of them. The seed fixes the result, so
    drawing again after deleting a draw gives the same turns.
    """
    left, started = {}, set()
    for key, ids in sorted(population.items()):
        taken = {each for found in drawn_from(earlier, *key, ids).values() for each in found}
        left[key] = sorted(set(ids) - taken)
        started |= {key} if taken else set()
    if not any(left.values()):
        raise InputError("Every judged turn has been drawn already, so there is nothing to add.")
    # Each rule and cell needs a turn, or its other turns would have no chance of being drawn.
    least = {key: int(key not in started) for key in left}
    if count < (needed := sum(least.values())):
        raise InputError(
            f"{count:,} is too few: each rule needs labels in each arm and set of chats, which makes "
            f"{needed:,} groups. Use --count {needed} at the very least."
        )
    sizes = Counter(least)
    sizes.update(_by_rule_then_cell(count - needed, {key: len(left[key]) - least[key] for key in left}))
    groups = []
    for (rule, cell), ids in left.items():
        turns = fingerprint(population[rule, cell])
        rng = random.Random(derive_seed(seed, "label", turns, len(ids)))
        if size := sizes[rule, cell]:
            groups.append(DrawnGroup(rule=rule, cell=cell, turns=turns, ids=sorted(rng.sample(ids, size))))
    return groups


def _by_rule_then_cell(count: int, room: Mapping[tuple[str, str], int]) -> dict[tuple[str, str], int]:
    """Equally, since every rule and cell has a verdict of its own, however many turns it has."""
    by_rule = {rule: {key: n for key, n in room.items() if key[0] == rule} for rule, _ in room}
    shares = spread(count, {rule: sum(cells.values()) for rule, cells in by_rule.items()})
    return {key: n for rule, cells in by_rule.items() for key, n in spread(shares[rule], cells).items()}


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
    listed = read_labels(sheets, drawn_ids(draws)).listed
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
    if wanted and relative not in draws[-1].sheets:
        draws[-1].sheets.append(relative)
    # The record first: if the sheet cannot be written, the next `label` writes it.
    write_draws(project, draws)
    if wanted:
        write_atomically(path, sheet_bytes(judged.items(wanted, workspace.study.report.masked)))
        yield f"Wrote {w.count(len(wanted), 'turn')} to {path}."
        yield "Fill in every row's `answer` with kept, broken or n/a, without looking at the judge's answers."
    if not lost and (kept := len(set(draws[-1].ids) & listed)):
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
