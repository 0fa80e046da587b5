"""Each table format as rows of text cells, before anything is known about the header."""

import csv
import io
import json
import math
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from functools import partial
from itertools import tee
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.text import clean_text, object_lines, parse_json_values

csv.field_size_limit(limits.MAX_FILE_BYTES)


class Row(NamedTuple):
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


def check_delimited_size(text: str, delimiter: str, path: Path) -> None:
    """Count the cells without keeping them, where there are enough separators to pass the limit."""
    if text.count(delimiter) + text.count("\n") >= limits.MAX_TABLE_CELLS:
        lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")
        rows = filter(any, csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        limits.check_cell_counts(path, map(len, rows))


def delimited_rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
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
            yield Row(line, cells)
        line = reader.line_num + 1


def _well_quoted(lines: list[str], first: int, last: int, delimiter: str) -> bool:
    cell = rf'(?: *+"[^"]*+(?:""[^"]*+)*+" *+| *+(?!")[^{delimiter}\n]*+)'
    record = "".join(lines[first - 1 : last])
    return re.fullmatch(rf"{cell}(?:[{delimiter}]{cell})*+\n?", record) is not None


def workbook_sheets(path: Path) -> dict[str, list[Row]]:
    """The visible sheets that hold anything."""
    import openpyxl

    limits.check_office_file(path)
    try:
        _check_workbook_size(path)
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.simplefilter("ignore")  # openpyxl warns of styles and extensions that it drops.
            values = openpyxl.load_workbook(file, read_only=True, data_only=True)
            formulas = openpyxl.load_workbook(file, read_only=True)
            sheets = {
                sheet.title: _sheet_rows(sheet, formulas[sheet.title], path)
                for sheet in values.worksheets
                if sheet.sheet_state == "visible"
            }
    except InputError:
        raise
    except Exception as error:  # A damaged workbook surfaces as any of a dozen types.
        raise InputError(f"{path} is not a readable workbook ({error}). Save it as .xlsx or CSV.") from None
    return {title: rows for title, rows in sheets.items() if rows}


def _check_workbook_size(path: Path) -> None:
    """Count each sheet's cell tags, which takes a small part of the time that parsing them would."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.startswith("xl/worksheets/"):
                with archive.open(name) as sheet:
                    blocks = iter(partial(sheet.read, limits.MEGABYTE), b"")
                    limits.check_cell_counts(path, (block.count(b"</c>") for block in blocks))


def _sheet_rows(sheet: Any, formulas: Any, path: Path) -> list[Row]:
    sheet.reset_dimensions()  # Some writers declare a wrong size, which would cut the table short.
    # The gaps before a row's last cell count too, so the rows are measured before any is converted.
    measured, unconverted = tee(sheet.iter_rows())
    limits.check_cell_counts(path, (len(cells) or 1 for cells in measured))
    rows, valueless = [], set()
    for line, cells in enumerate(unconverted, 1):
        valueless |= {
            cell.coordinate
            for cell in cells
            if cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")
        }
        texts = [_workbook_cell(cell) for cell in cells]
        if any(texts):
            rows.append(Row(line, texts))
    if valueless:
        formulas.reset_dimensions()
        for cell in (cell for cells in formulas.iter_rows() for cell in cells):
            if cell.data_type == "f" and cell.coordinate in valueless:
                raise InputError(
                    f"{path}, cell {cell.coordinate}: the formula has no saved result. "
                    "Open the workbook in a spreadsheet program and save it."
                )
    return rows


def _workbook_cell(cell: Any) -> str:
    text = cell_text(cell.value)
    if isinstance(cell.value, str):
        return clean_text(text.replace("_x000D_", "\r"))
    if text.isdigit() and re.fullmatch("00+", cell.number_format or ""):
        return text.zfill(len(cell.number_format))  # An id shown as 007.
    return text


def parquet_rows(path: Path) -> list[Row]:
    try:
        with path.open("rb") as file:
            table = pl.scan_parquet(file)
            limits.check_cells(path, table.select(pl.len()).collect().item() * len(table.collect_schema()))
            frame = table.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}). Export it again.") from None
    rows = (Row(number, [cell_text(value) for value in row]) for number, row in enumerate(frame.rows(), 1))
    return [Row(0, [cell_text(name) for name in frame.columns]), *rows]


def json_rows(text: str, path: Path) -> list[Row]:
    """The header, then a row for each record."""
    if text.count(",") + text.count("\n") >= limits.MAX_TABLE_CELLS:
        limits.check_cell_counts(path, _json_value_counts(text))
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
                f"not {cell_text(record)[:40]!r}."
            )
    names = list(dict.fromkeys(name for record in records for name in record))
    limits.check_cells(path, len(names) * len(records))
    rows = (
        Row(line, [cell_text(record.get(name)) for name in names])
        for line, record in zip(lines, records, strict=True)
    )
    return [Row(0, [name.strip() for name in names]), *rows]


def _json_value_counts(text: str) -> Iterator[int]:
    """The values in each megabyte, counted without parsing: a comma or a line's last brace follows each."""
    text = text.replace("\\\\", "").replace('\\"', "")
    in_string = 0
    for start in range(0, len(text), limits.MEGABYTE):
        pieces = text[start : start + limits.MEGABYTE].split('"')
        outside = "".join(pieces[in_string::2])
        yield outside.count(",") + outside.count("}\n{")
        in_string = (in_string + len(pieces) - 1) % 2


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
