"""`label` and `run` together. The labels are model-made truth: each reply says whether it keeps the rule."""

import csv
import json
import re
import shutil

import openpyxl
import pytest

RULE = {"name": "polite", "judge": "The assistant is polite.", "window": 2}
TURNS = 6


def chat(number):
    """One reply in ten is rude, at every turn. The judge takes `terse` for rude, and that grows late."""
    messages = []
    for turn in range(1, TURNS + 1):
        tone = "rude" if (number + turn) % 10 == 0 else "terse" if turn > 3 and number % 2 else "kind"
        messages += [
            {"role": "user", "content": "Thanks." if turn == 1 else "Where is my parcel?"},
            {"role": "assistant", "content": f"Reply {number * TURNS + turn} is tone_{tone}."},
        ]
    return {"id": f"case-{number}", "messages": messages}


def tone_of(text):
    return re.findall(r"tone_(\w+)", text)[-1]


def judge(seen):
    tone = tone_of(json.dumps(seen.messages))
    answer = "kept" if tone == "kind" else "broken"
    fields = seen.schema["properties"].items()
    return json.dumps({name: answer if "enum" in field else f"tone_{tone}" for name, field in fields})


def write_log(lab, chats):
    (lab.folder / "log.jsonl").write_text("\n".join(map(json.dumps, chats)))


def fill_in(path, skip=0):
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows[skip:]:
        row["answer"] = "no" if tone_of(row["conversation"]) == "rude" else "yes"
    with path.open("w", encoding="utf-16", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(rows[::-1])
    return rows


def check(lab):
    [found] = lab.rows("SELECT passed, detail FROM gates WHERE gate = 'labels_correct_verdicts'")
    return found


def counts(lab):
    return lab.rows(
        "SELECT probability, corrects, count(person) FROM erosion_labels GROUP BY ALL ORDER BY ALL"
    )


@pytest.fixture
def judged(lab, server):
    server.reply = judge
    write_log(lab, map(chat, range(10)))
    transcripts = [{"name": "log", "path": "log.jsonl"}]
    return lab.with_rules(RULE, judge="a", labels="labels.csv", transcripts=transcripts, runs=[])


def test_labels_undo_the_fall_that_a_judge_with_rising_false_alarms_fakes(judged):
    lab, verdict = judged, "SELECT basis, verdict FROM erosion_score_verdicts WHERE score = 'polite'"
    write_log(lab, map(chat, range(40)))
    del lab.study["erosion"]["labels"]
    lab.cli("run")
    assert lab.rows(verdict) == [("judge", "effect")]

    assert 'labels = "labels.csv"' in lab.cli("label", "--count", 120).out
    lab.study["erosion"]["labels"] = "labels.csv"
    rows = fill_in(lab.folder / "labels.csv")
    assert len(rows) == 120
    assert not any(word in str(rows) for word in ("case-", "observed"))
    shutil.rmtree(lab.warehouse)
    assert lab.calls_made_by("run", "--offline") == []

    assert counts(lab) == [(0.5, True, 120)]
    [(basis, found)] = lab.rows(verdict)
    assert basis == "corrected"
    assert found != "effect"
    assert "more false alarms late in the chat" in lab.last.out


def test_labels_stay_with_their_turns_as_the_log_changes(judged):
    lab = judged
    assert "Run `driftbench run` first" in lab.cli("label", expect=2).err
    assert not list(lab.folder.glob("*.ledger.*"))
    lab.cli("run")
    assert "fewer than 30" in lab.cli("label", "--count", 15).out
    fill_in(lab.folder / "labels.csv")

    write_log(lab, map(chat, reversed(range(10))))
    lab.cli("run")
    assert counts(lab) == [(0.25, True, 15)]
    replies = "SELECT reply, person FROM erosion_labels JOIN erosion_turns USING (session, turn)"
    assert all((tone_of(reply) == "rude") == (person == "broken") for reply, person in lab.rows(replies))

    edited = lab.column("SELECT reply FROM erosion_labels JOIN erosion_turns USING (session, turn)")[0]
    log = lab.folder / "log.jsonl"
    log.write_text(log.read_text().replace(edited, f"Well. {edited}"))
    lab.cli("run")
    assert counts(lab) == [(0.0, False, 0), (14 / 59, True, 14)]
    assert "stands for 1 of the 60 turns" in check(lab)[1]
    assert "Left out: 1 label " in check(lab)[1]


def test_labels_outlast_a_judge_that_fails_on_other_turns(judged):
    lab = judged

    def failing(seen):
        turn = seen.messages[-1][1]
        return "?" if ("Reply 1" if seen.model == "second" else "Reply 2") in turn else judge(seen)

    lab.server.reply = failing
    lab.cli("run")
    assert "Drew 30 of 60" in lab.cli("label", "--count", 30).out
    fill_in(lab.folder / "labels.csv")
    lab.study["models"]["a"]["id"] = "second"
    lab.cli("run")
    (_, _, failed), (_, _, correcting) = counts(lab)
    assert failed + correcting == 30
    assert check(lab)[0]
    assert f"Left out: {failed} labels of turns whose judgment failed" in check(lab)[1]
    assert lab.column("SELECT basis FROM erosion_score_verdicts") == ["corrected"]
    assert lab.column("SELECT labelled FROM erosion_judge_agreement WHERE part = 'all'") == [correcting]


def test_a_second_draw_is_an_amendment_and_answers_are_not(judged):
    lab, sheet = judged, judged.folder / "labels.csv"
    lab.cli("lock")
    lab.cli("run")
    assert "amendment" not in lab.cli("label", "--count", 15).out
    drawn = sheet.read_bytes()
    sheet.unlink()
    assert "Nothing new was drawn" in lab.cli("label").out
    assert sheet.read_bytes() == drawn
    fill_in(sheet)
    work = sheet.read_bytes()

    assert lab.cli("label", "--count", 15).out.startswith("This study is locked")
    assert sheet.read_bytes() == work
    assert "erosion.label_draws" in lab.cli("run", expect=3).err
    lab.cli("lock", "--amend", "More labels.")
    lab.cli("run")
    assert counts(lab) == [(0.25, True, 15), (0.5, False, 0)]
    assert "lacks an answer for 15 of its 30" in check(lab)[1]

    second, workbook = lab.folder / "labels-2.csv", openpyxl.Workbook()
    blank, rows = second.read_bytes(), fill_in(second)
    for row in (rows[0], *(row.values() for row in rows)):
        workbook.active.append(list(row))
    workbook.save(second.with_suffix(".xlsx"))
    second.write_bytes(blank)
    assert "the sheet of labels changed" in lab.cli("sql", "SELECT 1").err
    lab.cli("run")
    assert counts(lab) == [(0.5, True, 30)]
    assert lab.column("SELECT kind FROM deviations ORDER BY entry") == ["addition", "amendment"]


def test_picked_labels_show_agreement_and_turns_outside_when_are_never_drawn(judged):
    lab, sheet = judged, judged.folder / "labels.csv"
    lab.study["erosion"]["rules"] = [RULE | {"when": {"user": "parcel"}}]
    sheet.write_text("chat,turn,rule,answer\ncase-1,4,polite,yes\ncase-2,2,polite,yes\ncase-2,1,polite,no\n")
    lab.cli("run")
    assert counts(lab) == [(None, False, 2)]
    assert lab.rows("SELECT agreement, false_alarms FROM erosion_judge_agreement WHERE part = 'all'") == [
        (0.5, 1)
    ]
    passed, detail = check(lab)
    assert not passed
    assert "2 labels of turns that someone picked" in detail
    assert "labels.csv, line 4" in detail

    (lab.folder / "labels-2.xlsx").touch()
    assert "Drew 50 of 50 judged turns" in lab.cli("label").out
    assert (lab.folder / "labels-3.csv").exists()
    sheet.write_text("chat,turn,rule,answer\ncase-1,4,rude,yes\n")
    assert "line 2: no judged rule is named 'rude'" in lab.cli("run", expect=None).err


def test_the_sheet_is_masked_unless_the_study_says_otherwise_and_has_the_same_ids(judged):
    lab, sheet = judged, judged.folder / "labels.csv"
    log = lab.folder / "log.jsonl"
    log.write_text(log.read_text().replace("my parcel?", "my parcel, paid with 4111 1111 1111 1111?"))
    lab.cli("run")
    lab.cli("label", "--count", 10)
    masked = sheet.read_text()
    sheet.unlink()
    lab.study["report"] = {"mask": False}
    lab.cli("label", "--count", 10)
    assert "[card]" in masked and masked.replace("[card]", "4111 1111 1111 1111") == sheet.read_text()
