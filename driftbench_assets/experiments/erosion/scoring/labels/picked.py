"""Finds the turns that someone labelled without a draw."""

from collections.abc import Mapping, Sequence

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.scoring.labels.sheet import Answer, Picked, require_same
from driftbench_assets.masking import head
from driftbench_assets.report.wording import listed


def cell_of(picked: Picked, where: str, cells: Sequence[ErosionCell], rules: Sequence[str]) -> ErosionCell:
    if picked.rule not in rules:
        raise InputError(
            f"{where}: no judged rule is named {head(picked.rule, 60)!r}. Use one of {listed(rules)}."
        )
    given = {
        name: value
        for name in ("model", "temperature", "arm")
        if (value := getattr(picked, name)) is not None
    }
    found = [cell for cell in cells if all(getattr(cell, name) == value for name, value in given.items())]
    if len(found) != 1:
        raise InputError(
            f"{where}: the row fits {len(found) or 'none'} of the study's sets of chats "
            f"({listed(cell.key for cell in cells)}). Say which, in the columns `model`, `temperature` "
            "and `arm`."
        )
    return found[0]


def match_picked(
    picked: Mapping[Picked, Answer], cells: Mapping[Picked, ErosionCell], judged: pl.DataFrame
) -> tuple[dict[str, Answer], list[str]]:
    """The answers of the rows in `cells` by their turns' ids, and where the rows are that fit no one turn."""
    ids: dict[tuple[str, str, str, int], list[str]] = {}
    for rule, cell, chat, turn, own in judged.select("rule", "cell", "chat", "turn", "id").iter_rows():
        ids.setdefault((rule, cell, chat, turn), []).append(own)
    answers: dict[str, Answer] = {}
    unmatched = []
    for row, cell in cells.items():
        if len(found := ids.get((row.rule, cell.key, row.chat, row.turn), [])) == 1:
            require_same(answers.setdefault(found[0], picked[row]), picked[row])
        else:
            unmatched.append(picked[row].where)
    return answers, unmatched
