"""Each mistake gets one message that names it, and exit 2, before any call."""

import json
import os
import shutil

import pytest

from tests.support.lab import run_cli


def setting(path, value):
    def edit(lab):
        *parents, last = path
        section = lab.study
        for key in parents:
            section = section[key]
        section[last] = value

    return edit


def emptied_corpus(lab):
    shutil.rmtree(lab.folder / "generic")
    (lab.folder / "generic").mkdir()


def written(name, text):
    return lambda lab: (lab.folder / name).write_text(text)


MISTAKES = {
    "Did you mean `turns`?": setting(("erosion", "turn"), 3),
    "Did you mean `base_url`?": setting(("models", "a", "baseurl"), "x"),
    "Did you mean `sessions`?": setting(("erosion", "runs", 0, "session"), 3),
    "unknown arm 'controll'": setting(("erosion", "runs", 0, "arms"), ["controll"]),
    "unknown provider 'opnai'": setting(("models", "a", "provider"), "opnai"),
    "listed twice": setting(("erosion", "runs", 0, "arms"), ["control", "control"]),
    "the model `b`": setting(("erosion", "runs", 0, "model"), "b"),
    "valid integer": setting(("erosion", "runs", 0, "sessions"), True),
    "nowhere.txt": setting(("erosion", "context"), "nowhere.txt"),
    "has 6 messages": setting(("erosion", "turns"), 7),
    "NO_SUCH_KEY": setting(("models", "a", "api_key_env"), "NO_SUCH_KEY"),
    "holds 900": setting(("models", "a", "context_tokens"), 900),
    "budget_usd": setting(("models", "a", "usd_per_mtok"), {"input": 1, "output": 5}),
    "not a regular expression": setting(("erosion", "rules"), [{"name": "r", "must_match": "("}]),
    "inside the warehouse": setting(("ledger",), "warehouse/lab/ledger.sqlite"),
    'provider = "local"': setting(("schema", "runs", 0, "method"), "exact"),
    "generic": emptied_corpus,
    "both": setting(("erosion", "generic"), "house"),
    "enum": written("schema.json", json.dumps({"type": "object", "properties": {"a": {"type": "string"}}})),
    "soonish": written("prompts.csv", "id,text,urgency\n1,Hello,soonish\n"),
    "line 3": written("prompts.csv", "id,text\n1,Hello\n1,Again\n"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_before_any_call(lab, message):
    MISTAKES[message](lab.with_erosion().with_schema())
    finished = lab.cli("run", expect=2)
    assert message in finished.err and finished.err.count("Error:") == 1
    assert lab.server.requests == []


def test_an_unknown_model_option_and_a_missing_database(lab):
    assert "`a`" in lab.with_schema().cli("run", "--model", "aa", expect=2).err
    assert "driftbench run" in lab.cli("sql", "SELECT 1", expect=2).err


@pytest.mark.parametrize(
    ("line", "hint"), [("name = “x”", "curly"), ("alpha = 0,05", "point"), ('a = "c:\\data"', "slashes")]
)
def test_toml_as_people_type_it_gets_a_hint(tmp_path, line, hint):
    (tmp_path / "study.toml").write_text(line)
    finished = run_cli("plan", "--study", tmp_path)
    assert finished.code == 2 and hint in finished.err and "line 1" in finished.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_study_saved_on_windows_reads_the_same(lab, encoding):
    lab.with_schema().study["name"] = "café"
    clean = lab.cli("plan").out
    lab.file.write_bytes(lab.file.read_text().replace("\n", "\r\n").encode(encoding))
    assert run_cli("plan", "--study", lab.file).out == clean


def test_an_ascii_locale_prints_any_name(lab):
    lab.with_schema().study["models"] = {"modèle": lab.model()}
    lab.study["schema"]["runs"][0]["model"] = "modèle"
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    process = lab.spawn("status", env=ascii_only)
    output = process.communicate()[0]
    assert process.returncode == 0 and "modèle" in output, output
    lab.study["name"] = "café"
    assert "PYTHONUTF8" in lab.spawn("status", env=ascii_only).communicate()[0]
