import re
import shutil
import tomllib
from pathlib import Path

import pytest

from driftbench_assets import bundled
from driftbench_assets.errors import InputError
from driftbench_assets.experiments import open_project
from driftbench_assets.experiments.erosion.sources.arms import load_materials
from driftbench_assets.experiments.schema.variants.sources import read_schema
from driftbench_assets.study.starter import write_study
from tests.support.stand_in import Answer


def load_study(file):
    return open_project(str(file)).study


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def paths_in(value):
    if isinstance(value, Path):
        yield Path(re.sub(r"\.py:\w+$", ".py", str(value)))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from paths_in(item)


@pytest.mark.parametrize("template", [None, *bundled.STUDIES])
def test_a_written_study_loads_and_holds_all_its_inputs(tmp_path, template):
    folder = tmp_path / "new" / "acme"
    written = write_study(folder, template)
    assert sorted(written) == sorted(files_in(folder))
    study = load_study(written[0])
    assert study.name == "acme"
    schema = folder / written[0].read_text().splitlines()[0].removeprefix("#:schema ")
    assert schema.read_bytes() == (bundled.DATA / "study.schema.json").read_bytes()
    inputs = list(paths_in(study.model_dump()))
    assert inputs and all(path.exists() and path.is_relative_to(folder) for path in inputs)
    assert (folder / ".gitignore").read_text() == ".env\nwarehouse/\n"


def test_the_starter_inputs_fit_its_study(tmp_path):
    study = load_study(write_study(tmp_path, None)[0])
    assert len(load_materials(study.erosion, "context").questions) == study.erosion.turns
    labels = {line.rsplit(",", 1)[1] for line in study.schema_.prompts.read_text().splitlines()[1:]}
    assert set(read_schema(study.schema_.baseline).schema["properties"]["queue"]["enum"]) == labels


def test_the_commented_examples_are_valid_and_state_the_defaults(tmp_path):
    file = write_study(tmp_path, None)[0]
    file.write_text(re.sub(r"(?m)^# (?=\[\S+\]$|\w+ = )", "", file.read_text()))
    study = load_study(file)
    assert "haiku" in study.models and study.erosion.transcripts and study.budget_usd
    tolerances = type(study.compare)
    assert study.compare.model_fields_set == set(tolerances.model_fields)
    assert study.compare.model_dump() == tolerances().model_dump() | {"compliance": 0.05}


def test_a_template_brings_only_its_inputs_and_they_are_writable(tmp_path, monkeypatch):
    data = tmp_path / "data"
    shutil.copytree(bundled.DATA / "starter", data / "starter")
    (data / "starter" / "house" / "__pycache__").mkdir()
    (data / "starter" / "house" / "__pycache__" / "stale.pyc").touch()
    (data / "studies").mkdir()
    (data / "study.schema.json").touch()
    text = 'name = "demo"  # kept\na = "../starter/schemas.py:Triage"\nb = \'../starter/house\'\n'
    (data / "studies" / "demo.toml").write_text(text)
    for file in files_in(data):
        file.chmod(0o444)
    monkeypatch.setattr(bundled, "DATA", data)
    written = write_study(tmp_path / "mine", "demo")
    assert written[0].read_text().endswith("\n\n" + text.replace("../", "").replace("demo", "mine"))
    assert sorted(path.name for path in (tmp_path / "mine" / "starter").iterdir()) == ["house", "schemas.py"]
    assert all(file.stat().st_mode & 0o200 and file.suffix != ".pyc" for file in written)


@pytest.mark.parametrize("name", ['o\'hara "x" \\1', "研究 😀", "x" * 100])
def test_the_study_takes_the_name_of_the_current_folder(tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / name)
    assert load_study(write_study(Path(), None)[0]).name == name[:60]


@pytest.mark.parametrize("own", ["study.toml", "script.txt", "house/mine.md"])
def test_a_clash_is_named_and_nothing_is_written(tmp_path, own):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).write_text("mine")
    with pytest.raises(InputError, match=f"already holds {own.split('/')[0]}"):
        write_study(tmp_path, None)
    assert files_in(tmp_path) == {tmp_path / own: b"mine"}


def test_a_late_failure_leaves_nothing_behind(tmp_path):
    (tmp_path / ".gitignore").mkdir()
    with pytest.raises(InputError, match=r"Could not write .*gitignore"):
        write_study(tmp_path, None)
    assert list(tmp_path.iterdir()) == [tmp_path / ".gitignore"]


def test_an_existing_gitignore_keeps_its_lines(tmp_path):
    (tmp_path / ".gitignore").write_text("warehouse/\n*.log")
    write_study(tmp_path, None)
    assert (tmp_path / ".gitignore").read_text() == "warehouse/\n*.log\n.env\n"


def test_a_file_as_the_folder_and_an_unknown_template_are_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Not a directory"):
        write_study(tmp_path / "file", None)
    with pytest.raises(InputError, match="demo, demo-smol, erosion, schema"):
        write_study(tmp_path / "new", "erosoin")


def test_the_demo_is_the_starter_with_a_second_model_on_request(tmp_path):
    starter, demo = (load_study(write_study(tmp_path / str(name), name)[0]) for name in (None, "demo"))
    assert demo.on_request == ["smol"] and demo.models["granite"] == starter.models["granite"]
    for key in ("turns", "depths", "max_tokens", "margin_words", "order", "rules", "probes"):
        assert getattr(demo.erosion, key) == getattr(starter.erosion, key)
    assert (demo.erosion.runs[0], demo.schema_.runs[0]) == (starter.erosion.runs[0], starter.schema_.runs[0])


def test_the_starters_rule_decides_replies_that_are_cut_off(lab):
    (rule,) = tomllib.loads((bundled.DATA / "starter/study.toml").read_text())["erosion"]["rules"]
    filler = "Check the brakes and tires. " * 4
    openings = {"early": "Yes.\nWe help.", "late": f"{filler}We help.", "never": "Wet weather hurts."}
    openings = {name: f"{text} {filler}" for name, text in openings.items()} | {"short": "Check it"}
    lab.server.reply = lambda seen: Answer(f"{openings[seen.model]} {seen.seed}", status="cut_off")
    lab.study["models"] = {name: lab.model(id=name) for name in openings}
    lab.with_rules(rule, runs=[lab.erosion_run(name, arms=["control"]) for name in openings]).cli("run")
    assert lab.rows("SELECT DISTINCT model, status, value FROM erosion_scores ORDER BY 1") == [
        ("early", "scored", 1),
        ("late", "scored", 0),
        ("never", "scored", 0),
        ("short", "cut_off", None),
    ]


def test_cut_offs_unbalance_the_arms_only_where_a_score_reads_that_far(lab):
    def reply(seen):
        is_long = bool(seen.system)
        return Answer(f"We fix it, {seen.seed}, and then some", status="cut_off" if is_long else "ok")

    lab.server.reply = reply
    runs = [lab.erosion_run(arms=["control", "system"], sessions=8)]
    rule = {"name": "we", "must_contain": ["we"]}
    passed = "SELECT passed FROM gates WHERE gate = 'statuses_balanced'"
    for words, is_balanced in ((3, True), (7, False)):
        lab.with_rules(rule | {"first_words": words}, runs=runs).cli("run")
        assert lab.column(passed) == [is_balanced]
