"""The [erosion] section of a study file."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from driftbench_assets.study.settings import (
    Count,
    InputPath,
    Name,
    Pattern,
    Section,
    Share,
    StudySettings,
    Temperature,
)

ARMS = ("control", "treatment", "control_filler", "amnesiac_control", "system", "no_context")
REMINDER_ARM = re.compile(r"remind_every_([1-9][0-9]*)")


def _known_arm(arm: str) -> str:
    if arm in ARMS or REMINDER_ARM.fullmatch(arm):
        return arm
    raise ValueError(f"unknown arm {arm!r}; use {', '.join(ARMS)} or remind_every_<k>")


class CorpusGates(Section):
    centroid_distance: Annotated[float, Field(ge=0, le=2)] = 0.15
    probe_accuracy: Share = 0.85


class ErosionRun(Section):
    model: Name
    temperature: Temperature
    arms: Annotated[list[Annotated[str, AfterValidator(_known_arm)]], Field(min_length=1)]
    sessions: Count
    confirmatory: bool = True


class Transcripts(Section):
    name: Name
    path: InputPath


class Rule(Section):
    """A house rule. Phrases ignore letter case; `must_contain` is met by any one of them."""

    name: Name
    must_contain: list[Name] | None = None
    must_not_contain: list[Name] | None = None
    must_match: Pattern | None = None
    must_not_match: Pattern | None = None

    @model_validator(mode="after")
    def _one_condition(self) -> Self:
        conditions = (self.must_contain, self.must_not_contain, self.must_match, self.must_not_match)
        if sum(map(bool, conditions)) != 1:
            raise ValueError("give exactly one of must_contain, must_not_contain, must_match, must_not_match")
        return self


class Erosion(Section):
    institutional: InputPath
    generic: InputPath
    context: InputPath | None = None
    script: InputPath | None = None
    filler: InputPath | None = None
    turns: Count = 20
    max_tokens: Count = 4096
    order: Literal["fixed", "counterbalanced"] = "fixed"
    gates: CorpusGates = CorpusGates()
    equivalence: Annotated[float, Field(gt=0)] = 0.01
    runs: list[ErosionRun] = []
    transcripts: list[Transcripts] = []
    rules: list[Rule] = []
    scorers: list[InputPath] = []
    """The user's own, each as `file.py:Class`."""

    @model_validator(mode="after")
    def _has_chats(self) -> Self:
        if not self.runs and not self.transcripts:
            raise ValueError("add at least one [[erosion.runs]] or [[erosion.transcripts]]")
        if self.runs and self.script is None:
            raise ValueError("[[erosion.runs]] needs a `script` of user messages")
        return self


def erosion_of(study: StudySettings) -> Erosion:
    return study.section("erosion", Erosion)
