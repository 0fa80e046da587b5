"""Writes chats briefly, and scores them as the steps do."""

import json

import polars as pl

from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.model import chat_of
from driftbench_assets.experiments.erosion.scoring.margin import MarginScorer, margin_details
from driftbench_assets.experiments.erosion.scoring.rules import RuleScorer
from driftbench_assets.experiments.erosion.scoring.scores import rule_checks, score_rows
from driftbench_assets.experiments.erosion.sources.chat_rows import in_cell, rows_of
from driftbench_assets.experiments.erosion.sources.turns import stored_turns
from driftbench_assets.experiments.erosion.tables import EROSION_SCORES
from driftbench_assets.llm.types import Message

LOG = ErosionCell("logs", None, "observed")


def user(text):
    return {"role": "user", "content": text}


def assistant(text=None, *tools, arguments="{}", result="done"):
    """The message, and then the result of each call."""
    calls = [
        {"id": f"id-{n}", "type": "function", "function": {"name": tool, "arguments": arguments}}
        for n, tool in enumerate(tools)
    ]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": result} for call in calls]
    return [{"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {}), *results]


def log_text(*chats):
    return "".join(json.dumps({"id": f"c{n}", "messages": each}) + "\n" for n, each in enumerate(chats, 1))


def chat_frames(cell, chats):
    return {table.name: rows for table, rows in in_cell(cell, rows_of(chats, cell.recorded)).items()}


def held_subjects(chats):
    """With text that is yet to be made uniform, as a model's is."""
    logged = logged_subjects(chats)
    return type(logged)(logged.keys, logged.items)


def logged_subjects(chats):
    return stored_turns(chat_frames(LOG, chats), LOG)


def check_rules(turns, rules):
    """On rows of `erosion_turns`, whose sessions and turns are numbered from 1."""
    cell = ErosionCell(*turns.select("model", "temperature", "arm").row(0))
    held = turns.sort("session", "turn").group_by("session", maintain_order=True).agg("prompt", "reply")
    chats = [
        chat_of([[Message("user", p or ""), Message("assistant", r)] for p, r in zip(*texts, strict=True)])
        for _, *texts in held.iter_rows()
    ]
    subjects = stored_turns(chat_frames(cell, chats) | {"erosion_turns": turns}, cell)
    scores = pl.concat(score_rows(EROSION_SCORES, subjects, RuleScorer(rule)) for rule in rules)
    return rule_checks(scores.sort("session", "turn", maintain_order=True))


def score_turns(turns, centroids, arm, context, embed, count):
    return margin_details(turns, MarginScorer(centroids, 0.01, embed, count), arm, context)
