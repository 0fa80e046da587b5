import re
import sys

import pytest

from driftbench_assets import bundled
from driftbench_assets.cli.dictionary import data_dictionary
from driftbench_assets.experiments import BUILT_IN
from driftbench_assets.study import settings

DOCS = bundled.ROOT / "docs"


def test_the_data_dictionary_is_current():
    assert (DOCS / "reference/tables.md").read_text() == data_dictionary() + "\n", "run `make docs`"


def test_every_study_key_is_documented():
    words = set(re.findall(r"\w+", (DOCS / "reference/study-file.md").read_text()))
    modules = (settings, *(sys.modules[experiment.settings.__module__] for experiment in BUILT_IN))
    classes = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
    sections = [each for each in classes if issubclass(each, settings.Section)]
    keys = {field.alias or name for section in sections for name, field in section.model_fields.items()}
    measures = {name for experiment in BUILT_IN for name in experiment.measures}
    assert "rule_equivalence" in keys and (keys | measures) - words == set()


@pytest.mark.parametrize(
    "page", [bundled.ROOT / "README.md", *sorted(DOCS.rglob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
