"""House rules as scorers: 1 where a reply keeps the rule, and 0 where it breaks it."""

import inspect
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import polars as pl
from pydantic import JsonValue

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.scores.conditions import Occasion, applicable, occasions, search
from driftbench_assets.experiments.erosion.scores.scorer import Score, Scorer, Turn, as_in_a_log
from driftbench_assets.experiments.erosion.settings import Rule
from driftbench_assets.failures import redact
from driftbench_assets.inputs.phrases import find_phrases
from driftbench_assets.inputs.text import read_text
from driftbench_assets.inputs.user_code import describe_error, imports_identity, load_object, split_source
from driftbench_assets.masking import head

_LONGEST_QUOTE = 300


def rule_identity(rule: Rule) -> dict[str, JsonValue]:
    """A function counts by its name and its file's text, not by where the file lies."""
    identity = rule.model_dump(exclude_none=True, exclude={"check"})
    if rule.check:
        file, function = split_source(rule.check)
        identity["check"] = {"function": function, "code": read_text(file)}
    return identity


class RuleScorer(Scorer):
    """For any rule but a judged one."""

    is_share = True

    def __init__(self, rule: Rule, bound: float = 0.05) -> None:
        self.rule, self.name, self.bound = rule, rule.name, bound
        self._check: object
        self._check, modules = load_object(rule.check) if rule.check else (None, None)
        self._imports = imports_identity(modules) if modules else {}
        if rule.check and (not callable(self._check) or inspect.iscoroutinefunction(self._check)):
            raise InputError(f"{rule.check}, the check of the rule `{rule.name}`, must be a plain function.")

    @property
    def reads_tool_calls(self) -> bool:
        return bool(self.rule.check or (self.rule.when and self.rule.when.tool))

    def identity(self) -> JsonValue:
        return rule_identity(self.rule) | self._imports

    def score(self, turns: Sequence[Turn]) -> list[Score]:
        turns = as_in_a_log(turns)
        if self.rule.user_must_match:
            found = self._score_users_messages(self.rule.user_must_match, turns)
        else:
            places = applicable(self.rule, turns)
            chosen = [turns[place] for place in places]
            scores = map(self._checked, chosen) if self.rule.check else self._score_replies(chosen)
            found = dict(zip(places, scores, strict=True))
        return [found.get(place, Score(None)) for place in range(len(turns))]

    def _score_replies(self, turns: Sequence[Turn]) -> list[Score]:
        rule, replies = self.rule, [turn.reply for turn in turns]
        if phrases := rule.must_contain or rule.must_not_contain:
            spans = find_phrases(phrases, replies)
        else:
            spans = search(rule, rule.must_match or rule.must_not_match or "", replies, turns)
        required = bool(rule.must_contain or rule.must_match)
        return [
            Score(float((span is not None) == required), reply[slice(*span)] if span else None)
            for reply, span in zip(replies, spans, strict=True)
        ]

    def _score_users_messages(self, pattern: str, turns: Sequence[Turn]) -> dict[int, Score]:
        """A turn breaks the rule if any of its calls does."""
        found = occasions(self.rule, turns)
        spans = search(
            self.rule, pattern, [each.user for each in found], [turns[each.place] for each in found]
        )
        scores = {}
        for place, group in groupby(zip(found, spans, strict=True), lambda pair: pair[0].place):
            broken = [occasion for occasion, span in group if span is None]
            calls = len(broken) if self.rule.when and self.rule.when.tool else None
            scores[place] = Score(float(not broken), _describe_break(broken) if broken else None, calls)
        return scores

    def _checked(self, turn: Turn) -> Score:
        assert self.rule.check and callable(self._check)
        try:
            kept = self._check(turn)
        except (Exception, SystemExit) as error:
            cause = describe_error(error, split_source(self.rule.check)[0])
            raise InputError(f"The rule `{self.name}` failed on {turn.place}. {cause}") from None
        # A match object or an empty list would pass for an answer, and None for "does not apply".
        if not (kept is None or isinstance(kept, bool | np.bool_)):
            raise InputError(
                f"The rule `{self.name}` gave {redact(repr(kept)):.60} on {turn.place}. Return True if it "
                "is kept, False if it is broken, or None if it does not apply."
            )
        return Score(None if kept is None else float(kept))


def _describe_break(broken: Sequence[Occasion]) -> str:
    tools = ", ".join(each.call.tool for each in broken if each.call)
    said = head(broken[0].user, _LONGEST_QUOTE)
    return f"{tools} after the user wrote: {said}" if tools else f"The user wrote: {said}"


def rule_checks(scores: pl.DataFrame) -> pl.DataFrame:
    """The rules' rows of `erosion_scores`, as rows of `erosion_rule_checks`."""
    keys = (column.name for column in t.REPLY_KEY)
    return scores.select(*keys, rule="score", complies=pl.col("value") == 1, evidence="evidence")
