"""For an inconclusive verdict: what the data do rule out, and the cheapest change that would settle it."""

import math
from typing import NamedTuple

import polars as pl

from driftbench_assets.report import wording as w
from driftbench_assets.report.selection import Cohort, Row, Tables, facts
from driftbench_assets.study.cells import make_key

LARGE_BOUND = 0.1
"""A margin's bound is large above this share of the distance between the corpora."""
WIDEST_SHARE_BOUND = 0.2
MOST_CHATS_WORTH_IT = 2000
_FEWEST_CHATS = 12
_PROBE_CALLS = 4 * 3  # Four probes, at the three default depths.
_PAID_TABLES = (
    "erosion_turns",
    "erosion_probes",
    "erosion_judgments",
    "erosion_probe_judgments",
    "erosion_user_messages",
)


class _Change(NamedTuple):
    calls: float
    words: str


def corpus_distance(tables: Tables, embedder: str) -> float | None:
    """An embedder's scale: no margin can be larger."""
    gates = tables["gates"].filter(gate="centroid_distance", partition_key=make_key(embedder))
    return next(iter(gates["value"]), None)


def ruled_out(row: Row, is_share: bool) -> str:
    """Such as "A fall of more than 12 points is ruled out.", or nothing if the interval allows anything."""
    kind, end = ("fall", -row["ci_low"]) if row["reference"] is None else ("gain", row["ci_high"])
    if is_share and end > 0.99:
        return ""
    if end <= 0:
        return f"Any {kind} is ruled out."
    size = w.count(math.ceil(100 * end), "point") if is_share else f"{_rounded_up(end):g}"
    return f"A {kind} of more than {size} is ruled out."


def _rounded_up(value: float) -> float:
    """To two significant digits."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / step) * step:.2g}")


def how_to_settle(tables: Tables, cohort: Cohort, row: Row, embedder: str | None) -> str:
    way = cheapest_way(tables, cohort, row, embedder, "an arm")
    return f"To settle it, the cheapest way is {way}.{_wider_bound(tables, row, embedder)}"


def cheapest_way(tables: Tables, cohort: Cohort, row: Row, embedder: str | None, each: str) -> str:
    """`row` is an inconclusive verdict with its `sessions_needed`. `embedder` is that of a margin."""
    turns = cohort.rows(tables["erosion_turns"])
    have = turns.filter(arm=row["arm"])["session"].n_unique()
    needed, as_it_looks = _chats_needed(row, have)
    if cohort.recorded:
        return f"about {needed:,} chats{as_it_looks}"
    calls, dollars = _spent(tables, cohort)
    changes = [_Change(calls * needed / have, f"a new study of {needed:,} chats {each}{as_it_looks}")]
    if embedder and (fewer := _mirrored_chats(tables, cohort, row, embedder, needed)):
        words = f'a new study with order = "mirrored" and {fewer:,} chats {each}{as_it_looks}'
        changes.append(_Change(calls * fewer / have, words))
        needed = fewer
    if not facts(tables, "probe."):
        words = "adding four probes (test questions), which reuse these chats and are often far sharper"
        replies = _PROBE_CALLS * turns.n_unique(["arm", "session"]) + 4 * have
        changes.append(_Change(replies * (1 + len(facts(tables, "judge_window."))), words))
    elif needed > MOST_CHATS_WORTH_IT:
        return too_many_chats(each)
    best = min(changes)
    price = f", about {w.dollars(dollars * best.calls / calls)}" if dollars else ""
    return f"{best.words} ({best.calls:,.0f} calls{price})"


def too_many_chats(each: str) -> str:
    return f"a study of over {MOST_CHATS_WORTH_IT:,} chats {each}, which is seldom worth it"


def _chats_needed(row: Row, have: int) -> tuple[int, str]:
    """A change that looks far larger than the bound takes fewer chats to show than the bound itself."""
    size = row["estimate"] * (1 if row["reference"] else -1)
    if size > row["bound"]:
        # With 80% power after Holm, an effect is three standard errors, or 3/4 of an interval's width.
        enough = have * (0.75 * (row["ci_high"] - row["ci_low"]) / size) ** 2
        if (even := 2 * math.ceil(max(enough, 1.5 * have, _FEWEST_CHATS) / 2)) < row["sessions_needed"]:
            return even, ", if the change is as large as it looks"
    return row["sessions_needed"], ""


def _spent(tables: Tables, cohort: Cohort) -> tuple[int, float]:
    used = pl.concat(cohort.rows(tables[name]).select("call_id") for name in _PAID_TABLES).unique()
    return len(used), float(tables["llm_calls"].join(used, "call_id", "semi")["cost_usd"].sum())


def _mirrored_chats(tables: Tables, cohort: Cohort, row: Row, embedder: str, needed: int) -> int | None:
    """Mirroring takes the questions' own part out of the spread of the chats' slopes."""
    if row["reference"] or row["scope"] != "across question orders":
        return None
    if facts(tables).get("erosion.order") != "counterbalanced":
        return None
    key = ["arm", "session", "turn"]
    margins = cohort.rows(tables["erosion_margins"]).filter(arm=row["arm"], embedder=embedder)
    replies = margins.drop_nulls("margin").join(cohort.rows(tables["erosion_turns"]), key)
    replies = replies.with_columns(rest=pl.col("margin") - pl.mean("margin").over("script_item"))
    slopes = replies.group_by("session").agg(pl.cov("turn", name).alias(name) for name in ("margin", "rest"))
    whole, rest = slopes.select(pl.col("margin", "rest").fill_nan(None).var()).row(0)
    if len(slopes) < 4 or not whole:
        return None
    left = rest / whole * len(slopes) / (len(slopes) - 1)  # The questions' means were fitted to these chats.
    return max(2 * math.ceil(needed * left / 2), 8) if left < 0.7 else None


def _wider_bound(tables: Tables, row: Row, embedder: str | None) -> str:
    """A scorer's own bound is in its code, and in units that say nothing of what is large."""
    is_rule = row.get("score") in facts(tables, "rule.") | facts(tables, "probe_condition.")
    widest = WIDEST_SHARE_BOUND if is_rule else 0.0
    if embedder:
        widest = LARGE_BOUND * (corpus_distance(tables, embedder) or 0)
    if (bound := _rounded_up(1.001 * max(-row["ci_low"], row["ci_high"]))) > widest:
        return ""
    key = "equivalence" if embedder else "rule_equivalence"
    return f" If only a larger change matters to you, {key} = {bound:g} settles it at no cost."
