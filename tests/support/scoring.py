"""Scores rows of `erosion_turns` as the steps do."""

from driftbench_assets.experiments.erosion.scores.margins import MarginScorer, margin_details
from driftbench_assets.experiments.erosion.scores.rules import RuleScorer, rule_checks
from driftbench_assets.experiments.erosion.scores.scoring import CellChats, score_rows


def check_rules(turns, rules):
    return rule_checks(score_rows(CellChats(turns), [RuleScorer(rule) for rule in rules]))


def score_turns(turns, centroids, arm, context, embed, count):
    return margin_details(turns, MarginScorer(centroids, 0.01, embed, count), arm, context)
