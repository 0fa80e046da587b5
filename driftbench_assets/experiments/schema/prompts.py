"""The prompts that every variant is asked about, their right answers, and which of them are copies."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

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
from driftbench_assets.experiments.schema.variants.variants import Variant
from driftbench_assets.inputs.tables import read_table
from driftbench_assets.inputs.text import read_prose
from driftbench_assets.llm.types import Json
from driftbench_assets.stats.agreement import cohen_kappa

# Unicode counts the modifier apostrophe as a letter, and an emoji's variation selectors as marks.
_NO_LETTERS = "\u02bc\ufe0e\ufe0f"
_MEANINGFUL = ("L", "M", "N", "So", "Sc")
_ARITHMETIC = re.compile(r"(?:(?<!\w)-)?\d+|(?<=\d) ?[-+*/<>=^×÷] ?(?=\d)")


@lru_cache(maxsize=100_000)
def same_words_key(text: str) -> tuple[str, ...]:
    """Equal for texts that differ only in case, spacing, punctuation or invisible characters.

    Numbers keep their signs, their breaks and the operators between them, so 1.5 is not 15. Emoji and
    currency signs count, since one may be all that a prompt says about its mood or its amount.
    """
    plain = " ".join(unicodedata.normalize("NFKC", text.casefold()).casefold().split())
    letters = "".join(
        c for c in plain if unicodedata.category(c).startswith(_MEANINGFUL) and c not in _NO_LETTERS
    )
    return (letters or plain, *(found.strip() for found in _ARITHMETIC.findall(plain)))


class Units:
    """Prompts with the same words are one unit of evidence. A unit has the id of its first prompt."""

    def __init__(self, prompts: pl.DataFrame | None = None) -> None:
        """`prompts` has the rows of `schema_prompts`. Any prompt that it lacks is a unit of its own."""
        rows = [] if prompts is None else prompts.sort("position").select("prompt_id", "text").rows()
        first: dict[tuple[str, ...], str] = {}
        self._unit = {prompt: first.setdefault(same_words_key(text), prompt) for prompt, text in rows}

    def of(self, prompt: str) -> str:
        return self._unit.get(prompt, prompt)

    def ids(self, prompts: Iterable[str]) -> list[str]:
        """The units of these prompts, in the order that they appear."""
        return list(dict.fromkeys(map(self.of, prompts)))

    def count(self, prompts: Iterable[str]) -> int:
        return len(self.ids(prompts))

    def weights(self, prompts: Iterable[str]) -> dict[str, float]:
        """Each prompt's share of its unit, among these prompts."""
        units = {prompt: self.of(prompt) for prompt in prompts}
        sizes = Counter(units.values())
        return {prompt: 1 / sizes[unit] for prompt, unit in units.items()}

    def means(self, prompts: Iterable[str], values: NDArray[np.float64]) -> NDArray[np.float64]:
        """From a row of `values` for each prompt to one for each unit, in the order that they appear."""
        rows: dict[str, list[int]] = {}
        for row, prompt in enumerate(prompts):
            rows.setdefault(self.of(prompt), []).append(row)
        if len(rows) == len(values):
            return values
        return np.array([values[own].mean(axis=0) for own in rows.values()])

    def values(self, by_prompt: Mapping[str, float]) -> NDArray[np.float64]:
        return self.means(by_prompt, np.array(list(by_prompt.values()), float))

    def scores(self, by_prompt: Mapping[str, float]) -> dict[str, float]:
        """The mean score of each unit."""
        means = self.values(by_prompt)
        return dict(zip(self.ids(by_prompt), means.tolist(), strict=True))

    def firsts(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The first row of each unit."""
        units = pl.Series(map(self.of, rows["prompt_id"]), dtype=pl.String)
        return rows.filter(units.is_first_distinct())


NO_COPIES = Units()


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
