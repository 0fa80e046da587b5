"""Tables as people save them, read as text so that nothing is converted behind the user's back."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.inputs import grids, limits
from driftbench_assets.inputs.grids import GridRow
from driftbench_assets.inputs.text import EmptyFileError, label, read_text, unfenced
from driftbench_assets.masking import head

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".json", ".jsonl", ".ndjson", ".parquet")
_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 100


class MissingColumnsError(InputError):
    def __init__(self, message: str, missing: int = 0) -> None:
        super().__init__(message)
        self.missing = missing


@dataclass(frozen=True)
class TextTable:
    path: Path
    frame: pl.DataFrame
    lines: list[int]
    # Semicolons suggest a locale that writes thousands as 1.234.
    delimiter: str | None = None
    unnamed: dict[int, list[str]] = field(default_factory=dict)
    """The cells of the columns with no name, which `frame` lacks, by the column's number from 1."""

    def column(self, name: str) -> str | None:
        """The frame's column of this name, ignoring case, spaces, hyphens and underscores."""
        if name in self.frame.columns:
            return name
        return next((column for column in self.frame.columns if _key(column) == _key(name)), None)

    def where(self, row: int) -> str:
        """The start of a message about a row."""
        return f"{self.path}, line {self.lines[row]}"

    def numbers(self, column: str) -> list[float | None]:
        """Finite numbers. A value such as `1,234` takes the decimal mark that the others show."""
        texts: list[str | None] = self.frame[self.column(column) or column].to_list()
        readings = {
            text: _readings(text)
            for text in set(texts)
            if text is not None and text.lower() not in MISSING_NUMBERS
        }
        marks = {mark for values in readings.values() if len(values) == 1 for mark in values}
        if not marks and self.delimiter != ";" and not any("," in text for text in readings):
            marks = {"."}
        numbers: list[float | None] = []
        for row, text in enumerate(texts):
            if text is None or text not in readings:
                numbers.append(None)
                continue
            values = readings[text]
            if not values:
                raise InputError(
                    f"{self.where(row)}: {column} is {head(text, 60)!r}, which is not a finite number. "
                    "Write a plain number, or leave the cell empty."
                )
            if len(set(values.values())) == 1:
                numbers.append(next(iter(values.values())))
            elif len(marks) == 1:
                numbers.append(values[next(iter(marks))])
            else:
                raise InputError(
                    f"{self.where(row)}: {column} is {text!r}, which could mean {min(values.values()):g} or "
                    f"{max(values.values()):g}. Remove the thousands separator, or add a fourth decimal."
                )
        return numbers


def read_table(path: Path, required: Sequence[str] = ()) -> TextTable:
    """Read CSV, TSV, xlsx, JSON, JSON Lines or Parquet. The content tells the format, not the name."""
    signature = limits.read_bytes(path)[:4]
    if signature == b"PAR1":
        return _table(path, grids.parquet_rows(path), required)
    if signature == b"PK\x03\x04":
        return _table(path, _from_header(_choose_sheet(path, required), required), required)
    if signature == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path} is an old .xls workbook or has a password. Save it as plain .xlsx or CSV.")
    return text_table(read_text(path), path, required)


def text_table(text: str, path: Path, required: Sequence[str] = ()) -> TextTable:
    text = unfenced(text)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return _table(path, grids.json_rows(text, path), required)
    text, delimiter = _with_delimiter(text, path, required)
    # Separators inside quotes count too: prose within the file size limit has far too few to matter.
    limits.check_cells(path, text.count(delimiter) + text.count("\n"))
    rows = list(grids.delimited_rows(text, delimiter, path))
    return _table(path, _from_header(rows, required), required, delimiter)


def _with_delimiter(text: str, path: Path, required: Sequence[str]) -> tuple[str, str]:
    if declared := re.match(r'"?sep=([,;\t|])"?[,;\t|]*(?=\n)', text, re.IGNORECASE):
        return text[declared.end() :], declared[1]
    candidates = "\t" + _DELIMITERS if limits.format_suffix(path) == ".tsv" else _DELIMITERS
    return text, max(candidates, key=lambda candidate: _delimiter_score(text, candidate, required))


def ends_inside_a_row(text: str, path: Path) -> bool:
    """Whether the last line has no line end, and an open quote or fewer cells than the rows before it."""
    before, _, last = text.rpartition("\n")
    if not (before and last.strip()) or last.startswith(("# ", "```")):
        return False
    text, delimiter = _with_delimiter(text, path, ())
    reader = csv.reader(chain(io.StringIO(text), ["\n"]), delimiter=delimiter, skipinitialspace=True)
    rows = deque(((reader.line_num, cells) for cells in reader if cells), maxlen=_SAMPLE_ROWS)
    _, cells = rows.pop()
    # A quote that was opened on an earlier line may have swallowed the rest of the file.
    if not rows or rows[-1][0] != text.count("\n"):
        return False
    return cells[-1].endswith("\n") or len(cells) < min(len(cells) for _, cells in rows)


def _key(name: str) -> str:
    return re.sub("[ _-]", "", label(name))


def _names_found(row: GridRow, required: Sequence[str]) -> int:
    return len({_key(name) for name in required} & {_key(cell) for cell in row.cells})


def _extent(row: GridRow) -> int:
    return max((position for position, cell in enumerate(row.cells, 1) if cell), default=0)


def _from_header(rows: list[GridRow], required: Sequence[str]) -> list[GridRow]:
    """Drop any title. The header names the most required columns, or else is the first full-width row."""
    sample = rows[:_SAMPLE_ROWS]
    if not sample:
        return []
    found = [_names_found(row, required) for row in sample]
    widths = Counter(map(_extent, sample))
    usual = max(widths, key=lambda width: (widths[width], width))
    # A header one name short is still the header, so that the mismatch is reported.
    usual = max(usual - 1, min(usual, 2))
    start = max(range(len(sample)), key=lambda index: (found[index], _extent(sample[index]) >= usual))
    return rows[start:]


def _delimiter_score(text: str, delimiter: str, required: Sequence[str]) -> tuple[int, bool, float, int]:
    """Greater is better. `csv.Sniffer` cannot do this: a title or a single column of prose misleads it."""
    reader = csv.reader(io.StringIO(text[: limits.MEGABYTE]), delimiter=delimiter, skipinitialspace=True)
    sample = [GridRow(0, cells) for cells in islice(filter(any, reader), _SAMPLE_ROWS)]
    rows = _from_header(sample, required)
    if not rows:
        return (-1, False, 0, 0)
    width = len(rows[0].cells)
    regular = sum(len(row.cells) == width for row in rows) / len(sample)
    splits_first_row = width > 1 and rows[0] is sample[0]
    return (_names_found(rows[0], required), splits_first_row or (width > 1 and not required), regular, width)


def _choose_sheet(path: Path, required: Sequence[str]) -> list[GridRow]:
    sheets = grids.workbook_sheets(path)
    found = {title: _names_found(_from_header(rows, required)[0], required) for title, rows in sheets.items()}
    best = [title for title in sheets if found[title] == max(found.values())]
    if len(best) > 1 and found[best[0]] == len(required):
        raise InputError(
            f"{path}: the table could be on any of the sheets {', '.join(map(repr, best))}. "
            "Hide or delete the others."
        )
    return sheets[best[0]] if best else []


def _table(
    path: Path, rows: list[GridRow], required: Sequence[str], delimiter: str | None = None
) -> TextTable:
    if not rows or not any(rows[0].cells):
        raise EmptyFileError(f"{path} is empty. It needs a header and at least one row.")
    header = rows[0]
    names = _column_names(path, header, required)
    body = [row for row in rows[1:] if any(row.cells) and row.cells != header.cells]
    width = _extent(header)
    if delimiter and width > 1:
        body = [row for row in body if not (len(row.cells) == 1 and row.cells[0].startswith("# "))]
    if not body:
        raise EmptyFileError(f"{path} has a header but no rows. Add at least one.")
    for row in body:
        if delimiter and len(row.cells) == 1 < width:
            raise InputError(
                f"{path}, line {row.line}: {head(row.cells[0], 40)!r} stands alone, but the header has "
                f"{width} cells. Delete the line if it is a note, or put double quotes around a cell of "
                "several lines."
            )
        # In a workbook this is a note beside the table; in a text file the cells have shifted.
        if delimiter and any(row.cells[width:]):
            raise InputError(
                f"{path}, line {row.line}: {_extent(row)} cells, but the header has {width}. Name every "
                f"column, and put double quotes around a cell that contains {delimiter!r}."
            )
    columns = {
        name: [(row.cells[position] or None) if position < len(row.cells) else None for row in body]
        for position, name in names.items()
    }
    frame = pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))
    filled = {at for row in body for at, cell in enumerate(row.cells) if cell and at not in names}
    unnamed = {
        at + 1: [row.cells[at] if at < len(row.cells) else "" for row in body] for at in sorted(filled)
    }
    return TextTable(path, frame, [row.line for row in body], delimiter, unnamed)


def _column_names(path: Path, header: GridRow, required: Sequence[str]) -> dict[int, str]:
    """Names by position. A column with no name, such as a saved row index, is left out."""
    wanted = {_key(name): name for name in required}
    names = {i: wanted.get(_key(cell), cell.lower()) for i, cell in enumerate(header.cells) if cell}
    if missing := [name for name in required if name not in names.values()]:
        found = ", ".join(repr(head(name, 40)) for name in islice(names.values(), 30))
        raise MissingColumnsError(
            f"{path} has no column named {' or '.join(map(repr, missing))}; its columns are {found}. "
            f"The header must name {', '.join(required)}.",
            len(missing),
        )
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise InputError(
            f"{path}, line {header.line or 1}: two columns are named {repeated[0]!r}. Rename or remove one."
        )
    return names


MISSING_NUMBERS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "–", "—", "."})
_SIGNS = str.maketrans(dict.fromkeys("−–‐‑", "-") | dict.fromkeys("\xa0\u202f\u2009'’", " "))
_GROUPED = r"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+"
_FORMS = {
    decimal: re.compile(
        rf"[+-]?(?:(?:\d+|{_GROUPED.format(mark=' ')}|{_GROUPED.format(mark=f'[{group}]')})"
        rf"(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}


def _readings(text: str) -> dict[str, float]:
    """The finite value of `text` under each decimal mark that fits it: `1,234` has two, `abc` none."""
    if not text.isascii() and unicodedata.east_asian_width(text[-1]) == "F":
        text = unicodedata.normalize("NFKC", text)  # Only for full-width digits: it would turn 10² into 102.
    text = text.translate(_SIGNS).strip()
    values = {
        decimal: float(text.replace(" ", "").replace(group, "").replace(decimal, "."))
        for decimal, group in (".,", ",.")
        if _FORMS[decimal].fullmatch(text)
    }
    return {decimal: value for decimal, value in values.items() if math.isfinite(value)}
