"""The judge, and a rule in plain language as a scorer that needs it."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from pydantic import JsonValue

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.event_loop import run_coroutine
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.judging import prompt
from driftbench_assets.experiments.erosion.judging.answers import Judgment, answer_schema, read_judgment
from driftbench_assets.experiments.erosion.scores.conditions import applicable
from driftbench_assets.experiments.erosion.scores.rules import rule_identity
from driftbench_assets.experiments.erosion.scores.scorer import Score, Scorer, Turn
from driftbench_assets.experiments.erosion.settings import DEFAULT_WINDOW, Rule, erosion_of
from driftbench_assets.hashing import text_digest
from driftbench_assets.llm import short_answers
from driftbench_assets.llm.replay import Asker
from driftbench_assets.llm.types import Call, Message, Reply, Request


def study_context(workspace: Workspace) -> str | None:
    """The study's own `context`. One that was drawn from a corpus is no policy."""
    inputs = inputs_of(workspace)
    return inputs.materials.context if inputs.erosion.context else None


class Judge:
    def __init__(self, workspace: Workspace) -> None:
        name = erosion_of(workspace.study).judge
        assert name
        self.name, self.model, self.context = name, workspace.study.models[name], study_context(workspace)
        self.replay, self._schema = workspace.replay, answer_schema(self.model)

    def identity(self) -> JsonValue:
        texts: list[JsonValue] = [prompt.INSTRUCTIONS, prompt.POLICY_LAYOUT, prompt.LAYOUT]
        return {"model": self.name, "window": DEFAULT_WINDOW, "prompt": texts}

    @cached_property
    def max_tokens(self) -> int:
        return short_answers.max_tokens(self.model)

    @cached_property
    def temperature(self) -> float:
        return short_answers.temperature(self.model, 0.0)

    def call(self, seen: prompt.Prompt, cell: str) -> Call:
        """Its key and its seed depend on the text, and not on the chat's arm or place."""
        messages = (Message("user", seen.user),)
        request = Request(messages, self.temperature, self.max_tokens, seen.system, self._schema)
        return Call(self.name, cell, "judge", text_digest(seen.user)[:16], request)


class JudgedRule(Scorer):
    """`ask` has the judge read the turns, and `score` finds its answers in the ledger."""

    is_share = True

    def __init__(self, rule: Rule, judge: Judge, bound: float) -> None:
        self.rule, self.judge, self.name, self.bound = rule, judge, rule.name, bound

    def identity(self) -> JsonValue:
        return rule_identity(self.rule)

    def prompts(self, turns: Sequence[Turn]) -> dict[int, prompt.Prompt]:
        """By the place in `turns`, for those where the rule's `when` holds."""
        places = applicable(self.rule, turns)
        return {place: prompt.prompt_of(self.rule, turns[place], self.judge.context) for place in places}

    async def ask(self, turns: Sequence[Turn], asker: Asker, cell: str = "") -> dict[int, Reply]:
        prompts = self.prompts(turns)
        distinct = list(dict.fromkeys(prompts.values()))
        replies = await asker.ask_many(self.judge.call(each, cell) for each in distinct)
        by_prompt = dict(zip(distinct, replies, strict=True))
        return {place: by_prompt[each] for place, each in prompts.items()}

    def judgments(self, turns: Sequence[Turn], replies: Mapping[int, Reply]) -> dict[int, Judgment]:
        return {
            place: read_judgment(reply, prompt.window_of(self.rule, turns[place]))
            for place, reply in replies.items()
        }

    def score(self, turns: Sequence[Turn]) -> list[Score]:
        replies = run_coroutine(self.ask(turns, self.judge.replay()))
        return scores_of(self.judgments(turns, replies), len(turns))


def scores_of(judgments: Mapping[int, Judgment], turns: int) -> list[Score]:
    return [judgments[place].score if place in judgments else Score(None) for place in range(turns)]


def judged_rules(workspace: Workspace) -> list[JudgedRule]:
    erosion = erosion_of(workspace.study)
    return [JudgedRule(r, workspace.once(Judge), erosion.rule_equivalence) for r in erosion.judged_rules]
