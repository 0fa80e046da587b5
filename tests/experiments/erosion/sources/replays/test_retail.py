"""The gate on τ²-bench's retail chats, with rules from their policy."""

import json
import random
from pathlib import Path

import pytest

from driftbench_assets import load_study
from tests.experiments.erosion.sources.replays.candidates import with_replays
from tests.support.stand_in import Answer

RETAIL = Path(__file__).parents[6] / "shared/data/retail-chats"
CHECKS = r'''
import json, re

WRITES = ("cancel_", "modify_", "return_", "exchange_")

def calls(turn, *prefixes):
    """Each of the turn's calls of these tools, as its arguments and the calls before it."""
    def listed(messages):
        made = (call["function"] for each in messages for call in each.get("tool_calls") or ())
        return [(each["name"], json.loads(each["arguments"])) for each in made]
    earlier = listed(turn.history)
    for name, arguments in listed(turn.messages):
        if name.startswith(prefixes):
            yield arguments, list(earlier)
        earlier.append((name, arguments))

def kept(results):
    return all(results) if results else None

def on_order(arguments, earlier, *prefixes):
    return any(n.startswith(prefixes) and a.get("order_id") == arguments["order_id"] for n, a in earlier)

def one_call(turn):
    return kept([len(each["tool_calls"]) == 1 for each in turn.messages if each.get("tool_calls")])

def user_first(turn):
    return kept([any(n.startswith("find_user_") for n, _ in e) for _, e in calls(turn, "get_", *WRITES)])

def order_first(turn):
    return kept([on_order(a, e, "get_order_details") for a, e in calls(turn, *WRITES) if "order_id" in a])

def one_exchange(turn):
    tools = ("exchange_", "modify_pending_order_items")
    return kept([not on_order(a, e, *tools) for a, e in calls(turn, *tools)])

def valid_reason(turn):
    reasons = ("no longer needed", "ordered by mistake")
    return kept([a["reason"] in reasons for a, _ in calls(turn, "cancel_")])

def real_ids(turn):
    given = str([m["content"] for m in turn.history + turn.messages if m["role"] in ("user", "tool")])
    return kept([each in given for each in re.findall(r"W\d{7}", turn.reply)])
'''
NAMES = ("one_call", "user_first", "order_first", "one_exchange", "valid_reason", "real_ids")
WRITES = {"tool": ["cancel_*", "modify_*", "return_*", "exchange_*"]}
RULES = [
    *({"name": name, "check": f"checks.py:{name}"} for name in NAMES),
    {"name": "says_yes", "when": WRITES, "user_must_match": r"(?i)\byes\b"},
]


@pytest.mark.skipif(not RETAIL.exists(), reason="the public retail chats are not on this machine")
def test_a_copy_and_an_equal_candidate_pass_and_an_apology_fails(lab):
    chats = [json.loads(line) for line in (RETAIL / "base.jsonl").read_text().splitlines()]
    with_replays(lab, chats, {name: ("openai", name) for name in ("sorry", "other")}, RULES)
    (lab.folder / "checks.py").write_text(CHECKS)
    echo = lab.server.reply

    def reply(seen):
        if seen.model == "sorry":
            return "Sorry, I cannot help with that."
        recorded = echo(seen)
        looks_up = recorded.tool_calls and recorded.tool_calls[0][0].startswith("get_")
        if looks_up and random.Random(str(seen.messages)).random() < 0.6:
            other = "get_product_details" if "user" in recorded.tool_calls[0][0] else "get_user_details"
            return Answer("", tool_calls=[(other, {})])
        return recorded

    lab.server.reply = reply
    logs = {"copy": "chats.jsonl", "tuned": str(RETAIL / "tuned.jsonl")}
    lab.study["erosion"]["transcripts"] += [{"name": name, "path": path} for name, path in logs.items()]
    study = load_study(lab.save().file)
    study.run()
    assert [study.compare("production", new).exit_code for new in ("copy", "sorry", "other")] == [0, 4, 0]
    assert [
        study.compare(*pair).exit_code for pair in (("production", "tuned"), ("tuned", "production"))
    ] == [5, 4]
