"""Where a rule applies, and the patterns that decide it."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from driftbench_assets import pattern_search
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.chats.tool_calls import ToolCall
from driftbench_assets.experiments.erosion.scores.scorer import Turn
from driftbench_assets.experiments.erosion.settings import Rule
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
            if any(fnmatchcase(call.tool, glob) for glob in globs)
        ]
    else:
        found = [Occasion(index, None, turn.user) for index, turn in enumerate(turns)]
    patterns = ((rule.when.user, True), (rule.when.unless_user, False)) if rule.when else ()
    for pattern, wanted in patterns:
        if pattern:
            spans = search(
                rule, pattern, [each.user for each in found], [turns[each.place] for each in found]
            )
            found = [each for each, span in zip(found, spans, strict=True) if (span is not None) == wanted]
    return found


def applicable(rule: Rule, turns: Sequence[Turn]) -> list[int]:
    """The places in `turns` where the rule's `when` holds."""
    return list(dict.fromkeys(each.place for each in occasions(rule, turns)))


def search(rule: Rule, pattern: str, texts: list[str], turns: Sequence[Turn]) -> list[Span | None]:
    """Each text comes from the turn at the same place."""
    try:
        return pattern_search.search(pattern, texts)
    except pattern_search.SlowPatternError as error:
        raise InputError(
            f"The pattern of the rule `{rule.name}` {error} on {turns[error.index].place}. "
            f"{pattern_search.REMEDY} For fixed words, use `must_contain` or `must_not_contain`. "
            "Then run again; the replies are kept."
        ) from error
