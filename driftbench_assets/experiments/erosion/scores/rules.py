"""Checks replies against the house rules."""

import re
from collections.abc import Sequence

import polars as pl

from driftbench_assets import pattern_search
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.chats.turns import is_scorable
from driftbench_assets.experiments.erosion.tables import EROSION_RULE_CHECKS, REPLY_KEY
from driftbench_assets.pattern_search import Span
from driftbench_assets.study.settings import Rule


def check_rules(turns: pl.DataFrame, rules: Sequence[Rule]) -> pl.DataFrame:
    """One row per reply and rule. A reply that is not scorable gets no answer."""
    if not rules:
        return EROSION_RULE_CHECKS.frame()
    turns = turns.with_row_index("row")
    scorable, checks = turns.filter(is_scorable()), []
    for rule in rules:
        required = bool(rule.must_contain or rule.must_match)
        found = scorable.select("row", evidence=pl.Series(_evidence(rule, scorable), dtype=pl.String))
        found = found.with_columns(complies=pl.col("evidence").is_not_null() == required)
        keys = turns.select("row", *(column.name for column in REPLY_KEY), rule=pl.lit(rule.name))
        checks.append(keys.join(found, "row", "left"))
    return pl.concat(checks).sort("row", maintain_order=True).select(EROSION_RULE_CHECKS.frame().columns)


def _evidence(rule: Rule, turns: pl.DataFrame) -> list[str | None]:
    """The text that the rule looks for, in each reply."""
    phrases = rule.must_contain or rule.must_not_contain
    spans = _find_phrases(phrases, turns["reply"]) if phrases else _find_pattern(rule, turns)
    return [reply[slice(*span)] if span else None for reply, span in zip(turns["reply"], spans, strict=True)]


def _find_phrases(phrases: Sequence[str], replies: pl.Series) -> list[Span | None]:
    """Phrases ignore letter case, spacing and the shape of quotes."""
    spaced = (r"\s+".join(map(re.escape, phrase.split())) for phrase in _straight_quotes(pl.Series(phrases)))
    matches = map(re.compile("|".join(spaced), re.IGNORECASE).search, _straight_quotes(replies))
    return [match.span() if match else None for match in matches]


def _straight_quotes(texts: pl.Series) -> pl.Series:
    return texts.str.replace_many(list("‘’“”"), list("''\"\""))


def _find_pattern(rule: Rule, turns: pl.DataFrame) -> list[Span | None]:
    try:
        return pattern_search.search(rule.must_match or rule.must_not_match or "", turns["reply"].to_list())
    except pattern_search.SlowPatternError as error:
        row = turns.row(error.index, named=True)
        chat = f"chat {row['chat_id']!r}" if row["chat_id"] else f"session {row['session']}"
        raise InputError(
            f"The pattern of the rule `{rule.name}` {error} on {chat}, turn {row['turn']} "
            f"({row['model']}, {row['arm']}). {pattern_search.REMEDY} For fixed words, use `must_contain` "
            "or `must_not_contain`. Then run again; the replies are kept."
        ) from error
