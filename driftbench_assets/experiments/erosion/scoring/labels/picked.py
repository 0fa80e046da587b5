"""Keeps a label that someone picked with the turn of a log that it first named."""

import json
from collections.abc import Mapping
from contextlib import suppress

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import DriftBenchError
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.scoring.labels.identity import followed, names_of
from driftbench_assets.experiments.erosion.scoring.labels.judged import JudgedTurns
from driftbench_assets.experiments.erosion.scoring.labels.sheet import Label, PickedTurn, require_same
from driftbench_assets.hashing import digest


def match_picked(
    workspace: Workspace,
    picked: Mapping[PickedTurn, Label],
    cells: Mapping[PickedTurn, ErosionCell],
    judged: JudgedTurns,
) -> tuple[dict[str, Label], list[str], list[str]]:
    """The answers by their turns' ids; where the rows are that fit no turn; and those whose chat has moved.

    A row holds no text, so the ledger notes which turn it named when it was first read.
    """
    if not cells:
        return {}, [], []
    kind, pins, new = f"picked_turns:{workspace.study.name}", dict[str, str](), dict[str, str]()
    for note in workspace.ledger.recall(kind):
        pins = json.loads(note) | pins
    answers, unmatched, moved = dict[str, Label](), list[str](), list[str]()
    for group in dict.fromkeys((row.rule, cell.key) for row, cell in cells.items()):
        turns = judged.frame.filter(rule=group[0], cell=group[1]).select("id", "chat", "turn").rows()
        traces = [judged.traces[own] for own, *_ in turns]
        names, places = names_of(traces), dict[tuple[str, int], list[int]]()
        for place, (_, chat, turn) in enumerate(turns):
            places.setdefault((chat, turn), []).append(place)
        rows = {
            row: digest([*group, row.chat, row.turn, row.picked_on])
            for row, cell in cells.items()
            if (row.rule, cell.key) == group
        }
        pinned = followed((pins[key] for key in rows.values() if key in pins), traces)
        now = {name: [place] for place, name in enumerate(pinned)}
        for row, key in rows.items():
            named = places.get((row.chat, row.turn), [])
            if len(found := now.get(pins[key], []) if key in pins else named) != 1:
                unmatched.append(picked[row].where)
                continue
            require_same(answers.setdefault(turns[found[0]][0], picked[row]), picked[row])
            moved += [picked[row].where] if found != named else []
            new |= {} if key in pins else {key: names[found[0]]}
    if new:
        with suppress(DriftBenchError):  # A ledger that is only read serves an offline replay.
            workspace.ledger.remember(kind, json.dumps(new))
    return answers, unmatched, moved
