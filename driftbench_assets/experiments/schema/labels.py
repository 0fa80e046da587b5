"""The right answers, as users write them in a table."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.variants.variants import (
    NO_ANSWER,
    Field,
    Variant,
    list_text,
    value_text,
)
from driftbench_assets.inputs.tables import TextTable
from driftbench_assets.llm.types import Json
from driftbench_assets.study.loading import did_you_mean

_BOOLEAN_SPELLINGS = {"yes": "true", "y": "true", "1": "true", "no": "false", "n": "false", "0": "false"}


def column_values(table: TextTable, name: str) -> list[str | None]:
    return table.frame[table.column(name) or name].to_list()


def row_ids(path: Path, table: TextTable, column: str = "id") -> list[str]:
    """The table's ids, each present and unique."""
    lines: dict[str, int] = {}
    for cell, line in zip(column_values(table, column), table.lines, strict=True):
        row_id = (cell or "").strip()
        if not row_id:
            raise InputError(f"{path}, line {line}: the id is blank. Give every row one.")
        if row_id in lines:
            raise InputError(
                f"{path}, line {line}: the id {row_id!r} is repeated from line {lines[row_id]}. "
                "Give every row its own id."
            )
        lines[row_id] = line
    if not lines:
        raise InputError(f"{path} has no rows. Add at least one under the header.")
    return list(lines)


def label_rows(
    path: Path, table: TextTable, baseline: Variant, labelling: int, reserved: tuple[str, ...]
) -> Iterator[Json]:
    """One row per filled cell in a column named after an enum or bool field, the `reserved` ones apart."""
    ids = row_ids(path, table)
    taken = {None, *map(table.column, reserved)}
    for field in baseline.categorical_fields:
        if table.column(field.name) in taken:
            continue
        for prompt_id, cell, line in zip(ids, column_values(table, field.name), table.lines, strict=True):
            if cell is None or not cell.strip():
                continue
            value = _match_list(cell, field) if field.repeated else match_value(cell, field)
            if value is None:
                choices = ", ".join(field.values)
                if field.repeated:
                    choices += ", several with `;` between them" + (
                        ", `[]` for none" if field.optional else ""
                    )
                raise InputError(
                    f"{path}, line {line}: the label {cell!r} is no value of `{field.name}`. "
                    f"Use one of {choices}, or leave the cell blank."
                )
            yield {
                "prompt_id": prompt_id,
                "field": field.name,
                "labelling": labelling,
                "value": value,
                "source": path.name,
            }


def unused_columns(path: Path, table: TextTable, baseline: Variant, reserved: tuple[str, ...]) -> list[str]:
    """A note for each column that may have been meant as labels."""
    used = {table.column(name) for name in (*reserved, *(f.name for f in baseline.categorical_fields))}
    names = [field.name for field in baseline.categorical_fields]
    return [
        f"{path.name}: the column `{column}` names no enum or bool field, so it is not used as labels. "
        + did_you_mean(column, names)
        for column in table.frame.columns
        if column not in used
    ]


def match_value(label: str, field: Field) -> str | None:
    """The one value that the label means, whatever its capitals and stray spaces."""
    if label.strip() in field.values:
        return label.strip()
    wanted = _plain(label)
    if field.kind == "bool":
        wanted = _BOOLEAN_SPELLINGS.get(wanted, wanted)
    alike = [value for value in field.values if _plain(value) == wanted]
    return alike[0] if len(alike) == 1 else None


def _match_list(label: str, field: Field) -> str | None:
    for items in _readings(label):
        values = [match_value(item, field) for item in items]
        if field.optional and values in ([], [NO_ANSWER]):
            return list_text([])
        if values and all(value in field.choices for value in values):
            return list_text(value for value in values if value is not None)
    return None


def _readings(label: str) -> Iterator[list[str]]:
    """One value, a JSON list, or values with a separator. A value may itself hold another separator."""
    yield [label]
    with suppress(ValueError, RecursionError):
        if isinstance(items := json.loads(label), list):
            yield [value_text(item) for item in items]
    for separator in ";|\n,":
        if parts := [part for part in label.split(separator) if part.strip()]:
            yield parts


def _plain(text: str) -> str:
    # Spreadsheets write the integer 3 as 3.0.
    return " ".join(text.split()).casefold().removesuffix(".0")
