import csv
import io
import json
import subprocess
import sys
from decimal import Decimal

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from driftbench_assets.report.text_tables import printable, render

EVERY_TYPE = """
    select 'nan'::double a, ['inf'::double, 1.5] b, timestamp '2026-01-02 03:04:05' c, date '2026-01-02' d,
        12345678901234567890.123::decimal(38, 3) e, '\\xFF\\x00'::blob f, {'x': [1, null], 'y': true} g,
        -interval '1 day 1.5 seconds' h, '00000000-0000-0000-0000-000000000001'::uuid i, map {1: 'one'} j
"""


def query(sql):
    cursor = duckdb.connect().execute(sql)
    return [column[0] for column in cursor.description], cursor.fetchall()


def read_csv(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def test_json_is_strict_and_holds_every_database_type():
    text = render(*query(EVERY_TYPE), "json")
    assert json.loads(text, parse_float=Decimal, parse_constant=pytest.fail) == [
        {
            "a": None,
            "b": [None, 1.5],
            "c": "2026-01-02T03:04:05",
            "d": "2026-01-02",
            "e": Decimal("12345678901234567890.123"),
            "f": "\\xff00",
            "g": {"x": [1, None], "y": True},
            "h": "-P1DT1.5S",
            "i": "00000000-0000-0000-0000-000000000001",
            "j": {"1": "one"},
        }
    ]


def test_json_keeps_repeated_columns_apart():
    assert json.loads(render(["a", "a", "a_2"], [(1, 2, 3)], "json")) == [{"a": 1, "a_3": 2, "a_2": 3}]


def test_no_rows_still_give_a_well_formed_result():
    assert render(["name"], [], "json") == "[]"
    assert render(["name"], [], "csv") == "name"
    assert render(["name"], [], "table") == "name\n----"
    assert render(["name"], [], "markdown") == "| name |\n| --- |"


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", "\r=1", " =1", "\ufeff=1", "＝1"])
def test_csv_neutralises_formulas_in_cells_and_headers(text):
    assert read_csv(render([text], [(text,)], "csv")) == [[f"'{text}"]] * 2


@pytest.mark.parametrize("text", ["a;=1+1", "a\t=1+1"])
def test_csv_quotes_what_another_locale_would_split(text):
    assert render(["x"], [(text,)], "csv") == f'x\n"{text}"'


def test_csv_keeps_numbers_as_numbers_in_full():
    row = (-3, -0.1234567890123456, Decimal("-1.50"), "-7", None, False)
    assert render(list("abcdef"), [row], "csv") == "a,b,c,d,e,f\n-3,-0.1234567890123456,-1.50,-7,,false"


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text() | st.text("'=-,\"\r\n 1"), min_size=1, max_size=3))
def test_any_text_survives_csv_and_json(row):
    columns = list("abc"[: len(row)])
    assert [cell.removeprefix("'") for cell in read_csv(render(columns, [row], "csv"))[1]] == row
    assert list(json.loads(render(columns, [row], "json"))[0].values()) == row


def test_table_aligns_wide_characters_and_rounds_floats():
    rows = [("模型", 0.123456), ("e\u0301", 123456.7), ("[bold]x", -1.23456e-9), (None, 10**20)]
    lines = render(["name", "value"], rows, "table").splitlines()
    assert len(set(map(cell_len, lines))) == 1
    assert [line.split() for line in lines[2:]] == [
        ["模型", "0.1235"],
        ["e\u0301", "123457"],
        ["[bold]x", "-1.235e-09"],
        ["NULL", str(10**20)],
    ]


def test_table_shortens_long_texts_between_words_but_no_name():
    name, text = "模" * 120, "pay 1234567 " * 100
    _, _, first, second = render(["text"], [(name,), (text,)], "table").splitlines()
    assert first == name
    *words, mark = second.split()
    assert set(words) == {"pay", "1234567"}
    assert mark == f"…(+{len(text) - len(' '.join(words))})"


@pytest.mark.parametrize("format", ["table", "markdown", "json"])
def test_control_characters_never_reach_the_terminal(format):
    text = "a\x1b[2J\x9b\r\n\u202e\ud800b"
    output = render([text], [(text,)], format)
    assert output.isascii() and len(output.split("\n")) == 3
    assert output.replace("\n", "").isprintable()


def test_markdown_escapes_text():
    output = render(["a|b", "ci_low"], [("<b>*x*</b> [l](u) _y_", -0.5)], "markdown")
    assert output.splitlines() == [
        r"| a\|b | ci_low |",
        "| --- | ---: |",
        r"| \<b\>\*x\*\</b\> \[l\](u) \_y\_ | -0.5 |",
    ]


def test_printable_keeps_newlines_and_scripts():
    assert printable("é\n模\x1b[0m\x07") == "é\n模\\x1b[0m\\x07"


def test_importing_it_loads_no_frame_library():
    code = "import sys, driftbench_assets.cli.app; sys.exit(bool({'polars', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
