import csv
import io

import openpyxl
import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.scoring.labels.sheet import (
    PickedTurn,
    SheetRow,
    opaque_id,
    read_labels,
    sheet_bytes,
)

IDS = [opaque_id(n) for n in range(4)]
SAID = 'User: Café; "now", please\nAssistant: Oui'
ITEMS = [SheetRow(each, "polite", "Be polite.", SAID, "") for each in IDS]


def written(items):
    return list(csv.DictReader(io.StringIO(sheet_bytes(items).decode("utf-8-sig"))))


def answers(path):
    return {key: answer.value for key, answer in read_labels([path], set(IDS)).drawn.items()}


def test_the_sheet_has_an_empty_answer_and_an_order_of_its_own():
    rows = written(ITEMS)
    assert sheet_bytes(ITEMS).startswith(b"\xef\xbb\xbfid,rule,question,answer,conversation\n")
    assert rows == written(ITEMS[::-1])
    assert all(row["id"].isalpha() and row["answer"] == "" for row in rows)
    assert all(row["conversation"] == ITEMS[0].conversation for row in rows)


def test_a_long_text_goes_on_in_further_cells_and_none_starts_a_formula():
    text = "😀" * 16_000 + "=1+1" + "x" * 20_000
    [row] = written([SheetRow(IDS[0], "=rule", "Be polite.", text, "@policy")])
    assert all(
        len(cell.encode("utf-16-le")) / 2 <= 32_767 and cell[:1] not in ("=", "@") for cell in row.values()
    )
    assert row["conversation"] + row["conversation 2"].removeprefix("'") + row["conversation 3"] == text


@pytest.mark.parametrize("form", ["utf-8", "utf-8-sig", "utf-16", "xlsx"])
def test_it_reads_back_as_people_save_it(tmp_path, form):
    given = dict(zip(IDS, ["YES", " n ", "N/A", ""], strict=True))
    rows = [["Remark", "Answer", "ID", "conversation"], [""] * 4]
    rows += [
        ["déjà vu", given[row["id"]], row["id"].upper(), row["conversation"]] for row in written(ITEMS)[::-1]
    ]
    path = tmp_path / ("labels.xlsx" if form == "xlsx" else "labels.csv")
    if form == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    else:
        with path.open("w", encoding=form, newline="") as file:
            csv.writer(file, delimiter="\t" if form == "utf-16" else ";").writerows(rows)
    assert answers(path) == {IDS[0]: "kept", IDS[1]: "broken", IDS[2]: "not_applicable"}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (f"{IDS[1]},maybe,,,", "line 3: 'maybe' is not an answer"),
        (f"{IDS[1]},-,,,", "line 3: '-' is not an answer"),
        ("zzz,kept,,,", "line 3: no turn was drawn with the id 'zzz'"),
        (f"{IDS[0]},no,,,", "line 3: this turn is labelled broken, but kept in .*line 2"),
        (",no,,,polite", "line 3: the answer has no `id`"),
        (",no,c1,last,polite", "line 3: `turn` is 'last'"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    (path := tmp_path / "labels.csv").write_text(f"id,answer,chat,turn,rule\n{IDS[0]},kept,,,\n{row}\n")
    with pytest.raises(InputError, match=message):
        answers(path)


def test_a_repeated_answer_is_one_label_and_a_row_without_an_id_is_picked(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text(
        f"id,answer,chat,turn,rule\n{IDS[0]},kept,,,\n{IDS[0]},y,,,\n,not applicable,007,2.0,polite\n"
    )
    assert answers(path) == {IDS[0]: "kept"}
    assert list(read_labels([path], set(IDS)).picked) == [PickedTurn("polite", "007", 2)]


def with_column(folder, name, cells):
    rows = zip(IDS, ("kept", "kept", "broken", ""), cells, strict=True)
    (path := folder / "labels.csv").write_text("\n".join(map(",".join, [("id", "answer", name), *rows])))
    return path


@pytest.mark.parametrize(
    ("name", "cells", "line"),
    [
        ("answer 2", ("broken", "broken", "kept", ""), 2),
        ("second labeller", ("Yes", "No", "unsure", ""), 3),
        ("review", ("", "", "", "n/a"), 5),
        ("review", ("", "broken: rude", "", ""), 3),
        ("b", ("FALSE", "FALSE", "TRUE", ""), 2),
        ("b", ("0", "0", "1", "1"), 2),
        ("b", ("fail", "fail", "pass", ""), 2),
        *(
            ("bob", (said, said, "", ""), 2)
            for said in (
                "not kept",
                "Broken – rude",
                "broken because rude",
                "violation",
                "disagree",
                "✗",
                "❌",
            )
        ),
        ("bob", ("", "", "not broken", ""), 4),
        ("policy team", ("broken", "", "", ""), 2),
        ("reviewed", ("broken", "", "", ""), 2),
        ("agree", ("yes", "yes", "no", ""), 4),
        ("Answer_B", ("nein", "nein", "ja", ""), 2),
    ],
)
def test_other_answers_in_another_column_are_refused(tmp_path, name, cells, line):
    with pytest.raises(InputError, match=f"line {line}: the column `{name.lower()}` looks like answers"):
        answers(with_column(tmp_path, name, cells))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("answer 2", ("yes", "", "Broken", "")),
        ("remark", ("no idea why", "fine", "no", "ask again")),
        *((name, (said,) * 4) for name, said in [("reviewed", "yes"), ("Unsure?", "no"), ("batch", "1")]),
        ("done", ("x", "x", "x", "")),
        ("labeller", ("Ann", "Ann", "Bob", "")),
        ("minutes", ("1", "1", "1", "2")),
        ("bob", ("agree", "✓", "agreed", "")),
        ("agree?", ("yes", "yes", "yes", "")),
        ("row", ("1", "2", "3", "4")),
        ("note: checked", ("yes", "no", "yes", "no")),
    ],
)
def test_a_column_that_agrees_or_holds_no_answers_is_left_alone(tmp_path, name, cells):
    assert list(answers(with_column(tmp_path, name, cells)).values()) == ["kept", "kept", "broken"]


@pytest.mark.parametrize("form", ["csv", "xlsx"])
def test_answers_in_a_column_with_no_name_are_refused(tmp_path, form):
    path = tmp_path / f"labels.{form}"
    if form == "csv":
        path.write_text(f"id,answer,,rule\n{IDS[0]},kept,broken,polite\n")
    else:
        book = openpyxl.Workbook()
        for row in (["id", "answer"], [IDS[0], "kept", "broken"]):
            book.active.append(row)
        book.save(path)
    with pytest.raises(InputError, match="line 2: the column `unnamed 3` looks like answers"):
        answers(path)
