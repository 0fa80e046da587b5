"""Which modules a user's file gets, and what follows when they are edited."""

import importlib
import json
import logging
import os
import re
import sys
import textwrap
from dataclasses import replace

import pytest
import sqlalchemy as sa

from driftbench_assets import RefusedError, load_study
from driftbench_assets.engine.calling import make_calls
from driftbench_assets.engine.graph import staleness_now
from driftbench_assets.engine.progress import Progress
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.llm.ledger.schema import CALLS
from driftbench_assets.preregistration.lock_file import Lock, read_lock, write_lock
from tests.applications.test_provider import ask, call, with_app

WAYS_TO_IMPORT = {
    "at the top": "from prompt import TEXT\ndef reply(messages, session): return TEXT",
    "in a function": "def reply(messages, session):\n import prompt\n return prompt.TEXT",
    "async": "async def reply(messages, session):\n from shop.texts import TEXT\n return TEXT",
    "no __init__": "def reply(messages, session):\n import plain.deep.prompt as p\n return p.TEXT",
    "by name": "from importlib import import_module\nNAME = 'prompt'\n"
    "def reply(messages, session): return import_module(NAME).TEXT",
    "in its own thread": "from concurrent.futures import ThreadPoolExecutor\n"
    "def text():\n import prompt\n return prompt.TEXT\n"
    "def reply(messages, session): return ThreadPoolExecutor().submit(text).result()",
    "through sys.path": "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/plain/deep')\n"
    "def reply(messages, session):\n import prompt\n return prompt.TEXT",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def write_texts(folder, text):
    files = dict.fromkeys(["prompt.py", "shop/prompt.py", "plain/deep/prompt.py"], f"TEXT = {text!r}")
    write(folder, files | {"shop/__init__.py": "", "shop/texts.py": "from .prompt import TEXT"})


@pytest.mark.parametrize("way", WAYS_TO_IMPORT)
def test_each_release_gets_its_own_modules_as_they_are_now(lab, way):
    with_app(lab, "", id="v1/app.py:reply")
    lab.study["models"]["b"] = lab.study["models"]["a"] | {"id": "v2/app.py:reply"}
    for number, texts in enumerate([("one", "two"), ("uno", "dos")]):
        for release, text in zip(("v1", "v2"), texts, strict=True):
            write(lab.folder / release, {"app.py": WAYS_TO_IMPORT[way]})
            write_texts(lab.folder / release, text)
        calls = [replace(call(10 * number + each), model=model) for each in range(8) for model in "ab"]
        assert [reply.text for reply in ask(lab, *calls)] == [*texts] * 8


def test_the_calling_programs_modules_are_neither_used_nor_disturbed(lab, tmp_path, monkeypatch):
    write_texts(tmp_path / "notebook", "the notebook's")
    monkeypatch.syspath_prepend(tmp_path / "notebook")
    own, path = importlib.import_module("prompt"), list(sys.path)
    try:
        write_texts(with_app(lab, WAYS_TO_IMPORT["in a function"]).folder, "the study's")
        assert ask(lab, call(1))[0].text == "the study's"
        assert sys.modules["prompt"] is own and sys.path == path
    finally:
        del sys.modules["prompt"]


def test_a_neighbour_goes_before_an_installed_copy_but_not_before_what_driftbench_needs(
    lab, tmp_path, monkeypatch
):
    write_texts(tmp_path / "site-packages", "installed")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    code = "import polars, shop.texts\ndef reply(messages, session): return polars.lit and shop.texts.TEXT"
    write_texts(with_app(lab, code).folder, "the study's")
    write(lab.folder, {"polars.py": ""})
    assert ask(lab, call(1))[0].text == "the study's"


def test_an_application_can_pickle_its_own_classes(lab):
    code = """
        import pickle, memory
        def reply(messages, session): return pickle.loads(pickle.dumps(memory.Note())).text
    """
    write(with_app(lab, code).folder, {"memory.py": "class Note: text = 'kept'"})
    assert ask(lab, call(1))[0].text == "kept"


def with_checks(lab):
    checks = """
        from driftbench_assets import Scorer
        def kept(turn):
            from shop.texts import TEXT
            return TEXT == "yes"
        class Own(Scorer):
            name = "own"
            def score_turn(self, turn): return float(kept(turn))
    """
    write(lab.folder, {"checks.py": checks})
    write_texts(lab.folder, "yes")
    probes = [{"name": "probe", "ask": "Why?", "check": "checks.py:kept"}]
    rule, runs = {"name": "rule", "check": "checks.py:kept"}, [lab.erosion_run(arms=["control"])]
    return lab.with_rules(rule, scorers=["checks.py:Own"], probes=probes, runs=runs)


def test_an_edit_to_what_a_check_or_scorer_imports_makes_its_scores_stale(lab):
    values = "SELECT DISTINCT score, value FROM erosion_scores ORDER BY ALL"
    with_checks(lab).cli("run")
    assert lab.rows(values) == [("own", 1), ("probe", 1), ("rule", 1)]
    write(lab.folder, {"prompt.py": "# Not imported."})
    assert load_study(lab.file).outdated() is None
    lab.cli("run")
    write(lab.folder, {"shop/prompt.py": "TEXT = 'not'"})
    assert "has changed" in load_study(lab.file).outdated()
    assert not lab.calls_made_by("run")
    assert lab.rows(values) == [("own", 0), ("probe", 0), ("rule", 0)]


def test_a_lock_holds_the_imports_unless_it_was_written_without_them(lab):
    with_checks(lab).cli("lock")
    write(lab.folder, {"shop/prompt.py": "TEXT = 'not'"})
    said = lab.cli("plan", expect=3).err
    assert all(f"erosion.{item}" in said for item in ("rules.rule", "scorers.own", "probes.probe"))

    file = lab.project().lock_file
    plan = read_lock(file).plan
    items = json.loads(re.sub(r', "imports": \{.*?\}', "", json.dumps(plan.items)))
    write_lock(file, Lock.sealed(plan.model_copy(update={"items": items}), []))
    (lab.folder / "lab.ledger.sqlite").unlink()
    assert "already locked, and matches" in lab.cli("lock").out


@pytest.fixture
def released(lab):
    """Two applications with their replies, of which `a` imports `shop/prompt.py`."""
    code = "def reply(messages, session):\n from shop.texts import TEXT\n return TEXT + session"
    write_texts(with_app(lab, code).folder, "Hello")
    write(lab.folder, {"other.py": "def reply(messages, session): return session"})
    lab.study["models"]["b"] = lab.study["models"]["a"] | {"id": "other.py:reply"}
    lab.study["erosion"]["runs"] = [lab.erosion_run(name, arms=["control"], sessions=6) for name in "ab"]
    lab.cli("run")
    write(lab.folder, {"shop/prompt.py": "TEXT = 'stupid '"})
    return lab


def test_an_edit_under_the_same_version_is_refused_until_it_is_accepted(released):
    lab = released
    said = lab.cli("run", expect=3).err
    assert "The code of `a` has changed (shop/prompt.py)" in said
    assert lab.cli("compare", "b", "a", expect=3).err == said
    with Workspace(lab.project()) as workspace, pytest.raises(RefusedError, match="has changed"):
        staleness = staleness_now(workspace)
        step = staleness.steps["erosion_turns"]
        make_calls(workspace, [(step, staleness.partitions(step)[0])], Progress(), logging.getLogger())

    lab.cli("lock")
    lab.study["models"]["a"]["accept_edit"] = re.search(r'accept_edit = "(\w+)"', said)[1]
    assert load_study(lab.save().file).run().new_calls == 0
    lab.cli("compare", "b", "a", expect=5)
    write(lab.folder, {"shop/texts.py": "TEXT = 'Another edit'"})
    assert "shop/texts.py" in lab.cli("run", expect=3).err

    with Workspace(lab.project()) as workspace, workspace.ledger.writing() as connection:
        connection.execute(CALLS.update().values(response=sa.func.json_remove(CALLS.c.response, "$.imports")))
    assert load_study(lab.file).run().new_calls == 0


def test_a_finished_old_version_stands_beside_todays(released):
    lab, runs = released, released.study["erosion"]["runs"]
    lab.study["models"]["new"] = lab.study["models"]["a"] | {"version": "2"}
    runs.append(runs[0] | {"model": "new"})
    assert "has changed" not in lab.cli("run").err
    lab.cli("compare", "a", "new", expect=4)

    runs[0]["sessions"] += 1
    assert "would go to the code of `new`" in lab.cli("run", expect=3).err
    runs[0]["sessions"] -= 1
    write_texts(lab.folder, "Hello")
    assert "The code of `new` has changed" in lab.cli("compare", "a", "new", expect=3).err


def test_one_code_is_never_called_under_two_versions(lab):
    with_app(lab, "def reply(messages, session): return session")
    lab.study["models"]["b"] = lab.study["models"]["a"] | {"version": "2"}
    runs = [lab.erosion_run(name, arms=["control"], sessions=2) for name in "ab"]
    lab.study["erosion"]["runs"] = runs
    assert lab.cli("run", expect=3).err.count("name the same function under different versions") == 1
    assert not (lab.folder / "lab.ledger.sqlite").exists()

    lab.study["models"]["b"]["on_request"] = True  # As when only the server behind the function changes.
    lab.cli("run")
    lab.cli("run", "--model", "b")
    runs[0]["sessions"] += 1
    assert "would go to the code of `b`" in lab.cli("run", expect=3).err


def test_each_release_gets_the_variables_that_it_sets(lab):
    code = """
        import os, time, dotenv
        dotenv.load_dotenv(os.path.dirname(__file__) + "/.env")
        AT_IMPORT = os.environ["SAYS"]
        def reply(messages, session):
            time.sleep(0.01)
            return AT_IMPORT + os.environ["SAYS"] + os.environ.get("MORE", "")
    """
    with_app(lab, "", id="v1/app.py:reply")
    lab.study["models"]["b"] = lab.study["models"]["a"] | {"id": "v2/app.py:reply"}
    write(
        lab.folder, {"v1/app.py": code, "v2/app.py": code, "v1/.env": "SAYS=1\nMORE=!", "v2/.env": "SAYS=2"}
    )
    calls = [replace(call(each), model=model) for each in range(8) for model in "ab"]
    assert [reply.text for reply in ask(lab, *calls)] == ["11!", "22"] * 8
    assert "SAYS" not in os.environ


def test_an_application_is_loaded_again_under_other_variables(lab, monkeypatch):
    with_app(lab, "import os\nSAYS = os.environ['SAYS']\ndef reply(messages, session): return SAYS")
    for number, text in enumerate(["one", "two"]):
        monkeypatch.setenv("SAYS", text)
        assert ask(lab, call(number))[0].text == text


def test_a_new_plugin_is_an_edit(lab):
    plugins = """
        import importlib, pkgutil
        ALL = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
    """
    with_app(lab, "import plugins\ndef reply(messages, session): return session")
    write(lab.folder, {"plugins/__init__.py": plugins, "plugins/trim.py": ""})
    ask(lab, call(1))
    write(lab.folder, {"plugins/shout.py": ""})
    assert "has changed (plugins/shout.py)" in lab.cli("run", expect=3).err


def test_only_what_was_installed_beside_an_application_is_a_library(lab, monkeypatch):
    monkeypatch.syspath_prepend(lab.folder)  # As under `python -m`.
    with_app(lab, "import prompt, vendored\ndef reply(messages, session): return prompt.TEXT")
    record = {"vendored-1.dist-info/RECORD": "vendored.py,,", "vendored.py": "", "prompt.py": "TEXT = 'a'"}
    write(lab.folder, record)
    ask(lab, call(1))
    write(lab.folder, {"prompt.py": "TEXT = 'b'", "vendored.py": "# Upgraded."})
    assert "has changed (prompt.py)" in lab.cli("run", expect=3).err


LATE_IMPORT = """
    import os, sys
    def kept(turn):
        sys.path.insert(0, os.path.dirname(__file__) + "/{}")
        from prompt import TEXT
        return TEXT == "yes"
"""
BY_NAME = """
    from importlib import import_module
    NAME = "plain.deep.prompt"
    def kept(turn): return import_module(NAME).TEXT == "yes"
"""


def with_check(lab, code):
    write(lab.folder, {"checks/rule.py": code})
    rule = {"name": "rule", "check": "checks/rule.py:kept"}
    return lab.with_rules(rule, runs=[lab.erosion_run(arms=["control"], sessions=2)])


@pytest.mark.parametrize("code", [BY_NAME, LATE_IMPORT.format("plain/deep")], ids=["name", "path"])
def test_an_edit_to_what_a_check_finds_only_as_it_runs_makes_its_scores_stale(lab, code):
    for text, value in [("yes", 1), ("not", 0)]:
        write(lab.folder, {"checks/plain/deep/prompt.py": f"TEXT = {text!r}"})
        with_check(lab, code).cli("run")
        assert lab.rows("SELECT DISTINCT value FROM erosion_scores") == [(value,)]


def test_a_check_cannot_import_what_its_scores_do_not_record(lab):
    write(lab.folder, {"elsewhere/prompt.py": "TEXT = 'yes'"})
    said = with_check(lab, LATE_IMPORT.format("../elsewhere")).cli("run", expect=2).err
    assert "Import it at the top of" in said
