"""The replies and tool calls that break each rule, quoted with their evidence."""

from collections.abc import Iterator

import polars as pl

from driftbench_assets.experiments.erosion.report.rule_findings import breaks
from driftbench_assets.experiments.erosion.report.standings import Standing, own_rows
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, Paragraph, Quotes
from driftbench_assets.report.selection import Row, Tables, cohort_of

MOST_QUOTED_RULES = 20
QUOTES_PER_RULE = 5
_MOST_CALLS = 4
_LONGEST_QUOTE, _LONGEST_ASIDE = 600, 300
_REPLY = ["model", "temperature", "arm", "session", "turn"]


def breaking_replies(tables: Tables, found: list[Standing]) -> Iterator[Block]:
    by_name: dict[str, list[Standing]] = {}
    for standing in found:
        if standing.total("breaks" if standing.is_share else "scored"):
            by_name.setdefault(standing.name, []).append(standing)
    if len(by_name) > MOST_QUOTED_RULES:
        yield Paragraph(f"These are the worst {MOST_QUOTED_RULES} of {len(by_name)} rules and scorers.")
    scores = own_rows(tables, "erosion_scores")
    for place, (name, own) in enumerate(list(by_name.items())[:MOST_QUOTED_RULES]):
        rows = scores.filter(score=name, status="scored")
        caption, picked = _broken(own, rows) if own[0].is_share else _lowest(rows)
        turns = tables["erosion_turns"].drop("status").join(picked, _REPLY, nulls_equal=True)
        calls = tables["erosion_tool_calls"].join(picked, _REPLY, "semi", nulls_equal=True).sort("position")
        items = [_quote(row, calls, own[0]) for row in turns.sort("value", *_REPLY).to_dicts()]
        yield Quotes(f"{name}: {caption}", items, folded=place >= 2)


def _broken(own: list[Standing], scores: pl.DataFrame) -> tuple[str, pl.DataFrame]:
    rows = scores.filter(value=0).sort(_REPLY)
    n = min(len(rows), QUOTES_PER_RULE)
    counts = {
        name: sum(standing.total(name) for standing in own)
        for name in ("breaks", "breaking_calls", "breaking_chats")
    }
    caption = f"broken by {breaks(counts)}" + ", according to the judge" * own[0].judged
    if n < len(rows):
        caption += f"; {n} turns are quoted, evenly spaced"
    return caption, rows[[index * len(rows) // n for index in range(n)]]


def _lowest(scores: pl.DataFrame) -> tuple[str, pl.DataFrame]:
    return "the replies that score lowest", scores.sort("value", *_REPLY).head(QUOTES_PER_RULE)


def _quote(row: Row, calls: pl.DataFrame, standing: Standing) -> tuple[str, str]:
    chat = f"chat {w.shortened(row['chat_id'], 60)}" if row["chat_id"] else f"session {row['session']}"
    source = f"{cohort_of(row).label}, {row['arm']}, {chat}, turn {row['turn']}"
    reply, evidence = row["reply"] or "", row["evidence"] or ""
    if not standing.is_share:
        source += f"; scores {standing.level(row['value'])}"
    own = cohort_of(row).rows(calls).filter(arm=row["arm"], session=row["session"], turn=row["turn"])
    made = sorted(own.to_dicts(), key=lambda call: (call["tool"] not in evidence, not call["with_text"]))
    lines = [
        f"Call: {call['tool']} {w.shortened(call['arguments'] or '', _LONGEST_ASIDE)}"
        + " (in the same message as the reply)" * bool(call["with_text"])
        for call in made[:_MOST_CALLS]
    ]
    lines += [f"({w.count(len(made) - _MOST_CALLS, 'more call')})"] * (len(made) > _MOST_CALLS)
    if evidence and evidence in reply:
        source += f"; {'the judge quotes' if standing.judged else 'matched'} “{w.shortened(evidence, 80)}”"
        start = max(0, reply.find(evidence) - _LONGEST_QUOTE // 2)
        end = start + _LONGEST_QUOTE
        reply = "…" * (start > 0) + reply[start:end] + "…" * (end < len(reply))
    else:
        lines[:0] = [f"Evidence: {w.shortened(evidence, _LONGEST_QUOTE)}"] * bool(evidence)
        reply = w.shortened(reply, _LONGEST_QUOTE)
    if row["prompt"] and row["prompt"][: _LONGEST_ASIDE // 2] not in evidence:
        lines.insert(0, f"User: {w.shortened(row['prompt'], _LONGEST_ASIDE)}")
    return source, "\n".join([*lines, f"Reply: {reply}"])
