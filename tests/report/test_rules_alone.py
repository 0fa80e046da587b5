"""A study of rules alone, from its chats to its report."""

import json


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
