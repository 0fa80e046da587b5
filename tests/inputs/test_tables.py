import csv
import io
import json

import openpyxl
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from driftbench_assets.errors import InputError
from driftbench_assets.inputs import grids, limits
from driftbench_assets.inputs.grids import GridRow
from driftbench_assets.inputs.tables import read_table

ROWS = [("007", "a, b"), ("8", None)]


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize("required", [(), ("id", "text")])
@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ('id,text\n007,"a, b"\n8,\n', [2, 3]),
        (" ID ; Text \r\n007;a, b\r\n;\r\n\r\n8; \r\n", [2, 5]),
        ("id\ttext\n007\ta, b\n8\t".encode("utf-16"), [2, 3]),
        ("sep=;\nid;text\n007;a, b\n8;\n", [3, 4]),
        ('My export\n\nid, text\n007, "a, b"\n8,\n', [4, 5]),
        ('My export,,\n,,\nid,text,\n007,"a, b",\nid,text,\n8,,\n', [4, 6]),
        (',id,text\n0,007,"a, b"\n# a note\n1,8,\n', [2, 4]),
        ('```csv\nid,text\n007,"a, b"\n8,\n```\n', [3, 4]),
        ('{"id": "007", "text": "a, b"}\n\n{"id": 8}\n', [1, 3]),
        ('[\n{"id": "007",\n"text": "a, b"},\n{"id": 8.0, "text": null}]', [2, 4]),
        ('{"rows": [\n{"id": "007", "text": "a, b"},\n{"id": 8}]}', [2, 3]),
        ('{"id": ["007", 8], "text": ["a, b", null]}', [1, 2]),
        ('{"id": {"0": "007", "1": 8}, "text": {"0": "a, b", "1": null}}', [1, 2]),
        ('{"columns": ["id", "text"], "data": [["007", "a, b"], [8, null]]}', [1, 2]),
        pytest.param(workbook(s=[["Title"], [], ["ID", "text"], ["007", "a, b"], [8.0]]), [4, 5], id="xlsx"),
    ],
)
def test_every_way_of_saving_gives_the_same_table(save, content, lines, required):
    table = read_table(save("t.csv", content), required)
    assert (table.frame.columns, table.frame.rows(), table.lines) == (["id", "text"], ROWS, lines)


def test_parquet(tmp_path):
    pl.DataFrame({"ID": [1.0, 2.5], "x": [float("nan"), 0.1]}).write_parquet(tmp_path / "[a].parquet")
    assert read_table(tmp_path / "[a].parquet").frame.rows() == [("1", None), ("2.5", "0.1")]


@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text(',;\t|"\n aé', max_size=12), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_any_text_survives_a_csv_writer(save, texts, delimiter):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    table = read_table(save("t.csv", file.getvalue()), ["id", "text"])
    assert table.frame["text"].to_list() == [text.strip() or None for text in texts]


def test_headers_are_found_however_they_are_spelled(save):
    table = read_table(save("t.csv", "Customer_ID,Total Charges\n1,2\n"), ["customerID"])
    assert table.frame.columns == ["customerID", "total charges"]
    assert (table.column("TotalCharges"), table.column("other")) == ("total charges", None)


def test_one_column_keeps_its_commas_and_tsv_its_quotes(save):
    assert read_table(save("t.csv", "text\na, b\nc, d\n"), ["text"]).frame.rows() == [("a, b",), ("c, d",)]
    assert read_table(save("t.tsv", 'id\ttext\n1\t"No" I said\n')).frame.rows() == [("1", '"No" I said')]


def test_the_sheet_with_the_columns_is_read(save):
    book = workbook(notes=[["About"]], data=[["id", "text"], [1, "a"]])
    assert read_table(save("t.xlsx", book), ["id"]).frame.rows() == [("1", "a")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("id,text\n", "no rows"),
        ("id,body\n1,a\n", "no column named 'text'; its columns are 'id', 'body'"),
        ("id,text,TEXT\n1,a,b\n", "two columns"),
        ("id,text\n1,a, b\n", "line 2: 3 cells"),
        ('id,text\n1,"a\n2,b\n', "line 2: a quoted cell"),
        ('id,text\n1,"a\n2,"b"\n', "line 2: a quoted cell"),
        ("id,text\n1,first line\nsecond line\n", "line 3: 'second line' stands alone"),
        ('{"id": 1, "text": "a"}\n5\n', "line 2: a row must be"),
        (b"PAR1 cut short", "Parquet"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"\xd0\xcf\x11\xe0", "old .xls"),
        pytest.param(workbook(a=[["id", "text"]], b=[["id", "text"]]), "sheets 'a', 'b'", id="sheets"),
        pytest.param(workbook(a=[["id", "text"], [1, "=A2"]]), "cell B2: the formula", id="formula"),
    ],
)
def test_faults_are_named(save, content, cause):
    with pytest.raises(InputError, match=cause):
        read_table(save("t.csv", content), ["id", "text"])


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_TABLE_CELLS"])
def test_limits(save, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(InputError, match="Save only"):
        read_table(save("t.xlsx", workbook(a=[["id", "text"], [1, "a"]])))


def numbers(save, values, delimiter=","):
    lines = [f"id{delimiter}x", *(f'1{delimiter}"{value}"' for value in values)]
    return read_table(save("t.csv", "\n".join(lines))).numbers("X")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["0,125", "−1,5", "1,234", "1.234,5", "1\u202f234,5"], [0.125, -1.5, 1.234, 1234.5, 1234.5]),
        (["1,234", "2.5", "1e-3", ".5", "１．５"], [1234, 2.5, 0.001, 0.5, 1.5]),
        (["1.234", "NA", "#N/A", "NaN", " "], [1.234, None, None, None, None]),
    ],
)
def test_numbers(save, values, expected):
    assert numbers(save, values) == expected


@pytest.mark.parametrize(("value", "delimiter"), [("1,234", ","), ("1.234", ";")])
def test_ambiguous_numbers_are_refused(save, value, delimiter):
    with pytest.raises(InputError, match=f"t.csv, line 3: X is '{value}', which could mean"):
        numbers(save, ["2", value], delimiter)


@pytest.mark.parametrize("value", ["inf", "1e999", "5%", "#DIV/0!", "1_0", "1,2,3", "10²", "(0.5)"])
def test_wrong_numbers_are_refused(save, value):
    with pytest.raises(InputError, match=r"line 2: .* not a finite number"):
        numbers(save, [value])


def oversized(kind):
    frame = pl.DataFrame({f"c{column}": range(1000, 11_000) for column in range(10)})
    if kind == "columns":
        return json.dumps(frame.to_dict(as_series=False))
    file = io.BytesIO()
    getattr(frame, f"write_{kind}")(file)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["csv", "json", "ndjson", "columns", "parquet"])
def test_too_many_cells_are_refused_before_rows_are_built(save, monkeypatch, kind):
    path, built = save("t", oversized(kind)), []
    monkeypatch.setattr(limits, "MAX_TABLE_CELLS", 20_000)
    monkeypatch.setattr(grids, "GridRow", lambda *row: built.append(row) or GridRow(*row))
    monkeypatch.setattr(grids, "parse_json_values", lambda *_: pytest.fail("the JSON was parsed"))
    with pytest.raises(InputError, match="more than 20,000 cells"):
        read_table(path)
    assert len(built) <= 500  # The samples from which the delimiter is chosen.


def test_a_sheet_over_the_cell_limit_is_refused_unopened(save, monkeypatch):
    # A thousand of the shortest cells, against a limit scaled down to match.
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in range(1, 51):
        for column in range(1, 21):
            book.active.cell(row, column, 1)
    book.save(file)
    monkeypatch.setattr(
        limits, "MAX_UNPACKED_BYTES", limits.MAX_UNPACKED_BYTES * 1000 // limits.MAX_TABLE_CELLS
    )
    monkeypatch.setattr(openpyxl, "load_workbook", lambda *_, **__: pytest.fail("the workbook was opened"))
    with pytest.raises(InputError, match="unpacked, is over the limit"):
        read_table(save("t.xlsx", file.getvalue()))
