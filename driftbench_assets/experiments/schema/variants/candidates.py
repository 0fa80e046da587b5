"""Schemas of another structure than the baseline's, which are compared with it on accuracy only."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.variants.fields import Field
from driftbench_assets.experiments.schema.variants.variants import Variant


@dataclass(frozen=True)
class Candidate(Variant):
    """Its answers stay in its own words, and are scored by the names of their fields and values."""

    baseline_names: frozenset[str] = frozenset()

    def counterpart(self, field: Field) -> Field | None:
        """Its field of the same name or, if that was nested otherwise, the one of the same last name."""
        alike = [own for own in self.categorical_fields if own.repeated == field.repeated]
        found = [own for own in alike if own.name == field.name]
        if not found and not field.repeated:
            moved = (own for own in alike if own.name not in self.baseline_names)
            found = [own for own in moved if own.path[-1] == field.path[-1]]
        return found[0] if len(found) == 1 else None


def require_scorable(candidate: Candidate, labelled: Sequence[Field], labels: pl.DataFrame) -> None:
    """A candidate that could not give a right answer would only seem worse."""
    if not labelled:
        raise InputError(
            f"The candidate `{candidate.name}` is compared on accuracy, but there are no labels."
        )
    counterparts = [candidate.counterpart(field) for field in labelled]
    for field, found in zip(labelled, counterparts, strict=True):
        own = found if counterparts.count(found) == 1 else None
        values = labels.filter(field=field.name, labelling=1)["value"]
        wanted = {item for value in values for item in (json.loads(value) if field.repeated else [value])}
        if own is None or not wanted <= set(own.values):
            lack = f"the values {', '.join(sorted(wanted - set(own.values)))} of " if own else ""
            raise InputError(
                f"The candidate `{candidate.name}` lacks {lack}the labelled field `{field.name}`. Keep the "
                "baseline's names for it and its values. To test other names, use `custom`."
            )
