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
_TAKEN_ARM = re.compile("|".join([*ARMS, "floor", "observed", "replayed", r"remind_every_\d+"]), re.I)
# A name stands as it is in partition keys, in locked items and, between colons, in questions.
_ARM_NAME = re.compile(r"[^\W_]\w*(?:[-. ]\w+)*")


def _free_arm_names(arms: dict[str, "OwnArm"]) -> dict[str, "OwnArm"]:
    for name in arms:
        if _TAKEN_ARM.fullmatch(name):
            raise ValueError(f"`{name}` is the name of a built-in arm. Give yours another")
        if not _ARM_NAME.fullmatch(name):
            raise ValueError(
                f"{name!r} cannot name an arm. Use letters and digits, joined by `_`, `-`, `.` or a space"
            )
    return arms


class OwnArm(Section):
    """With no key, it sends the user's words alone."""

    system: InputPath | None = None
    reminder: InputPath | None = None
    """Goes before the user's words, at turn 1 and every `every` turns from there."""
    every: Count = 1

    @model_validator(mode="after")
    def _has_something_to_repeat(self) -> Self:
        if "every" in self.model_fields_set and not self.reminder:
            raise ValueError("`every` says how often the reminder is sent, so it needs `reminder`")
        return self


class CorpusGates(Section):
    centroid_distance: Annotated[float, Field(ge=0, le=2)] = 0.15
    probe_accuracy: Share = 0.85


class ErosionRun(Section):
    model: Name
    temperature: Temperature
    arms: Annotated[list[str], Field(min_length=1)]
    sessions: Count
    confirmatory: bool = True


class UserSettings(Section):
    """A simulated user."""

    model: Name
    goals: InputPath


class LogFields(Section):
    """The user's own key names in a log."""

    messages: Name | None = None
    chat: Name | None = None
    role: Name | None = None
    text: Name | None = None
    time: Name | None = None


class Transcripts(Section):
    name: Name
    path: InputPath
    fields: LogFields = LogFields()


class ErosionReplay(Section):
    """`model` is asked for each assistant message of the recorded `chats`."""

    name: Name
    chats: Name
    model: Name
    temperature: Temperature
    sessions: Count | None = None
    arm: Name | None = None
    tools: InputPath | None = None


class When(Section):
    """A rule applies only where all of these hold."""

    tool: Annotated[list[Name], Field(min_length=1)] | None = None
    """Globs, one of which matches a tool that the turn calls."""
    user: Pattern | None = None
    unless_user: Pattern | None = None

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if not (self.tool or self.user or self.unless_user):
            raise ValueError("give at least one of tool, user, unless_user")
        return self


DEFAULT_WINDOW = 6
CONDITIONS = (
    "must_contain",
    "must_not_contain",
    "must_match",
    "must_not_match",
    "user_must_match",
    "check",
    "judge",
)


class Conditions(Section):
    """What a reply can be held to. Phrases ignore letter case; `must_contain` is met by any one of them."""

    name: Name
    must_contain: list[Name] | None = None
    must_not_contain: list[Name] | None = None
    must_match: Pattern | None = None
    must_not_match: Pattern | None = None
    user_must_match: Pattern | None = None
    check: InputPath | None = None
    """`file.py:function`."""
    judge: Annotated[str, Field(min_length=1)] | None = None
    """The rule in plain language."""
    window: Count | Literal["all"] | None = None
    """How many of the last messages the judge sees."""


class Rule(Conditions):
    when: When | None = None

    @model_validator(mode="after")
    def _one_condition(self) -> Self:
        if sum(bool(getattr(self, condition)) for condition in CONDITIONS) != 1:
            raise ValueError(f"give exactly one of {', '.join(CONDITIONS)}")
        if self.window and not self.judge:
            raise ValueError("`window` is what a judge sees, so it needs `judge`")
        return self

    @property
    def reads_only_the_reply(self) -> bool:
        return not (self.when or self.user_must_match or self.check or self.judge)


class Probe(Conditions):
    """A question that is asked on a branch of each chat, at each of the `depths`."""

    ask: Annotated[str, Field(pattern=r"\S")]

    @property
    def rule(self) -> Rule | None:
        """Its own condition, if it has one."""
        given = {name: value for name, value in self if value is not None and name != "ask"}
        return Rule.model_construct(**given) if len(given) > 1 else None

    @model_validator(mode="after")
    def _at_most_one_condition(self) -> Self:
        given = sum(bool(getattr(self, condition)) for condition in CONDITIONS)
        if self.window:
            raise ValueError("a judge sees only the probe and its reply, so a probe has no `window`")
        if given > 1 or (self.rule and not given):
            raise ValueError(f"give at most one of {', '.join(CONDITIONS)}")
        return self


class Erosion(Section):
    institutional: InputPath | None = None
    generic: InputPath | None = None
    context: InputPath | None = None
    script: InputPath | None = None
    user: UserSettings | None = None
    filler: InputPath | None = None
    turns: Count = 20
    max_tokens: Count = 4096
    order: Literal["fixed", "counterbalanced", "mirrored"] = "fixed"
    gates: CorpusGates = CorpusGates()
    equivalence: Annotated[float, Field(gt=0)] = 0.01
    rule_equivalence: Annotated[float, Field(gt=0, lt=1)] = 0.05
    judge: Name | None = None
    """The model that reads the `judge` rules."""
    labels: InputPath | None = None
    arms: Annotated[dict[Name, OwnArm], AfterValidator(_free_arm_names)] = {}
    runs: list[ErosionRun] = []
    transcripts: list[Transcripts] = []
    replays: list[ErosionReplay] = []
    rules: list[Rule] = []
    probes: list[Probe] = []
    depths: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)] | None = None
    scorers: list[InputPath] = []
    """The user's own, each as `file.py:Class`."""

    @property
    def has_margin(self) -> bool:
        return self.institutional is not None

    @property
    def shares_orders(self) -> bool:
        """Whether sessions with one number have one order of questions or one goal, and so pair."""
        return self.order != "fixed" or self.user is not None

    @property
    def unit_chats(self) -> int:
        """How many chats make one independent unit: a mirrored pair counts once."""
        return 2 if self.order == "mirrored" else 1

    @property
    def probe_depths(self) -> list[int]:
        """After how many turns the probes are asked. Always from 0, which the others are compared with."""
        return sorted({0, *(self.depths or (self.turns // 2, self.turns))})

    @property
    def probe_rules(self) -> list[Rule]:
        return [probe.rule for probe in self.probes if probe.rule]

    @property
    def judged_rules(self) -> list[Rule]:
        return [rule for rule in self.rules if rule.judge]

    @property
    def uses_judge(self) -> bool:
        return any(each.judge for each in (*self.rules, *self.probes))

    @property
    def arms_in_use(self) -> list[str]:
        return [arm for run in self.runs for arm in run.arms]

    @model_validator(mode="after")
    def _arms_are_defined_and_used(self) -> Self:
        for arm in self.arms_in_use:
            if not (arm in ARMS or arm in self.arms or REMINDER_ARM.fullmatch(arm)):
                raise ValueError(
                    f"unknown arm {arm!r}; use {', '.join([*self.arms, *ARMS])} or remind_every_<k>, "
                    "or define it in an [erosion.arms.NAME] section"
                )
        replayed = [replay.arm for replay in self.replays if replay.arm]
        if unknown := [arm for arm in replayed if arm not in self.arms]:
            raise ValueError(
                f"a replay's `arm` is one of your own, and there is no [erosion.arms.{unknown[0]}]"
            )
        if unused := [arm for arm in self.arms if arm not in (*self.arms_in_use, *replayed)]:
            raise ValueError(f"no run has the arm `{unused[0]}`. Add it to a run's `arms`, or remove it")
        return self

    @model_validator(mode="after")
    def _has_a_score(self) -> Self:
        if (self.institutional is None) != (self.generic is None):
            raise ValueError("the margin needs both `institutional` and `generic`; give both or neither")
        if not (self.has_margin or self.rules or self.scorers or self.probe_rules):
            raise ValueError("nothing is measured. Add [[erosion.rules]], or `institutional` and `generic`")
        if self.judged_rules and not self.judge:
            raise ValueError(
                f'the rule `{self.judged_rules[0].name}` needs a model to read it: add judge = "NAME"'
            )
        if self.labels and not self.judged_rules:
            raise ValueError("`labels` correct a judge, and no rule has `judge`")
        needs_context = [arm for arm in self.arms_in_use if arm not in ("no_context", *self.arms)]
        if needs_context and not (self.context or self.has_margin):
            raise ValueError(f"the arm `{needs_context[0]}` needs a `context` to send, such as your policy")
        return self

    @model_validator(mode="after")
    def _probes_and_order_fit(self) -> Self:
        if self.probes and not self.runs:
            raise ValueError("probes are put to a model, so they need [[erosion.runs]]")
        if self.depths and not self.probes:
            raise ValueError("`depths` say when probes are asked, and there are no [[erosion.probes]]")
        if self.probes and not 0 < self.probe_depths[-1] <= self.turns:
            raise ValueError(f"the last of `depths` must lie between 1 and `turns`, which is {self.turns}")
        if not self.judge and (judged := [probe.name for probe in self.probes if probe.judge]):
            raise ValueError(f'the probe `{judged[0]}` needs a model to read it: add judge = "NAME"')
        if self.order == "mirrored" and (odd := [run.sessions for run in self.runs if run.sessions % 2]):
            raise ValueError(f"mirrored orders come in pairs: set `sessions` to {odd[0] + 1}, not {odd[0]}")
        return self

    @model_validator(mode="after")
    def _has_chats(self) -> Self:
        if not self.runs and not self.transcripts:
            raise ValueError("add at least one [[erosion.runs]] or [[erosion.transcripts]]")
        if self.runs and not (self.script or self.user):
            raise ValueError("[[erosion.runs]] needs a `script` of user messages, or a simulated `user`")
        return self

    @model_validator(mode="after")
    def _user_stands_alone(self) -> Self:
        if self.user and self.script:
            raise ValueError("a simulated `user` takes the place of `script`: remove one of them")
        if self.user and "order" in self.model_fields_set:
            raise ValueError(
                "`order` arranges a script's questions, and a simulated `user` has none: remove it"
            )
        if self.user and not self.runs:
            raise ValueError("a simulated `user` chats with a model, so it needs [[erosion.runs]]")
        return self


def erosion_of(study: StudySettings) -> Erosion:
    return study.section("erosion", Erosion)
