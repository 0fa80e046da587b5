"""Puts people's labels beside the judge's answers: which can correct a verdict, and how far they agree."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.scoring.labels.draws import Draw, drawn_from, drawn_ids
from driftbench_assets.experiments.erosion.scoring.labels.judged import population_of
from driftbench_assets.experiments.erosion.scoring.labels.sheet import Label, PickedTurn, require_same
from driftbench_assets.experiments.erosion.scoring.labels.tables import (
    EROSION_LABELS,
)
from driftbench_assets.masking import head
from driftbench_assets.report.wording import count, listed


def cell_of(
    picked: PickedTurn, where: str, cells: Sequence[ErosionCell], rules: Sequence[str]
) -> ErosionCell:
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
    picked: Mapping[PickedTurn, Label], cells: Mapping[PickedTurn, ErosionCell], judged: pl.DataFrame
) -> tuple[dict[str, Label], list[str]]:
    """The answers of the rows in `cells` by their turns' ids, and where the rows are that fit no one turn."""
    ids: dict[tuple[str, str, str, int], list[str]] = {}
    for rule, cell, chat, turn, own in judged.select("rule", "cell", "chat", "turn", "id").iter_rows():
        ids.setdefault((rule, cell, chat, turn), []).append(own)
    answers: dict[str, Label] = {}
    unmatched = []
    for row, cell in cells.items():
        if len(found := ids.get((row.rule, cell.key, row.chat, row.turn), [])) == 1:
            require_same(answers.setdefault(found[0], picked[row]), picked[row])
        else:
            unmatched.append(picked[row].where)
    return answers, unmatched


_Taken = Mapping[str, Mapping[int, Sequence[str]]]
"""For one rule: the ids drawn from today's turns, by cell and by the draw's place."""


def label_rows(
    judged: pl.DataFrame, draws: Sequence[Draw], answers: Mapping[str, Label], picked: Mapping[str, Label]
) -> tuple[pl.DataFrame, list[str]]:
    """One cohort's rows of `erosion_labels`, and what keeps labels from correcting its verdicts."""
    for both in answers.keys() & picked.keys():
        require_same(answers[both], picked[both])
    population, ever_drawn = population_of(judged), drawn_ids(draws)
    chances: dict[str, tuple[float, bool]] = {}
    problems: list[str] = []
    for rule in dict.fromkeys(rule for rule, _ in population):
        cells = {cell: ids for (name, cell), ids in population.items() if name == rule}
        taken = {cell: drawn_from(draws, rule, cell, ids) for cell, ids in cells.items()}
        finished = _finished_draws(taken, answers, len(draws))
        for cell, ids in cells.items():
            chances |= _chances(taken[cell], finished, len(ids))
        problems += _unfinished(rule, taken, answers, finished)
        problems += _not_drawn(rule, [cell for cell in cells if not taken[cell]], draws)
    rows = []
    for row in judged.filter(pl.col("id").is_in([*ever_drawn, *picked])).iter_rows(named=True):
        own = row["id"]
        answer, (chance, corrects) = answers.get(own) or picked.get(own), chances.get(own, (None, False))
        row |= {"person": answer and answer.value, "probability": chance}
        row["corrects"] = corrects and row["judge"] is not None
        rows.append(
            {name: row[name] for name in EROSION_LABELS.schema} | {"id": own if own in ever_drawn else None}
        )
    return EROSION_LABELS.frame(rows), problems


def _finished_draws(taken: _Taken, answers: Mapping[str, Label], total: int) -> int:
    """How many draws, from the first, have every answer. Part of one would lack the hard turns."""
    by_draw = (pair for found in taken.values() for pair in found.items())
    return min((place for place, ids in by_draw if not all(each in answers for each in ids)), default=total)


def _chances(taken: Mapping[int, Sequence[str]], finished: int, size: int) -> dict[str, tuple[float, bool]]:
    """Each drawn turn's probability, and whether it corrects. Finished draws are a sample alone."""
    every = [each for ids in taken.values() for each in ids]
    used = [each for place, ids in taken.items() if place < finished for each in ids]
    return dict.fromkeys(every, (len(every) / size, False)) | dict.fromkeys(used, (len(used) / size, True))


def _unfinished(rule: str, taken: _Taken, answers: Mapping[str, Label], finished: int) -> Iterator[str]:
    ids = [each for found in taken.values() for ids in found.values() for each in ids]
    if missing := sorted(each for each in ids if each not in answers):
        partly = any(place < finished for found in taken.values() for place in found)
        yield (
            f"`{rule}` lacks an answer for {len(missing):,} of its {count(len(ids), 'drawn turn')} "
            f"({listed(missing, 3)}). Until all are filled in, "
            + (
                "only the earlier draws correct its verdicts."
                if partly
                else "its labels show agreement only."
            )
        )


def _not_drawn(rule: str, cells: Sequence[str], draws: Sequence[Draw]) -> Iterator[str]:
    before = {group.cell for draw in draws for group in draw.groups if group.rule == rule}
    if changed := [cell for cell in cells if cell in before]:
        yield (
            f"The turns that `{rule}` judges in {listed(changed)}, or their text, have changed since the "
            "draw, so its labels there correct nothing. Those of unchanged turns show agreement. "
            "`driftbench label` draws from the turns as they are now."
        )
    if draws and (new := [cell for cell in cells if cell not in before]):
        yield f"No turn was drawn for `{rule}` in {listed(new)}. `driftbench label` draws some."
