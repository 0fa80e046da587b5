from typing import get_args

import pytest
from pydantic import BaseModel, create_model

from driftbench_assets.engine.shaping import STUDY_WIDE, is_declared
from driftbench_assets.experiments import BUILT_IN
from driftbench_assets.experiments.erosion.experiment import ErosionExperiment
from driftbench_assets.experiments.erosion.settings import Erosion, ErosionRun
from driftbench_assets.experiments.schema.experiment import SchemaExperiment
from driftbench_assets.experiments.schema.settings import Schema
from driftbench_assets.study import settings

RULE = {"name": "no-sorry", "must_not_contain": ["sorry"]}
ROLES = {
    "erosion": "SELECT DISTINCT role FROM erosion_score_verdicts",
    "schema": "SELECT DISTINCT role FROM schema_verdicts",
}


def with_keys(base, **keys):
    return create_model(base.__name__, __base__=base, **keys)


@pytest.fixture
def new_keys(monkeypatch):
    """As if `tone` had been added to four classes of settings, and nothing else had been done."""
    tone = {"tone": (str, "plain")}
    runs = (list[with_keys(ErosionRun, **tone)], [])
    monkeypatch.setattr(ErosionExperiment, "settings", with_keys(Erosion, runs=runs, **tone))
    monkeypatch.setattr(SchemaExperiment, "settings", with_keys(Schema, **tone))
    monkeypatch.setattr(settings, "StudySettings", with_keys(settings.StudySettings, **tone))


def test_a_key_that_nobody_declared_affects_everything_once_it_is_set(lab, new_keys):
    lab.with_rules(RULE).with_schema().cli("lock")
    lab.cli("run")
    assert '.tone"' not in (lab.folder / "lab.lock.json").read_text()
    assert all("confirmatory" in lab.column(query) for query in ROLES.values())

    places = {
        "erosion.tone": (lab.study["erosion"], {"erosion"}),
        "erosion.runs[1].tone": (lab.study["erosion"]["runs"][0], {"erosion"}),
        "schema.tone": (lab.study["schema"], {"schema"}),
        "study.tone": (lab.study, {"erosion", "schema"}),
    }
    for item, (section, experiments) in places.items():
        section["tone"] = "warm"
        assert item in lab.cli("plan", expect=3).err
        for node, state in lab.states().items():
            if (experiment := node.asset.partition("_")[0]) in ROLES:
                assert state.fresh != (experiment in experiments), (item, node)
        del section["tone"]

    lab.study["erosion"]["tone"] = "warm"
    lab.cli("lock", "--amend", "A warmer chat.")
    assert lab.calls_made_by("run") == []
    assert lab.column(ROLES["erosion"]) == ["amended"] and "amended" not in lab.column(ROLES["schema"])
    lab.study["tone"] = "warm"
    lab.cli("lock", "--amend", "A warmer study.")
    lab.cli("run")
    assert lab.column(ROLES["schema"]) == ["amended"]


def sections_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [section for each in get_args(annotation) for section in sections_in(each)]


def keys_of(section):
    for name, field in section.model_fields.items():
        inner = [f"{name}.{key}" for each in sections_in(field.annotation) for key in keys_of(each)]
        yield from inner or [f"{name}." if sections_in(field.annotation) else name]


def test_every_built_in_key_is_declared():
    """Otherwise declaring it later would rename its item in users' locks."""
    for section, known in [
        (settings.StudySettings, STUDY_WIDE),
        *((e.settings, e.shaping()) for e in BUILT_IN),
    ]:
        assert [key for key in keys_of(section) if not is_declared(key, known)] == []
