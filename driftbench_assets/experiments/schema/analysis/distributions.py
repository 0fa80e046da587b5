"""Each prompt's distribution over the values of each enum and bool field.

Invalid outputs are left out. Every valid sample has one vote, which a list splits evenly among its items.
A null, a field left out and an empty list vote for the value `null`.
"""

import json
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from driftbench_assets.experiments.schema.sampling import cell_columns
from driftbench_assets.experiments.schema.settings import SchemaCell
from driftbench_assets.experiments.schema.tables import SCHEMA_DISTRIBUTIONS
from driftbench_assets.experiments.schema.variants.variants import Field, Variant
from driftbench_assets.llm.types import Json


def valid_answers(samples: pl.DataFrame) -> dict[str, list[Json]]:
    """One variant's valid answers by prompt, in sample order."""
    answers: dict[str, list[Json]] = {}
    valid = samples.filter("valid").sort("prompt_id", "sample")
    for prompt_id, answer in valid.select("prompt_id", "answer").iter_rows():
        answers.setdefault(prompt_id, []).append(json.loads(answer))
    return answers


def validity_by_prompt(samples: pl.DataFrame) -> dict[str, float]:
    return dict(samples.group_by("prompt_id").agg(pl.mean("valid")).sort("prompt_id").iter_rows())


def votes(field: Field, answers: Sequence[Json]) -> NDArray[np.float64]:
    """Samples by values; each row adds up to 1."""
    columns = {value: column for column, value in enumerate(field.values)}
    table = np.zeros((len(answers), len(columns)))
    for row, answer in enumerate(answers):
        for value, share in field.shares(answer).items():
            table[row, columns[value]] = share
    return table


def distributions_frame(
    cell: SchemaCell, baseline: Variant, samples: pl.DataFrame, variant: Variant | None = None
) -> pl.DataFrame:
    """`variant` matters for a candidate, which has values of its own and may lack a field."""
    fields = {field.name: (variant or baseline).counterpart(field) for field in baseline.categorical_fields}
    rows = _exact_rows if cell.method == "exact" else _sampled_rows
    shared = cell_columns(cell)
    return SCHEMA_DISTRIBUTIONS.frame(
        {**shared, "prompt_id": prompt_id, "field": name, **row}
        for prompt_id, answers in valid_answers(samples).items()
        for name, field in fields.items()
        if field
        for row in rows(field, answers)
    )


def _sampled_rows(field: Field, answers: list[Json]) -> Iterator[Json]:
    for value, probability in zip(field.values, votes(field, answers).mean(axis=0).tolist(), strict=True):
        yield {"value": value, "probability": probability, "samples": len(answers), "exact": False}


def _exact_rows(field: Field, answers: list[Json]) -> Iterator[Json]:
    if (found := answers[0].get(field.name)) and not field.repeated:
        for value in field.values:
            yield {
                "value": value,
                "probability": found["probabilities"].get(value, 0.0),
                "valid_mass": found["valid_mass"],
                "exact": found["exact"],
            }
