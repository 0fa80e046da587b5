"""What the user's own code raises and prints."""

import json
import subprocess

import pytest

from tests.support.stand_in import Answer

# None looks like a key, and the error quotes each with nothing around it.
IN_FILE, IN_SHELL = "quince\\van plum", "drizzlepass"
QUOTED = "[os.environ['SHOP_DATABASE'], os.environ['SHOP_API_KEY'], 'sk-' + 'Unknown1' * 3]"
RAISES = f"raise RuntimeError('cannot reach', {QUOTED})"
RULE = {"name": "polite", "must_not_contain": ["stupid"]}


def with_code(lab, place, body):
    """`body` runs in the application, the check or the scorer, or as the file is imported."""
    code = {
        "application": f"def own(messages, session):\n    {body}\n    return session",
        "check": f"def own(turn):\n    {body}\n    return True",
        "scorer": "from driftbench_assets import Scorer\nclass own(Scorer):\n    name, bound = 'own', 1\n"
        f"    def score_turn(self, turn):\n        {body}\n        return 1",
        "identity": "from driftbench_assets import Scorer\nclass own(Scorer):\n    name, bound = 'own', 1\n"
        f"    def score_turn(self, turn):\n        return 1\n    def identity(self):\n        {body}",
        "import": f"{body}\ndef own(turn):\n    return True",
    }
    (lab.folder / "own.py").write_text(f"import os\n{code[place]}\n")
    lab.with_rules(RULE)
    if place == "application":
        lab.study["models"]["a"] = {"provider": "python", "id": "own.py:own", "version": "1"}
    elif place in ("scorer", "identity"):
        lab.study["erosion"]["scorers"] = ["own.py:own"]
    else:
        lab.study["erosion"]["rules"].append({"name": "own", "check": "own.py:own"})


@pytest.mark.parametrize(
    ("place", "body"),
    [
        *((place, RAISES) for place in ("application", "check", "scorer", "identity", "import")),
        ("application", f"return {{'cannot reach': {QUOTED}}}"),
        ("server", "pass"),
    ],
)
def test_no_secret_that_an_error_quotes_is_shown_or_stored(lab, monkeypatch, place, body):
    (lab.folder / ".env").write_text(f"SHOP_DATABASE='{IN_FILE}'\n")
    monkeypatch.setenv("SHOP_API_KEY", IN_SHELL)
    if place == "server":
        said = f"cannot reach {IN_FILE}, {IN_SHELL}, sk-{'Unknown1' * 3}"
        lab.with_rules(RULE).server.reply = lambda seen: Answer(said, http_status=400)
    else:
        with_code(lab, place, body)
    finished = lab.cli("run", expect=None)
    assert finished.code and "cannot reach" in finished.err
    files = [path for path in lab.folder.rglob("*") if path.is_file() and path.name != ".env"]
    everything = (finished.out + finished.err).encode() + b"".join(path.read_bytes() for path in files)
    assert [each for each in (b"van plum", b"drizzlepass", b"Unknown1Unknown1") if each in everything] == []


def test_what_the_users_file_prints_goes_to_standard_error_and_not_into_json(lab):
    prints = """import atexit, sys, threading
if "json" in sys.argv:
    print("NOISE")
    os.write(1, b"NOISE")
    threading.Thread(target=print, args=["NOISE"]).start()
    atexit.register(print, "NOISE")"""
    with_code(lab, "import", prints)
    lab.cli("run")
    for command in (["compare", "--arms", "control", "treatment"], ["sql", "SELECT 1 AS one"]):
        out, err = lab.spawn(*command, "--format", "json", stderr=subprocess.PIPE).communicate()
        assert json.loads(out) and (command[0] == "sql" or "NOISE" in err)


def test_a_broken_byte_in_the_env_file_is_named_without_the_files_values(lab):
    (lab.folder / ".env").write_bytes(b"A=1\nSHOP_API_KEY=drizzle\xe9\n")
    finished = lab.with_rules(RULE).cli("plan", expect=2)
    assert ".env is not UTF-8" in finished.err and "drizzle" not in finished.err
