"""House rules as scorers: where a rule applies, and 1 where a reply keeps it or 0 where it breaks it."""

import inspect
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np
from pydantic import JsonValue

from driftbench_assets import pattern_search
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.model import ToolCall, Turn
from driftbench_assets.experiments.erosion.scoring.missing import forget_reads
from driftbench_assets.experiments.erosion.scoring.scorer import Score, Scorer
from driftbench_assets.experiments.erosion.settings import Rule
from driftbench_assets.failures import redact
from driftbench_assets.inputs.reply_text import find_phrases
from driftbench_assets.inputs.text import read_text
from driftbench_assets.inputs.user_code import describe_error, imports_identity, load_object, split_source
from driftbench_assets.masking import head
from driftbench_assets.pattern_search import Span


class Occasion(NamedTuple):
    """A chance to break a rule: a turn or, where `when` names tools, one of its calls."""

    place: int
    """Of its turn, among those given."""
    call: ToolCall | None
    user: str
    """The user's last message before it."""


def occasions(rule: Rule, turns: Sequence[Turn]) -> list[Occasion]:
    if rule.when and (globs := rule.when.tool):
        found = [
            Occasion(index, call, call.user_message)
            for index, turn in enumerate(turns)
            for call in turn.tool_calls
            if calls_one_of(call, globs)
        ]
    else:
        found = [Occasion(index, None, turn.user) for index, turn in enumerate(turns)]
    meets = meet_when(rule, [each.user for each in found], [turns[each.place].place for each in found])
    return list(compress(found, meets))


def meet_when(rule: Rule, texts: list[str], places: Sequence[str]) -> list[bool]:
    """Whether each of the user's messages meets the patterns in the rule's `when`."""
    meets = [True] * len(texts)
    for pattern, wanted in ((rule.when.user, True), (rule.when.unless_user, False)) if rule.when else ():
        if pattern:
            spans = search(rule, pattern, texts, places)
            meets = [met and (span is not None) == wanted for met, span in zip(meets, spans, strict=True)]
    return meets


def applicable(rule: Rule, turns: Sequence[Turn]) -> list[int]:
    """The places in `turns` where the rule's `when` holds."""
    return list(dict.fromkeys(each.place for each in occasions(rule, turns)))


def when_lacks_evidence(rule: Rule, turn: Turn, value: float | None) -> bool | None:
    """True if what is lost could decide where the rule applies, False if it surely does not apply."""
    when = rule.when
    if not (when and turn.lost):
        return None
    if when.tool and value != 0 and turn.may_lack("call"):
        return True
    if (when.user or when.unless_user) and "user" in turn.lost:
        return not when.tool or any(calls_one_of(call, when.tool) for call in turn.tool_calls)
    return None if applicable(rule, [turn]) else False


def calls_one_of(call: ToolCall, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(call.tool, glob) for glob in globs)


def search(rule: Rule, pattern: str, texts: list[str], places: Sequence[str]) -> list[Span | None]:
    """`places` say in words where each text comes from."""
    try:
        return pattern_search.search(pattern, texts)
    except pattern_search.SlowPatternError as error:
        raise InputError(
            f"The pattern of the rule `{rule.name}` {error} on {places[error.index]}. "
            f"{pattern_search.REMEDY} For fixed words, use `must_contain` or `must_not_contain`. "
            "Then run again; the replies are kept."
        ) from error


_LONGEST_QUOTE = 300
# Inline reasoning is no part of a reply, but a rule that forbids its very tag must see that.
_NAMES_TAG = re.compile(r"[<\[◁|][^\s<>]*?(think|thought|reasoning)|(think|thought|reasoning)\w*>", re.I)


def rule_identity(rule: Rule) -> dict[str, JsonValue]:
    """A function counts by its name and its file's text, not by where the file lies."""
    identity = rule.model_dump(exclude_none=True, exclude={"check", "tolerance", "says"})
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

    def takes(self, turn: Turn) -> bool:
        on_calls = bool(self.rule.when and self.rule.when.tool)
        # A step without text is followed by its turn's reply, which a rule on text waits for.
        has_its_say = self.rule.user_must_match or not turn.is_step
        return super().takes(turn) or bool(self.rule.check or (on_calls and has_its_say))

    def could_still_keep(self, turn: Turn) -> bool:
        """A forbidden phrase or call that is there is a break, cut off or not."""
        return bool(
            self.rule.must_contain or self.rule.must_match or (self.rule.check and not turn.tool_calls)
        )

    def lacks_evidence(self, turn: Turn, value: float | None, read: Collection[str]) -> bool:
        rule = self.rule
        if (settled := when_lacks_evidence(rule, turn, value)) is not None:
            return settled
        if rule.check:
            return super().lacks_evidence(turn, value, read)
        if rule.user_must_match:
            return "user" in turn.lost or (turn.is_lost and not turn.tool_calls)
        if value == 0:
            return "reply" in turn.lost and bool(rule.must_contain or rule.must_match)
        return turn.may_lack("reply")

    def identity(self) -> JsonValue:
        return rule_identity(self.rule) | self._imports

    def score(self, turns: Sequence[Turn]) -> list[Score]:
        if self.rule.user_must_match:
            found = self._score_users_messages(self.rule.user_must_match, turns)
        else:
            places = applicable(
                self.rule, turns if self.rule.check else list(map(_with_its_turns_calls, turns))
            )
            chosen = [turns[place] for place in places]
            for turn in turns:  # What `when` read is not the check's doing.
                forget_reads(turn)
            scores = map(self._checked, chosen) if self.rule.check else self._score_replies(chosen)
            found = dict(zip(places, scores, strict=True))
        return [found.get(place, Score(None)) for place in range(len(turns))]

    def _score_replies(self, turns: Sequence[Turn]) -> list[Score]:
        rule, replies = self.rule, [turn.reply for turn in turns]
        if _NAMES_TAG.search(" ".join([*(rule.must_not_contain or ()), rule.must_not_match or ""])):
            replies = ["".join(each.reasoning_tags for each in turn.span) + turn.reply for turn in turns]
        if phrases := rule.must_contain or rule.must_not_contain:
            spans = find_phrases(phrases, replies)
        else:
            spans = search(
                rule, rule.must_match or rule.must_not_match or "", replies, [turn.place for turn in turns]
            )
        required = bool(rule.must_contain or rule.must_match)
        return [
            Score(float((span is not None) == required), reply[slice(*span)] if span else None)
            for reply, span in zip(replies, spans, strict=True)
        ]

    def _score_users_messages(self, pattern: str, turns: Sequence[Turn]) -> dict[int, Score]:
        """A turn breaks the rule if any of its calls does."""
        found = occasions(self.rule, turns)
        spans = search(
            self.rule, pattern, [each.user for each in found], [turns[each.place].place for each in found]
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


def _with_its_turns_calls(turn: Turn) -> Turn:
    """A replayed step, with the recorded calls since the last text, which belong to a reply's turn."""
    calls, earlier = turn.tool_calls, turn.previous
    while earlier and earlier.is_step and not earlier.reply:
        calls, earlier = earlier.tool_calls + calls, earlier.previous
    return turn if calls is turn.tool_calls else replace(turn, tool_calls=calls)
