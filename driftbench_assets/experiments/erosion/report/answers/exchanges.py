"""The chats behind an answer, with the reply or tool call at fault marked."""

from collections.abc import Iterable, Iterator

import polars as pl

from driftbench_assets.experiments.erosion.report.answers.subject import Subject, falls
from driftbench_assets.experiments.erosion.report.probe_standings import ProbeStanding
from driftbench_assets.experiments.erosion.report.selection import on_primary
from driftbench_assets.experiments.erosion.report.standings import Standing, own_rows
from driftbench_assets.masking import widened
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Exchange, Exchanges, Utterance
from driftbench_assets.report.selection import Row, facts

QUOTES_PER_RULE = 6
_OPEN_QUOTES = 2
_MOST_CALLS = 4
_LONGEST_QUOTE, _LONGEST_ASIDE = 600, 300
_REPLY = ["arm", "session", "turn"]
_BROKEN, _FLAGGED = "Breaks the rule", "The judge flags this"
_BEFORE_CALL = " after the user wrote: "


def _chat(row: Row) -> str:
    name = w.shortened(row["chat_id"], 60) if row.get("chat_id") else row["session"]
    return f"Chat {name}" + f" of {w.quoted(row['arm'])}" * (row["temperature"] is not None)


def _fault(standing: Standing | ProbeStanding) -> str:
    return "" if not standing.is_share else _FLAGGED if standing.judged else _BROKEN


def _reply(speaker: str, text: str | None, fault: str = "", evidence: str | None = None) -> Utterance:
    """A long reply is cut to the part around its evidence."""
    reply = text or ""
    if not (fault and evidence and evidence in reply):
        return Utterance(speaker, w.shortened(reply, _LONGEST_QUOTE), fault)
    start = max(0, reply.find(evidence) - _LONGEST_QUOTE // 2)
    start, end = widened(reply, start, start + _LONGEST_QUOTE)
    part = "…" * (start > 0) + reply[start:end] + "…" * (end < len(reply))
    return Utterance(speaker, part, fault, evidence[: _LONGEST_QUOTE // 2])


def breaking_replies(subject: Subject, standing: Standing) -> Iterator[Exchanges]:
    """From the arm that the answer is about: breaks spread evenly over its chats, or its lowest scores."""
    scores = subject.cohort.rows(own_rows(subject.tables, "erosion_scores"))
    rows = scores.filter(score=standing.name, status="scored", arm=standing.worst.name).sort("value", *_REPLY)
    if standing.is_share:
        rows = rows.filter(value=0)
        n = min(len(rows), QUOTES_PER_RULE)
        unfolded_first = sorted(range(n), key=lambda index: index not in (0, n // 2))
        picked = [index * len(rows) // n for index in unfolded_first]
        caption = f"{min(n, _OPEN_QUOTES)} of the {len(rows):,} turns that break it"
    else:
        caption, picked = "The replies that score lowest", list(range(min(len(rows), QUOTES_PER_RULE)))
    if not picked:
        return
    chosen = rows[picked].select(*_REPLY, "value", "evidence", "breaking_calls")
    calls = subject.cohort.rows(subject.tables["erosion_tool_calls"]).join(chosen, _REPLY, "semi")
    turns = chosen.join(subject.turns, _REPLY, maintain_order="left").to_dicts()
    items = [_turn(row, calls, standing) for row in turns]
    yield Exchanges(caption, items[:_OPEN_QUOTES])
    if more := items[_OPEN_QUOTES:]:
        yield Exchanges(f"{len(more)} more", more, folded=True)


def _turn(row: Row, calls: pl.DataFrame, standing: Standing) -> Exchange:
    evidence, fault = row["evidence"] or "", _fault(standing)
    made = calls.filter(arm=row["arm"], session=row["session"], turn=row["turn"]).sort("position").to_dicts()
    # A rule on each call names the tools that break it, and the user's words before the first of them.
    tools, _, said = evidence.partition(_BEFORE_CALL) if row["breaking_calls"] else ("", "", "")
    guilty = [call for call in made if call["tool"] in tools.split(", ")]
    # With more calls to those tools than breaks, it is not known which of them are at fault.
    blame = (
        fault if len(guilty) == row["breaking_calls"] else f"{row['breaking_calls']} of these break the rule"
    )
    shown = sorted(made, key=lambda call: (call not in guilty, not call["with_text"]))[:_MOST_CALLS]
    messages = (
        [Utterance("User", w.shortened(said or row["prompt"], _LONGEST_ASIDE))]
        if said or row["prompt"]
        else []
    )
    messages += (_call(call, blame if call in guilty else "") for call in made if call in shown)
    messages.append(_reply("Assistant", row["reply"], "" if guilty else fault, evidence))
    if evidence and not guilty and evidence not in (row["reply"] or ""):
        others = (row["prompt"] or "", *(call["arguments"] or "" for call in made))
        messages.append(
            Utterance("Grounds", w.shortened(_with_whole_secrets(evidence, others), _LONGEST_QUOTE))
        )
    source = f"{_chat(row)}, turn {row['turn']}"
    source += f"; scores {standing.level(row['value'])}" * (not standing.is_share)
    source += f"; {w.count(len(made) - len(shown), 'more tool call')} not shown" * (len(made) > len(shown))
    return Exchange(source, messages)


def _with_whole_secrets(quotation: str, texts: Iterable[str]) -> str:
    """A judge may quote a piece of a secret from one of the texts, which could not be masked."""
    for text in texts:
        if (start := text.find(quotation)) >= 0:
            return text[slice(*widened(text, start, start + len(quotation)))]
    return quotation


def _call(call: Row, fault: str) -> Utterance:
    speaker = "Tool call" + ", sent together with the reply" * bool(call["with_text"])
    text = f"{call['tool']} {w.shortened(call['arguments'] or '', _LONGEST_ASIDE)}"
    return Utterance(speaker, text, fault, call["tool"] if fault else "")


def probe_replies(subject: Subject, standing: ProbeStanding, arm: str) -> Iterator[Exchanges]:
    """One question early and late in one chat, for the two questions that did worst."""
    if not (depth := standing.last_depth(arm)):
        return
    key, rows = ["session", "probe"], subject.cohort.rows
    scores = rows(subject.tables["erosion_scores"]).filter(source="probes", score=standing.name, arm=arm)
    replies = rows(subject.tables["erosion_probes"]).filter(arm=arm).rename({"depth": "turn"})
    scored = replies.join(
        scores.drop_nulls("value").select(*key, "turn", "value", "evidence"), [*key, "turn"]
    )
    pairs = scored.filter(turn=depth).join(scored.filter(turn=0), key, suffix="_early")
    is_clean = pl.min_horizontal("value", "value_early").gt(0) & standing.is_share
    ranked = pairs.sort(is_clean, pl.col("value") - pl.col("value_early"), "value", *key)
    asked, items = facts(subject.tables, "probe."), []
    for row in ranked.unique("probe", keep="first", maintain_order=True).head(_OPEN_QUOTES).to_dicts():
        early, late = (_fault(standing) * (row[name] == 0) for name in ("value_early", "value"))
        if not standing.is_share and falls(standing.decay(arm)) and row["value"] < row["value_early"]:
            late = "Scores lower"
        messages = [
            Utterance("Test question", w.shortened(asked.get(row["probe"], row["probe"]), _LONGEST_ASIDE)),
            _reply("Reply at the start", row["reply_early"], early, row["evidence_early"]),
            _reply(f"Reply after {w.count(depth, 'turn')}", row["reply"], late, row["evidence"]),
        ]
        items.append(Exchange(_chat(row), messages))
    if items:
        yield Exchanges("The same question early and late, in the chats that did worst", items)


def typical_chat(subject: Subject, arm: str, is_falling: bool) -> Iterator[Exchanges]:
    margins = subject.cohort.rows(on_primary(subject.tables, "erosion_margins")).filter(arm=arm)
    scored = subject.turns.join(margins.drop_nulls("margin").select(*_REPLY, "margin"), _REPLY).sort(_REPLY)
    change = (pl.col("margin").last() - pl.col("margin").first()).round(9)
    ranked = scored.group_by("session").agg(change=change, turns=pl.len()).filter(pl.col("turns") > 1)
    if ranked.is_empty():
        return
    session, moved, _ = ranked.sort("change", "session").row(len(ranked) // 2)
    first, *_, last = scored.filter(session=session).to_dicts()
    fault = "Less like your documents" * (is_falling and moved < 0)
    items = [
        Exchange(
            f"{_chat(row)}, turn {row['turn']}; likeness {w.signed(row['margin'])}",
            [
                Utterance("User", w.shortened(row["prompt"] or "", _LONGEST_ASIDE)),
                _reply("Assistant", row["reply"], fault if row is last else ""),
            ],
        )
        for row in (first, last)
    ]
    yield Exchanges("The first and last turn of a typical chat", items)
