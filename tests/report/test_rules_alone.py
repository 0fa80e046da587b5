"""A study of rules alone, from its chats to its report."""

import json
import random


def test_rules_alone_give_a_report_that_names_no_margin_and_loads_no_torch(lab, monkeypatch):
    chat = [{"role": role, "content": "Hello."} for role in ("user", "assistant") * 4]
    (lab.folder / "logs.jsonl").write_text(json.dumps({"messages": chat}))
    lab.with_rules(
        {"name": "greets", "must_contain": ["hello"]}, transcripts=[{"name": "logs", "path": "logs.jsonl"}]
    )
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    process = lab.spawn("run")
    imported = {line.rpartition("|")[2].strip() for line in process.communicate()[0].splitlines()}
    assert process.returncode == 0
    assert "polars" in imported and not {"torch", "sklearn"} & imported
    text = (lab.warehouse / "report.md").read_text().lower()
    assert "margin" not in text and "embedder" not in text
    assert lab.column("SELECT count(*) FROM erosion_scores") == [16]


def write_chats(file, keeps):
    rng = random.Random(0)
    with file.open("w") as lines:
        for chat in range(20):
            messages = []
            for turn in range(1, 11):
                reply = "Thank you." if keeps(turn, rng) else "No."
                messages += [
                    {"role": "user", "content": f"Question {turn} of chat {chat}"},
                    {"role": "assistant", "content": reply},
                ]
            print(json.dumps({"messages": messages}), file=lines)


def test_a_planted_fall_is_the_first_finding_and_names_its_turn(lab):
    write_chats(lab.folder / "b.jsonl", lambda turn, rng: rng.random() < 0.3)
    write_chats(lab.folder / "z.jsonl", lambda turn, rng: turn < 7 or rng.random() < 0.4)
    rules = [{"name": "brief", "must_match": "^.{1,20}$"}, {"name": "thanks", "must_contain": ["thank"]}]
    rules.append({"name": "misspelt", "when": {"tool": ["bok_*"]}, "user_must_match": "yes"})
    lab.with_rules(*rules, runs=[], transcripts=[{"name": name, "path": f"{name}.jsonl"} for name in "bz"])
    trust, _, warning, _, answer, rule, size, *_ = printed = lab.cli("run").out.strip().splitlines()
    report = json.loads((lab.warehouse / "report.json").read_text())
    late = lab.column(
        "SELECT avg(value) FROM erosion_scores WHERE model = 'z' AND score = 'thanks' AND turn > 6"
    )
    assert trust == "These results can still be trusted."
    assert warning.startswith("  Warning: chats_do_not_loop")  # These replies are canned.
    assert answer.startswith("GETS WORSE. The assistant in “z” breaks the rule “thanks” more often in late")
    assert rule == "  The rule: must contain 'thank'"
    assert f"100% of replies keep it before turn 7, and {late[0]:.0%} from then on" in size
    heading, _, first, second, *_ = report["details"]
    assert heading.startswith("Rules in z (recorded), 20 chats")
    assert first.startswith("  – “thanks”: falls as the chat goes on")
    assert f"from 100% before turn 7 to {late[0]:.0%} from then on" in first
    assert "“misspelt” was NOT CHECKED: it never applied" in second
    assert report["findings"][:6] == printed[:6]
    assert any(row["split_turn"] == 7 for row in report["tables"]["erosion_score_verdicts"])
    assert {file.name for file in (lab.warehouse / "figures").iterdir()} == {
        "compliance.png",
        "compliance.pdf",
    }
