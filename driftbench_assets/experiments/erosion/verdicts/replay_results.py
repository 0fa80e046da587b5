"""The rows of `erosion_replay_results`."""

from collections.abc import Iterator
from dataclasses import replace

from driftbench_assets.engine.comparison.verdicts import check_of
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.sources.replays.cells import ReplayCell
from driftbench_assets.experiments.erosion.verdicts.replay_comparing import compared
from driftbench_assets.report.selection import Row, Tables

_AS_IN_COMPARE = ("measure", "difference", "ci_low", "ci_high", "tolerance", "n", "verdict", "reason")


def result_rows(workspace: Workspace, tables: Tables, cell: ReplayCell) -> Iterator[Row]:
    found = list(compared(workspace, tables, replace(cell, side="recorded"), cell))
    count = sum(each.measured is not None for each in found)
    for score, base, new, basis, measured in found:
        row: Row = {"model": cell.model, "temperature": cell.temperature, "arm": cell.arm}
        row |= {"chats": cell.replay.chats, "item": score.item, "basis": basis, "judged": score.judged}
        row |= {"recorded_applied": base.count("scored"), "candidate_applied": new.count("scored")}
        if score.measure == "compliance":
            row |= {"recorded_broken": base.broken, "candidate_broken": new.broken}
        if measured is None:
            reason = "It applied to no message on either side."
            yield row | {"measure": score.measure, "verdict": "not_applicable", "reason": reason}
            continue
        decided = check_of(cell, measured, workspace.study.alpha, count).row
        row |= {"recorded": decided["base"], "candidate": decided["new"], "caution": measured.doubt}
        yield row | {name: decided[name] for name in _AS_IN_COMPARE}
