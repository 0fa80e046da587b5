"""Checks replies against the house rules."""

import re
from collections.abc import Sequence

import polars as pl

from driftbench_assets.erosion.turns import is_scorable
from driftbench_assets.storage.tables.erosion import EROSION_RULE_CHECKS, REPLY_KEY
from driftbench_assets.study.spec import Rule

_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


def find_evidence(rule: Rule, reply: str) -> str | None:
    """The text that the rule looks for. Phrases ignore letter case, spacing and the shape of quotes."""
    if phrases := rule.must_contain or rule.must_not_contain:
        spaced = (
            r"\s+".join(map(re.escape, phrase.translate(_STRAIGHT_QUOTES).split())) for phrase in phrases
        )
        match = re.search("|".join(spaced), reply.translate(_STRAIGHT_QUOTES), re.IGNORECASE)
    else:
        match = re.search(rule.must_match or rule.must_not_match or "", reply)
    return reply[match.start() : match.end()] if match else None


def check_rules(turns: pl.DataFrame, rules: Sequence[Rule]) -> pl.DataFrame:
    rows = []
    for turn in turns.with_columns(scorable=is_scorable()).iter_rows(named=True):
        key = {column.name: turn[column.name] for column in REPLY_KEY}
        for rule in rules:
            row = key | {"rule": rule.name}
            if turn["scorable"]:
                evidence = find_evidence(rule, turn["reply"])
                required = bool(rule.must_contain or rule.must_match)
                row |= {"complies": (evidence is not None) == required, "evidence": evidence}
            rows.append(row)
    return EROSION_RULE_CHECKS.frame(rows)
