import json


def test_compare_exit_codes(lab):
    """`a` and `same` always answer rightly; `worse` never does."""
    (lab.folder / "prompts.csv").write_text(
        "id,text,urgency\n" + "".join(f"{n},Message {n},low\n" for n in range(40))
    )
    lab.with_schema(variants=[], runs=[]).study["compare"] = {"accuracy": 0.1, "validity": 0.1}
    for name in ("a", "same", "worse"):
        lab.study["models"][name] = lab.model(id=name)
        lab.study["schema"]["runs"].append({"model": name, "temperature": 1.0, "samples": 1})
    lab.server.reply = lambda seen: json.dumps(
        {"urgency": "high" if seen.model == "worse" else "low", "mood": "calm"}
    )
    assert "driftbench run" in lab.cli("compare", "a", "same", expect=2).err
    lab.cli("run")
    lab.cli("compare", "a", "same", expect=0)
    rows = json.loads(lab.cli("compare", "a", "worse", "--format", "json", expect=4).out)
    assert {row["measure"]: row["verdict"] for row in rows} == {"accuracy": "regressed", "validity": "ok"}
    lab.study["compare"]["accuracy"] = 0.01
    lab.cli("compare", "a", "same", expect=5)
