"""Which cells of two models or arms are compared, and the tables that they are compared on."""

from collections.abc import Collection, Sequence

from driftbench_assets.engine.partitions import Node
from driftbench_assets.engine.project import Project
from driftbench_assets.engine.staleness import Staleness
from driftbench_assets.engine.step import writers_of
from driftbench_assets.engine.tables import Tables
from driftbench_assets.errors import InputError
from driftbench_assets.storage.declaration import Table
from driftbench_assets.study.cells import Cell
from driftbench_assets.study.loading import did_you_mean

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
    if pairs := [pair for each in project.experiments if (pair := each.own_pair(project.study, base, new))]:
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

    return Tables(staleness.workspace, staleness.states(staleness.steps), require_fresh)
