import json
import re
import tomllib

import pytest
from jsonschema import Draft7Validator

from driftbench_assets import bundled
from driftbench_assets.cli.manual import generated_files
from driftbench_assets.engine.graph import build_graph
from driftbench_assets.experiments import open_project

DOCS = bundled.ROOT / "docs"
PAGES = [bundled.ROOT / "README.md", bundled.ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
SCHEMA = json.loads((bundled.DATA / "study.schema.json").read_text())
STUDIES = sorted([*bundled.DATA.rglob("*.toml"), *DOCS.rglob("*.toml")])
STUDY_WITH_EVERY_CHECK = """
name = "all"
models.m = { provider = "ollama", id = "m" }
embedders = { first = { id = "first" }, second = { id = "second" } }

[erosion]
institutional = "house"
generic = "generic"
user = { model = "m", goals = "goals.txt" }
judge = "m"
labels = "labels.csv"
runs = [{ model = "m", temperature = 1.0, arms = ["control", "treatment"], sessions = 2 }]
transcripts = [{ name = "log", path = "chats.jsonl" }]
replays = [{ name = "again", chats = "log", model = "m", temperature = 1.0 }]
rules = [{ name = "polite", judge = "Is polite." }]
probes = [{ name = "who", ask = "Who are you?" }]

[schema]
baseline = "schema.json"
prompts = "prompts.csv"
runs = [{ model = "m", temperature = 1.0 }]
"""


def relative(path):
    return str(path.relative_to(bundled.ROOT))


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def errors(text):
    return list(Draft7Validator(SCHEMA).iter_errors(tomllib.loads(text)))


def test_the_generated_files_are_current():
    stale = [path.name for path, text in generated_files().items() if path.read_text() != text]
    assert stale == [], "run `make docs`"


def test_every_study_key_has_a_description():
    def undescribed(node):
        for name, key in node.get("properties", {}).items():
            yield from undescribed(key) if key.get("description") else [name]
        for inner in (node.get("items"), node.get("additionalProperties")):
            yield from undescribed(inner) if isinstance(inner, dict) else []

    Draft7Validator.check_schema(SCHEMA)
    assert list(undescribed(SCHEMA)) == []


@pytest.mark.parametrize("study", STUDIES, ids=relative)
def test_the_bundled_studies_fit_the_schema(study):
    assert errors(study.read_text()) == []


@pytest.mark.parametrize("page", PAGES, ids=relative)
def test_the_studies_in_the_manual_fit_the_schema(page):
    for block in re.findall(r"(?s)```toml.*?\n(.*?)```", page.read_text()):
        # An excerpt may lack required keys.
        assert [error.message for error in errors(block) if error.validator != "required"] == []


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("seed = 1", "sead = 1"),
        ("turns = 4", "turn = 4"),
        ("turns = 4", 'turns = "4"'),
        ("must_match =", "must_mach ="),
        ('provider = "local"', 'provider = "lokal"'),
        ('provider = "local"', 'provider = "local"\nconcurency = 2'),
        ("# [compare]", "[compare]\naccurracy = 0.1"),
    ],
)
def test_the_schema_refuses_a_mistake(right, wrong):
    assert len(errors((bundled.DATA / "starter/study.toml").read_text().replace(right, wrong, 1))) == 1


def test_the_schema_allows_an_experiment_of_your_own():
    assert (
        errors('name = "a"\nexperiments = ["echo.py:Echo"]\n[echo]\nx = 1\n[compare]\nrepeated = 0.2') == []
    )


@pytest.mark.parametrize("page", PAGES, ids=relative)
def test_links_lead_somewhere(page):
    assert [relative(path) for path, _ in links(page) if not path.exists()] == []
    assert [anchor for path, anchor in links(page) if anchor and anchor not in anchors(path)] == []


def test_the_index_lists_every_page():
    listed = {path for path, _ in links(DOCS / "README.md")}
    assert [relative(page) for page in DOCS.glob("*/*.md") if page not in listed] == []


def test_troubleshooting_explains_every_check(tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(STUDY_WITH_EVERY_CHECK)
    checks = {check.name for step in build_graph(open_project(str(study))).values() for check in step.checks}
    explained = set(re.findall(r"`(\w+)`", (DOCS / "how-to/troubleshooting.md").read_text()))
    assert {"lock_holds", "user_keeps_role", "labels_correct_verdicts", "schema_delivered"} <= checks
    assert checks - explained == set()
