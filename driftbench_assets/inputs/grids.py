"""Each table format as rows of text cells, before anything is known about the header."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator
from datetime import datetime, time
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.text import clean_text, object_lines, parse_json_values
from driftbench_assets.masking import head

csv.field_size_limit(limits.MAX_FILE_BYTES)


class GridRow(NamedTuple):
    line: int
    cells: list[str]


def cell_text(value: object) -> str:
    """A typed value as a CSV file would hold it."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return clean_text(str(value)).strip()


def delimited_rows(text: str, delimiter: str, path: Path) -> Iterator[GridRow]:
    """The rows that are not blank. A quote that never closes is an error, since it swallows later rows."""
    lines = io.StringIO(text).readlines()
    reader = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        if cells and '"' in lines[line - 1] and not _well_quoted(lines, line, reader.line_num, delimiter):
            if reader.line_num > line or delimiter != "\t":
                raise InputError(
                    f"{path}, line {line}: a quoted cell does not end where it should. Close the quote, "
                    'and write a quote inside a quoted cell twice ("").'
                )
            cells = lines[line - 1].split("\t")  # Many tools write TSV with no quoting at all.
        cells = [cell.strip() for cell in cells]
        if any(cells):
            yield GridRow(line, cells)
        line = reader.line_num + 1


def _well_quoted(lines: list[str], first: int, last: int, delimiter: str) -> bool:
    cell = rf'(?: *+"[^"]*+(?:""[^"]*+)*+" *+| *+(?!")[^{delimiter}\n]*+)'
    record = "".join(lines[first - 1 : last])
    return re.fullmatch(rf"{cell}(?:[{delimiter}]{cell})*+\n?", record) is not None


def workbook_sheets(path: Path) -> dict[str, list[GridRow]]:
    """The visible sheets that hold anything."""
    import openpyxl

    with limits.parser_errors(path, "workbook"):
        file = limits.open_office_file(path)
        values = openpyxl.load_workbook(file, read_only=True, data_only=True)
        formulas = openpyxl.load_workbook(file, read_only=True)
        return {
            sheet.title: rows
            for sheet in values.worksheets
            if sheet.sheet_state == "visible" and (rows := _sheet_rows(sheet, formulas[sheet.title], path))
        }


def _sheet_rows(values: Any, formulas: Any, path: Path) -> list[GridRow]:
    # Some writers declare a wrong size, which would cut the table short.
    values.reset_dimensions()
    formulas.reset_dimensions()
    rows, count = [], 0
    for line, (cells, sources) in enumerate(zip(values.rows, formulas.rows, strict=True), 1):
        count += len(cells)
        limits.check_cells(path, count)
        for cell, source in zip(cells, sources, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise InputError(
                    f"{path}, cell {cell.coordinate}: the formula has no saved result. "
                    "Open the workbook in a spreadsheet program and save it."
                )
        if any(texts := [_workbook_cell(cell) for cell in cells]):
            rows.append(GridRow(line, texts))
    return rows


def _workbook_cell(cell: Any) -> str:
    text = cell_text(cell.value)
    if isinstance(cell.value, str):
        return clean_text(text.replace("_x000D_", "\r"))
    if text.isdigit() and re.fullmatch("00+", cell.number_format or ""):
        return text.zfill(len(cell.number_format))  # An id shown as 007.
    return text


def parquet_rows(path: Path) -> list[GridRow]:
    with limits.parser_errors(path, "Parquet file", pl.exceptions.PanicException), path.open("rb") as file:
        table = pl.scan_parquet(file)
        limits.check_cells(path, table.select(pl.len()).collect().item() * len(table.collect_schema()))
        frame = table.collect()
    rows = (
        GridRow(number, [cell_text(value) for value in row]) for number, row in enumerate(frame.rows(), 1)
    )
    return [GridRow(0, [cell_text(name) for name in frame.columns]), *rows]


def json_rows(text: str, path: Path) -> list[GridRow]:
    """The header, then a row for each record."""
    limits.check_cells(path, text.count(",") + text.count("}\n{"))
    values = parse_json_values(text, path)
    lines, records = [line for line, _ in values], [value for _, value in values]
    if len(values) == 1:
        lines = object_lines(text)
        records = _records(records[0])
        if len(lines) != len(records):
            lines = list(range(1, len(records) + 1))
    for line, record in zip(lines, records, strict=True):
        if not isinstance(record, dict):
            raise InputError(
                f'{path}, line {line}: a row must be an object such as {{"id": 1, "text": "..."}}, '
                f"not {head(cell_text(record), 40)!r}."
            )
    names = list(dict.fromkeys(name for record in records for name in record))
    limits.check_cells(path, len(names) * len(records))
    rows = (
        GridRow(line, [cell_text(record.get(name)) for name in names])
        for line, record in zip(lines, records, strict=True)
    )
    return [GridRow(0, [name.strip() for name in names]), *rows]


def _records(value: Any) -> list[Any]:
    """Records from a list, from a list under one key, or from the layouts that pandas writes."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict) or not value:
        return [value]
    parts, header, data = list(value.values()), value.get("columns"), value.get("data")
    if (
        isinstance(header, list)
        and isinstance(data, list)
        and all(isinstance(row, list) and len(row) == len(header) for row in data)
    ):
        return [dict(zip(map(str, header), row, strict=True)) for row in data]
    lists = [part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
    if all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
        if all(key.isdigit() for key in parts[0]):
            return [{name: column[key] for name, column in value.items()} for key in parts[0]]
        return parts
    return [value]
