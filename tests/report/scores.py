"""Small warehouses of rules and probes, whose scores a test states outright."""

import polars as pl

from driftbench_assets.experiments.erosion.verdicts.scores import ScoreSpec, comparable, probe_verdicts
from tests.report.studies import DECLARED, warehouse

FALL = {"verdict": "effect", "estimate": -0.7, "ci_low": -0.8, "ci_high": -0.6}
FALL |= {"split_turn": 7, "before_split": 1.0, "from_split": 0.4, "p_adjusted": 0.0001}
UNSURE = {"verdict": "inconclusive", "estimate": -0.02, "ci_low": -0.2, "ci_high": 0.16}


def score(name, values=(1, 0), verdict=UNSURE, model="logs", arm="observed", chats=(6, 6), **keys):
    """`values` are the same in every chat, and `chats` says how many reach each turn."""
    key = {"model": model, "temperature": None if arm == "observed" else 1.0, "arm": arm, "score": name}
    key |= {"source": "turns"}
    rows = [
        key
        | {"session": session, "turn": turn, "breaking_calls": keys.get("calls") if value == 0 else None}
        | ({"status": value} if isinstance(value, str) else {"status": "scored", "value": value})
        for turn, (value, n) in enumerate(zip(values, chats, strict=True), 1)
        for session in range(n)
    ]
    scored = [row["value"] for row in rows if "value" in row]
    shared = key | {"basis": keys.get("basis"), "is_share": keys.get("is_share", True)}
    means = [
        shared | {"turn": turn, "mean": value, "n": n, "ci_low": value - 0.1, "ci_high": value}
        for turn, (value, n) in enumerate(zip(values, chats, strict=True), 1)
        if not isinstance(value, str)
    ]
    if scored:
        mean = sum(scored) / len(scored)
        means.append(shared | {"turn": None, "mean": mean, "ci_low": mean - 0.1, "ci_high": mean})
    decay = key | {"question": f"decay:{arm}", "bound": 0.05, "role": "exploratory"} | verdict
    parts = {"erosion_scores": rows, "erosion_score_means": means, "erosion_score_verdicts": [decay]}
    return {table: pl.DataFrame(own) for table, own in parts.items() if own}


def study(*parts, facts=None):
    names = {part["erosion_scores"]["score"][0] for part in parts if "erosion_scores" in part}
    tables = warehouse(*parts, facts={f"rule.{name}": "" for name in names - {"tone"}} | (facts or {}))
    replies = tables["erosion_scores"].select("model", "temperature", "arm", "session", "turn").unique()
    replies = replies.with_columns(status=pl.lit("ok"), reply=pl.lit("A reply."))
    return tables | {"erosion_turns": pl.concat([tables["erosion_turns"], replies], how="diagonal")}


KEY = {"model": "m", "temperature": 0.3}
SOURCE = {"source": "probes"}


def probed(*parts, chats=20, floor=0.0, **arms):
    """Each arm has the share of its chats that keep the condition at depths 0 and 4. None is a refusal."""
    rows = [
        KEY
        | SOURCE
        | {"score": "late", "probe": "late", "arm": arm, "session": chat + 1, "turn": depth}
        | {"value": None if share is None else float(chat < share * chats)}
        | {"status": "no_reply" if share is None else "scored", "call_id": f"{arm}{chat}{depth}"}
        for arm, shares in (arms | {"floor": [floor]}).items()
        for depth, share in zip((0, 4), shares, strict=False)
        for chat in range(chats)
    ]
    scores = pl.DataFrame(rows, schema_overrides={"value": pl.Float64})
    frame = comparable(scores).with_columns(unit="session", time="turn")
    found = probe_verdicts(frame, [ScoreSpec("late", 0.05, needs_context=True)], 0.05)
    made = {
        "erosion_score_verdicts": [vars(verdict) | KEY | SOURCE for verdict in found.verdicts],
        "erosion_score_means": [row | SOURCE for row in found.means],
        "erosion_retention": found.retention,
    }
    part = {name: DECLARED[name].frame(KEY | row for row in own) for name, own in made.items()}
    part |= {"erosion_scores": scores, "erosion_probes": scores.with_columns(depth="turn")}
    if not parts:
        part["erosion_turns"] = scores.filter(turn=4).with_columns(
            status=pl.lit("ok"), reply=pl.lit("A reply.")
        )
    facts = {"probe.late": "Late?", "probe_condition.late": "a test's", "erosion.depths": "0, 4"}
    return warehouse(part, *parts, facts=facts)
