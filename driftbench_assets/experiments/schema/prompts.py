"""The prompts that every variant is asked about, and their right answers."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema import telco
from driftbench_assets.experiments.schema.labels import (
    column_values,
    label_rows,
    match_value,
    row_ids,
    unused_columns,
)
from driftbench_assets.experiments.schema.settings import Schema, Telco
from driftbench_assets.experiments.schema.tables import SCHEMA_LABEL_AGREEMENT, SCHEMA_LABELS, SCHEMA_PROMPTS
from driftbench_assets.experiments.schema.units import NO_COPIES, Units
from driftbench_assets.experiments.schema.variants.variants import Variant
from driftbench_assets.inputs.tables import read_table
from driftbench_assets.inputs.text import read_prose
from driftbench_assets.llm.types import Json
from driftbench_assets.stats.agreement import cohen_kappa


@dataclass(frozen=True)
class Prompts:
    prompts: pl.DataFrame
    labels: pl.DataFrame
    notes: tuple[str, ...] = ()
    system: str | None = None

    @cached_property
    def units(self) -> Units:
        return Units(self.prompts)

    @property
    def distinct(self) -> int:
        return self.units.count(self.prompts["prompt_id"])


def load_prompts(
    spec: Schema, baseline: Variant, seed: int, downloads: Path, offline: bool = False
) -> Prompts:
    """`downloads` is the folder that keeps the Telco table, if it has to be fetched."""
    notes: list[str] = []
    if spec.prompts is not None:
        texts, labels, notes = _from_file(spec.prompts, baseline)
    else:
        texts, labels = _from_telco(spec.telco or Telco(), baseline, seed, downloads, offline)
    if spec.labels:
        labels, notes = [], []
        for labelling, path in enumerate(spec.labels, 1):
            given, unused = _people_labels(path, labelling, baseline, texts, drawn=spec.prompts is None)
            labels += given
            notes += unused
    rows = ({"prompt_id": key, "position": i, "text": texts[key]} for i, key in enumerate(texts, 1))
    system = read_prose(spec.system) if spec.system else None
    return Prompts(SCHEMA_PROMPTS.frame(rows), SCHEMA_LABELS.frame(labels), tuple(notes), system)


def _from_file(path: Path, baseline: Variant) -> tuple[dict[str, str], list[Json], list[str]]:
    table = read_table(path, required=("id", "text"))
    texts = {}
    for key, text, line in zip(row_ids(path, table), column_values(table, "text"), table.lines, strict=True):
        if text is None or not text.strip():
            raise InputError(f"{path}, line {line}: the prompt {key!r} has no text. Fill it in or remove it.")
        texts[key] = text.replace("\r\n", "\n")
    reserved = ("id", "text")
    labels = list(label_rows(path, table, baseline, 1, reserved))
    return texts, labels, unused_columns(path, table, baseline, reserved)


def _from_telco(
    source: Telco, baseline: Variant, seed: int, downloads: Path, offline: bool
) -> tuple[dict[str, str], list[Json]]:
    customers = telco.draw(telco.read_customers(source, downloads, offline), source.customers, seed)
    # The rules label the risk tier, so they say nothing about a schema without that field.
    labels = [
        {
            "prompt_id": customer.id,
            "field": field.name,
            "labelling": labelling,
            "value": match_value(rule(customer), field),
            "source": f"rule:{name}",
        }
        for field in baseline.categorical_fields
        if field.name == telco.LABELLED_FIELD and not field.repeated
        if all(match_value(tier, field) for tier in telco.TIERS)
        for labelling, (name, rule) in enumerate(telco.RULES.items(), 1)
        for customer in customers
    ]
    return {customer.id: telco.paragraph(customer) for customer in customers}, labels


def _people_labels(
    path: Path, labelling: int, baseline: Variant, texts: dict[str, str], drawn: bool
) -> tuple[list[Json], list[str]]:
    table = read_table(path, required=("id",))
    for key, line in zip(row_ids(path, table), table.lines, strict=True):
        # Labels may cover more Telco customers than were drawn; elsewhere an unknown id is a typo.
        if key not in texts and not drawn:
            raise InputError(
                f"{path}, line {line}: no prompt has the id {key!r}. Correct it or remove the row."
            )
    rows = [row for row in label_rows(path, table, baseline, labelling, ("id",)) if row["prompt_id"] in texts]
    if not rows:
        names = ", ".join(field.name for field in baseline.categorical_fields)
        raise InputError(
            f"{path} labels none of the prompts. It needs their ids, such as {next(iter(texts))!r}, "
            f"and a column named after one of: {names}."
        )
    return rows, unused_columns(path, table, baseline, ("id", "text"))


def label_agreement(labels: pl.DataFrame, units: Units = NO_COPIES) -> pl.DataFrame:
    first, second = (labels.filter(pl.col("labelling") == labelling) for labelling in (1, 2))
    both = first.join(second, on=("prompt_id", "field"), suffix="_second").sort("field", "prompt_id")
    fields = {field: units.firsts(rows) for (field,), rows in both.group_by("field", maintain_order=True)}
    return SCHEMA_LABEL_AGREEMENT.frame(
        {
            "field": field,
            "kappa": cohen_kappa(pairs["value"].to_list(), pairs["value_second"].to_list()),
            "agreement": (pairs["value"] == pairs["value_second"]).mean(),
            "n": pairs.height,
            "first_source": pairs["source"][0],
            "second_source": pairs["source_second"][0],
        }
        for field, pairs in fields.items()
    )
