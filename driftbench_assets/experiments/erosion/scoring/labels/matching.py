"""Puts people's labels beside the judge's answers: which can correct a verdict, and how far they agree."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.scoring.labels.draws import Draw, Stratum, drawn_ids, strata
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


_Strata = Mapping[str, Sequence[Stratum]]
"""For one rule, by cell."""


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
        cells = {
            cell: strata(draws, rule, cell, ids) for (name, cell), ids in population.items() if name == rule
        }
        taken = {
            own: place for parts in cells.values() for part in parts for own, place in part.taken.items()
        }
        # Only draws, from the first, that have every answer count. Part of one would lack the hard turns.
        finished = min((place for own, place in taken.items() if own not in answers), default=len(draws))
        for cell, parts in cells.items():
            chances |= (found := _chances(parts, finished))
            if new := sum(not chance for chance, _ in found.values()):
                problems.append(
                    f"No finished draw stands for {new:,} of the {len(population[rule, cell]):,} turns that "
                    f"`{rule}` judges in {cell}, which are new or have changed. The judge may err otherwise "
                    "there, so its verdicts allow for any answer. `driftbench label` draws from them."
                )
        problems += _unfinished(rule, taken, answers, finished)
        problems += _not_drawn(rule, cells, draws)
    rows = []
    for row in judged.filter(pl.col("id").is_in([*ever_drawn, *picked, *chances])).iter_rows(named=True):
        own = row["id"]
        answer, (chance, corrects) = answers.get(own) or picked.get(own), chances.get(own, (None, False))
        row |= {"person": answer and answer.value, "probability": chance}
        row["corrects"] = corrects and row["judge"] is not None
        rows.append(
            {name: row[name] for name in EROSION_LABELS.schema} | {"id": own if own in ever_drawn else None}
        )
    return EROSION_LABELS.frame(rows), problems


def _chances(parts: Sequence[Stratum], finished: int) -> dict[str, tuple[float, bool]]:
    """Each drawn turn's probability, and whether it corrects. Finished draws are a sample alone.

    Where labels correct, the turns of a stratum that has none get a probability of 0.
    """
    chances, unlabelled = dict[str, tuple[float, bool]](), list[str]()
    for ids, taken in parts:
        used = [own for own, place in taken.items() if place < finished]
        chances |= dict.fromkeys(taken, (len(taken) / len(ids), False))
        chances |= dict.fromkeys(used, (len(used) / len(ids), True))
        unlabelled += [] if used else ids
    is_corrected = any(corrects for _, corrects in chances.values())
    return chances | dict.fromkeys(unlabelled if is_corrected else (), (0.0, False))


def _unfinished(
    rule: str, ids: Mapping[str, int], answers: Mapping[str, Label], finished: int
) -> Iterator[str]:
    if missing := sorted(each for each in ids if each not in answers):
        partly = any(place < finished for place in ids.values())
        yield (
            f"`{rule}` lacks an answer for {len(missing):,} of its {count(len(ids), 'drawn turn')} "
            f"({listed(missing, 3)}). Until all are filled in, "
            + (
                "only the earlier draws correct its verdicts."
                if partly
                else "its labels show agreement only."
            )
        )


def _not_drawn(rule: str, parts: _Strata, draws: Sequence[Draw]) -> Iterator[str]:
    cells = [cell for cell, own in parts.items() if not any(part.taken for part in own)]
    before = {group.cell for draw in draws for group in draw.groups if group.rule == rule}
    if changed := [cell for cell in cells if cell in before]:
        yield (
            f"The turns that `{rule}` judges in {listed(changed)}, or their text, have changed since the "
            "draw, so its labels there correct nothing. Those of unchanged turns show agreement. "
            "`driftbench label` draws from the turns as they are now."
        )
    if draws and (new := [cell for cell in cells if cell not in before]):
        yield f"No turn was drawn for `{rule}` in {listed(new)}. `driftbench label` draws some."
