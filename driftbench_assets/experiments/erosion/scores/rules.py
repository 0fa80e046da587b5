"""House rules as scorers: 1 where a reply keeps the rule, and 0 where it breaks it."""

import re
from collections.abc import Sequence

import polars as pl
from pydantic import JsonValue

from driftbench_assets import pattern_search
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.scores.scorer import Score, Scorer, Turn
from driftbench_assets.experiments.erosion.settings import Rule
from driftbench_assets.pattern_search import Span


class RuleScorer(Scorer):
    is_share = True

    def __init__(self, rule: Rule) -> None:
        self.rule, self.name = rule, rule.name

    def identity(self) -> JsonValue:
        return self.rule.model_dump(exclude_none=True)

    def score(self, turns: Sequence[Turn]) -> list[Score]:
        rule, replies = self.rule, [turn.reply for turn in turns]
        phrases, required = (
            rule.must_contain or rule.must_not_contain,
            bool(rule.must_contain or rule.must_match),
        )
        spans = _find_phrases(phrases, replies) if phrases else _find_pattern(rule, turns)
        return [
            Score(float((span is not None) == required), reply[slice(*span)] if span else None)
            for reply, span in zip(replies, spans, strict=True)
        ]


def rule_checks(scores: pl.DataFrame) -> pl.DataFrame:
    """The rules' rows of `erosion_scores`, as rows of `erosion_rule_checks`."""
    keys = (column.name for column in t.REPLY_KEY)
    return scores.select(*keys, rule="score", complies=pl.col("value") == 1, evidence="evidence")


def _find_phrases(phrases: Sequence[str], replies: Sequence[str]) -> list[Span | None]:
    """Phrases ignore letter case, spacing and the shape of quotes."""
    spaced = (r"\s+".join(map(re.escape, phrase.split())) for phrase in _straight_quotes(phrases))
    matches = map(re.compile("|".join(spaced), re.IGNORECASE).search, _straight_quotes(replies))
    return [match.span() if match else None for match in matches]


def _straight_quotes(texts: Sequence[str]) -> pl.Series:
    return pl.Series(texts, dtype=pl.String).str.replace_many(list("‘’“”"), list("''\"\""))


def _find_pattern(rule: Rule, turns: Sequence[Turn]) -> list[Span | None]:
    try:
        return pattern_search.search(
            rule.must_match or rule.must_not_match or "", [each.reply for each in turns]
        )
    except pattern_search.SlowPatternError as error:
        raise InputError(
            f"The pattern of the rule `{rule.name}` {error} on {turns[error.index].place}. "
            f"{pattern_search.REMEDY} For fixed words, use `must_contain` or `must_not_contain`. "
            "Then run again; the replies are kept."
        ) from error
