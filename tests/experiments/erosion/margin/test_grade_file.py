import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.margin.standalone import analyze_file


def analyzed(tmp_path, *lines):
    (tmp_path / "grades.csv").write_text("\n".join(lines))
    return analyze_file(tmp_path / "grades.csv", 0.05, None, False)


@pytest.mark.parametrize("words", [("TRUE", "False", ""), ("1.0", "0", "NA"), ("Pass", "fail", "n/a")])
def test_grades_give_verdicts(tmp_path, words):
    rows = [
        f"{arm},c{chat},{turn},Be brief,{words[2 if turn == 2 else arm == 'control' and turn > 3 + chat % 2]}"
        for arm in ("control", "treatment")
        for chat in range(12)
        for turn in range(7)
    ]
    found = analyzed(tmp_path, "Arm,Chat,Turn,Rule,Passed", *rows)
    assert set(found["score"]) == {"Be brief"}
    assert dict(found.select("question", "verdict").rows()) == {
        "decay:control": "effect",
        "decay:treatment": "inconclusive",
        "level:treatment:control": "effect",
        "flattening:treatment:control": "effect",
    }


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["chat,turn,rule,passed", "a,1,r,0.7"], "line 2: passed is '0.7'"),
        (["chat,turn,rule,passed", "a,1,r,1", "a,1,r,0"], "also on line 2"),
        (["chat,turn,rule,passed", "a,1,,1"], "rule is empty"),
        (["chat,turn,rule,grade", "a,1,r,1"], "no column named 'passed'"),
        (["x,y", "1,2"], "arm, session, turn, margin.*chat, turn, rule, passed"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        analyzed(tmp_path, *lines)
