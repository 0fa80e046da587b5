"""Draws judged turns at random for people to label, stratified by rule and cell, and records each draw.

The record lies beside the study, so that it outlasts the warehouse.
"""

import heapq
import itertools
import os
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import polars as pl
from filelock import FileLock
from pydantic import BaseModel, ValidationError

from driftbench_assets.atomic import write_atomically
from driftbench_assets.engine.graph import staleness_now
from driftbench_assets.engine.step import writers_of
from driftbench_assets.engine.tables import StudyTables
from driftbench_assets.engine.workspace import Project, Workspace
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.cells import erosion_cells
from driftbench_assets.experiments.erosion.scoring.labels.identity import followed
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
    members: str | None = None
    """The ids, apart by spaces, of those turns that no earlier draw could have taken. None if not known."""
    names: dict[str, str] | None = None
    """Where `ids` hold their chats' places in the log: the name by which each turn is followed."""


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
    write_atomically(
        draws_file(project),
        _DrawsFile(draws=list(draws)).model_dump_json(indent=1, exclude_none=True).encode(),
    )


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


def _groups(draws: Sequence[Draw], rule: str, cell: str) -> list[tuple[int, DrawnGroup]]:
    """Each with its draw's place."""
    groups = ((place, group) for place, draw in enumerate(draws) for group in draw.groups)
    return [(place, group) for place, group in groups if (group.rule, group.cell) == (rule, cell)]


def recognised(judged: JudgedTurns, draws: Sequence[Draw]) -> tuple[JudgedTurns, list[Draw]]:
    """The turns under the ids that the draws know them by, and the draws with all that can be found out."""
    draws, ids = [draw.model_copy(deep=True) for draw in draws], dict[str, str]()
    for (rule, cell), rows in judged.frame.group_by("rule", "cell"):
        groups = [group for _, group in _groups(draws, str(rule), str(cell))]
        if bare := [group for group in groups if group.members is None and group.names is None]:
            _find_members(bare, rows.with_columns(stored=pl.Series(judged.ids_by_place(rows))))
        stored = {name: own for group in groups for own, name in (group.names or {}).items()}
        known = {own for group in groups for own in (group.members or "").split()} - {*stored.values()}
        names = followed({*known, *stored}, [judged.traces[own] for own in rows["id"]])
        ids.update(zip(rows["id"], (stored.get(name, name) for name in names), strict=True))
    return judged.renamed(ids), draws


def _find_members(groups: Sequence[DrawnGroup], rows: pl.DataFrame) -> None:
    """For groups with only a fingerprint. One with another fingerprint started the sample again."""
    names, drawn = dict(rows.select("stored", "id").iter_rows()), {own for g in groups for own in g.ids}
    for group in groups:
        group.names = {own: names[own] for own in group.ids if own in names}
    today = fingerprint(names)
    wanted = today if any(group.turns == today for group in groups) else groups[-1].turns
    same = [group for group in groups if group.turns == wanted]
    if found := list(names) if wanted == today else _as_drawn(rows, wanted, {o for g in same for o in g.ids}):
        for group in same:
            group.members = ""
        same[0].members = " ".join(sorted(own if own in drawn else names[own] for own in found))


_SURELY = 15
"""Of a log's turns, a run of this many times the mean gap between drawn ones has a drawn one."""


def _as_drawn(rows: pl.DataFrame, wanted: str, drawn: set[str]) -> list[str]:
    """The turns with this fingerprint, if the log has since only gained chats at an end, or later ones."""
    chats = rows.group_by("session", "started_at").agg("stored").sort("session")
    orders = chats, chats.reverse(), chats.sort("started_at", "session")
    for order in {tuple(each["session"]): each for each in orders}.values():
        ids, lacking, most = list[str](), set(drawn), 0.0
        for own in order["stored"].to_list():
            ids += own
            if lacking := lacking - set(own):
                continue
            ids.sort()
            if fingerprint(ids) == wanted:
                return ids
            if len(ids) > (most := most or len(ids) * (1 + _SURELY / len(drawn))):
                break
    return []


class Stratum(NamedTuple):
    """Today's turns that the same draws could have taken. Each had the same chance."""

    ids: list[str]
    taken: dict[str, int]
    """Those that were drawn, each with its draw's place."""


def strata(draws: Sequence[Draw], rule: str, cell: str, ids: Sequence[str]) -> list[Stratum]:
    groups = [(place, group) for place, group in _groups(draws, rule, cell) if group.members is not None]
    first = {own: place for place, group in reversed(groups) for own in (group.members or "").split()}
    taken = {own: place for place, group in reversed(groups) for own in group.ids}
    parts: dict[int, list[str]] = {}
    for own in sorted(ids):
        parts.setdefault(first.get(own, len(draws)), []).append(own)
    return [Stratum(own, {o: taken[o] for o in own if o in taken}) for _, own in sorted(parts.items())]


def sample(population: Population, earlier: Sequence[Draw], count: int, seed: int) -> list[DrawnGroup]:
    """Adds to the earlier draws, so that together they are a simple random sample of each stratum.

    The seed fixes the result, so drawing again after deleting a draw gives the same turns.
    """
    parts = {key: strata(earlier, *key, ids) for key, ids in sorted(population.items())}
    left = {key: sum(len(part.ids) - len(part.taken) for part in own) for key, own in parts.items()}
    if not any(left.values()):
        raise InputError("Every judged turn has been drawn already, so there is nothing to add.")
    # Each stratum needs a turn, or its other turns would have no chance of being drawn.
    least = {key: sum(not part.taken for part in own) for key, own in parts.items()}
    if count < (needed := sum(least.values())):
        raise InputError(
            f"{count:,} is too few: each rule needs labels in each arm and set of chats, which makes "
            f"{needed:,} groups. Use --count {needed} at the very least."
        )
    sizes = Counter(least)
    sizes.update(_by_rule_then_cell(count - needed, {key: left[key] - least[key] for key in left}))
    groups = []
    for (rule, cell), own in parts.items():
        ids, turns = list[str](), population[rule, cell]
        for part, size in zip(own, _evened(sizes[rule, cell], own), strict=True):
            free = [each for each in part.ids if each not in part.taken]
            ids += random.Random(derive_seed(seed, "label", fingerprint(part.ids), len(free))).sample(
                free, size
            )
        known = {o for _, group in _groups(earlier, rule, cell) for o in (group.members or "").split()}
        if ids:
            new = " ".join(sorted(set(turns) - known))
            groups.append(
                DrawnGroup(rule=rule, cell=cell, turns=fingerprint(turns), ids=sorted(ids), members=new)
            )
    return groups


def _evened(count: int, parts: Sequence[Stratum]) -> list[int]:
    """Each further turn comes from the stratum of which the smallest share has been drawn."""
    sizes = [0] * len(parts)
    shares = sorted((len(part.taken) / len(part.ids), n) for n, part in enumerate(parts))
    for _ in range(count):
        n = shares[0][1]
        sizes[n] += 1
        heapq.heapreplace(shares, ((len(parts[n].taken) + sizes[n]) / len(parts[n].ids), n))
    return sizes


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
    judged, draws = recognised(judged, read_draws(project))
    population = population_of(judged.frame)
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
        key: [each for part in strata(draws, *key, ids) for each in part.taken]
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
