"""The chats behind an answer: their messages as they were, with the words or the call at fault marked."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from driftbench_assets.experiments.erosion.report.results import (
    CohortTables,
    MarginResult,
    ProbesResult,
    TurnsResult,
    falls,
    own_scores,
)
from driftbench_assets.experiments.erosion.sources.chat_rows import messages_in
from driftbench_assets.llm.types import Message
from driftbench_assets.masking import widened
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, Paragraph, QuotedTurn, QuotedTurns, Utterance
from driftbench_assets.report.selection import Row, facts, in_order, scan

BROKEN = "Breaks the rule"
_QUOTES_PER_RULE, _OPEN_QUOTES = 6, 2
_MOST_UTTERANCES = 10
_MOST_TRANSCRIPTS = 12
_LONGEST_QUOTE, _LONGEST_ASIDE, _LONGEST_RESULT = 600, 300, 120
_REPLY = ["arm", "session", "turn"]
_BEFORE_CALL = " after the user wrote: "
_SPEAKERS = {"user": "User", "system": "System", "tool": "Tool result"}


def tools_at_fault(evidence: str) -> list[str]:
    """The evidence of breaking calls names their tools, and then the user's words before the first."""
    return evidence.partition(_BEFORE_CALL)[0].split(", ")


def _turn_messages(data: CohortTables, arm: str, session: int, turn: int) -> list[Message]:
    return list(
        messages_in(
            scan(data.tables, "erosion_messages")
            .filter(data.cohort.is_own, arm=arm, session=session, turn=turn)
            .sort("position")
            .collect()
        )
    )


def utterances(
    messages: Sequence[Message],
    fault: str = "",
    evidence: str = "",
    breaking_calls: int | None = None,
    speaker: str = "Assistant",
) -> list[Utterance]:
    """Each text, call and result, in order. `evidence` and `breaking_calls` are those of a score.

    `fault` goes on the breaking calls, or else on the text that has the evidence, or else on all that the
    assistant wrote and called.
    """
    texts = [each.content for each in messages if each.role == "assistant" and each.content]
    tools = [call.name for message in messages for call in message.tool_calls]
    if breaking_calls:
        texts, tools = [], [name for name in tools if name in tools_at_fault(evidence)]
        if len(tools) != breaking_calls:  # It is not known which of the calls to those tools are at fault.
            fault = f"{breaking_calls} of these {'breaks' if breaking_calls == 1 else 'break'} the rule"
    elif fault and texts and tools and not evidence:
        fault += " (the turn as a whole)"
    elif texts:
        texts, tools = [text for text in texts if evidence in text] or texts, []
    found = []
    for message in messages:
        if message.role != "assistant":
            longest = _LONGEST_RESULT if message.role == "tool" else _LONGEST_ASIDE
            found.append(Utterance(_SPEAKERS[message.role], w.shortened(message.content, longest)))
        elif message.content or not message.tool_calls:
            found.append(
                _reply(speaker, message.content, fault if message.content in texts else "", evidence)
            )
        for place, call in enumerate(message.tool_calls):
            label = "Tool call" if speaker == "Assistant" else f"{speaker}, tool call"
            if message.content or place:
                label += ", in the same message"
            blame = (fault, call.name) if fault and call.name in tools else ()
            found.append(
                Utterance(label, f"{call.name} {w.shortened(call.arguments, _LONGEST_ASIDE)}", *blame)
            )
    return found


def exchange(source: str, found: Sequence[Utterance]) -> QuotedTurn:
    """Keeps, of a long turn, the user's words and what is at or nearest to the fault. Gaps are marked."""
    faults = [place for place, each in enumerate(found) if each.fault] or [len(found)]

    def distance(place: int) -> int:
        return 0 if found[place].speaker == "User" else min(abs(place - fault) for fault in faults)

    ranked = sorted(range(len(found)), key=lambda place: (distance(place), found[place].speaker != "User"))
    shown, after = [], 0
    for place in [*sorted(ranked[:_MOST_UTTERANCES]), len(found)]:
        if place > after:
            shown.append(Utterance("Left out", f"{place - after:,} of its texts, calls and results"))
        shown += found[place : place + 1]
        after = place + 1
    return QuotedTurn(source, shown)


def _reply(speaker: str, text: str | None, fault: str = "", evidence: str | None = None) -> Utterance:
    """A long reply is cut to the part around its evidence."""
    reply = text or ""
    if not (fault and evidence and evidence in reply):
        return Utterance(speaker, w.shortened(reply, _LONGEST_QUOTE), fault)
    start = max(0, reply.find(evidence) - _LONGEST_QUOTE // 2)
    start, end = widened(reply, start, start + _LONGEST_QUOTE)
    part = f"{'…' if start else ''}{reply[start:end]}{'…' if end < len(reply) else ''}"
    return Utterance(speaker, part, fault, evidence[: _LONGEST_QUOTE // 2])


def _chat_name(row: Row) -> str:
    name = w.shortened(row["chat_id"], 60) if row.get("chat_id") else row["session"]
    return f"Chat {name}" if row["temperature"] is None else f"Chat {name} of {w.quoted(row['arm'])}"


def _fault(score: TurnsResult | ProbesResult) -> str:
    return "" if not score.is_share else "The judge flags this" if score.judged else BROKEN


def worst_turns(score: TurnsResult, sessions: Sequence[int] | None = None) -> Iterator[QuotedTurns]:
    """From the arm that the answer is about: breaks spread evenly over its chats, or its lowest scores."""
    scores = own_scores(score.data.tables, score.cohort, score.name).filter(status="scored", arm=score.arm)
    rows = (scores.filter(value=0) if score.is_share else scores).sort("value", *_REPLY).collect()
    if sessions is not None:
        rows = rows.filter(pl.col("session").is_in(sessions))
    if score.is_share:
        n = min(len(rows), _QUOTES_PER_RULE)
        unfolded_first = sorted(range(n), key=lambda index: index not in (0, n // 2))
        picked = [index * len(rows) // n for index in unfolded_first]
        caption = f"{min(n, _OPEN_QUOTES)} of the {len(rows):,} turns that break it"
        caption += "" if sessions is None else " in these chats since that day"
    else:
        caption, picked = "The replies that score lowest", list(range(min(len(rows), _QUOTES_PER_RULE)))
    if not picked:
        return
    chosen = rows[picked].select(*_REPLY, "value", "evidence", "breaking_calls")
    turns = chosen.join(score.data.turns, _REPLY, maintain_order="left").to_dicts()
    items = [_scored_turn(score, row) for row in turns]
    yield QuotedTurns(caption, items[:_OPEN_QUOTES])
    if more := items[_OPEN_QUOTES:]:
        yield QuotedTurns(f"{len(more)} more", more, folded=True)


def _scored_turn(score: TurnsResult, row: Row) -> QuotedTurn:
    messages = _turn_messages(score.data, row["arm"], row["session"], row["turn"])
    evidence, breaks = row["evidence"] or "", row["breaking_calls"]
    found = utterances(messages, _fault(score), evidence, breaks)
    said = evidence.partition(_BEFORE_CALL)[2] if breaks else ""
    if said and not any(each.role == "user" and said in each.content for each in messages):
        found.insert(0, Utterance("User, in an earlier turn", said))
    if evidence and not breaks and not any(evidence in m.content for m in messages if m.role == "assistant"):
        texts = [
            *(each.content for each in messages),
            *(call.arguments for each in messages for call in each.tool_calls),
        ]
        found.append(Utterance("Grounds", w.shortened(_with_whole_secrets(evidence, texts), _LONGEST_QUOTE)))
    source = f"{_chat_name(row)}, turn {row['turn']}"
    return exchange(source if score.is_share else f"{source}; scores {score.level(row['value'])}", found)


def _with_whole_secrets(quotation: str, texts: Iterable[str]) -> str:
    """A judge may quote a piece of a secret from one of the texts, which could not be masked."""
    for text in texts:
        if (start := text.find(quotation)) >= 0:
            return text[slice(*widened(text, start, start + len(quotation)))]
    return quotation


def worst_probes(score: ProbesResult) -> Iterator[QuotedTurns]:
    """One question early and late in one chat, for the two questions that did worst."""
    if not (depth := score.last_depth(score.arm)):
        return
    key = ["session", "probe"]
    scores = score.data.rows("erosion_scores").filter(source="probes", score=score.name, arm=score.arm)
    replies = score.data.rows("erosion_probes").filter(arm=score.arm).rename({"depth": "turn"})
    scored = replies.join(
        scores.drop_nulls("value").select(*key, "turn", "value", "evidence"), [*key, "turn"]
    )
    pairs = scored.filter(turn=depth).join(scored.filter(turn=0), key, suffix="_early")
    is_clean = pl.min_horizontal("value", "value_early").gt(0) & score.is_share
    ranked = pairs.sort(is_clean, pl.col("value") - pl.col("value_early"), "value", *key)
    asked, items = facts(score.data.tables, "probe."), []
    for row in ranked.unique("probe", keep="first", maintain_order=True).head(_OPEN_QUOTES).to_dicts():
        early, late = (_fault(score) if row[name] == 0 else "" for name in ("value_early", "value"))
        if not score.is_share and falls(score.decay) and row["value"] < row["value_early"]:
            late = "Scores lower"
        messages = [
            Utterance("Test question", w.shortened(asked.get(row["probe"], row["probe"]), _LONGEST_ASIDE)),
            _reply("Reply at the start", row["reply_early"], early, row["evidence_early"]),
            _reply(f"Reply after {w.count(depth, 'turn')}", row["reply"], late, row["evidence"]),
        ]
        items.append(QuotedTurn(_chat_name(row), messages))
    if items:
        yield QuotedTurns("The same question early and late, in the chats that did worst", items)


def _with_margins(score: MarginResult) -> pl.DataFrame:
    margins = score.data.rows("erosion_margins").filter(embedder=score.embedder).select(*_REPLY, "margin")
    return score.data.turns.join(margins, _REPLY, "left").sort(_REPLY)


def _turn_with_margin(score: MarginResult, row: Row, fault: str = "") -> QuotedTurn:
    source = f"{_chat_name(row)}, turn {row['turn']}; likeness {w.signed(row['margin'])}"
    if row["status"] != "ok":
        source += f"; {row['status'].replace('_', ' ')}"
    messages = _turn_messages(score.data, row["arm"], row["session"], row["turn"])
    return exchange(source, utterances(messages, fault))


def typical_chat(score: MarginResult) -> Iterator[QuotedTurns]:
    """The chat whose margin has the median change."""
    scored = _with_margins(score).filter(arm=score.arm).drop_nulls("margin")
    change = (pl.col("margin").last() - pl.col("margin").first()).round(9)
    ranked = scored.group_by("session").agg(change=change, turns=pl.len()).filter(pl.col("turns") > 1)
    if ranked.is_empty():
        return
    session, moved, _ = ranked.sort("change", "session").row(len(ranked) // 2)
    first, *_, last = scored.filter(session=session).to_dicts()
    fault = "Less like your documents" if score.falls and moved < 0 else ""
    items = [_turn_with_margin(score, first), _turn_with_margin(score, last, fault)]
    yield QuotedTurns("The first and last turn of a typical chat", items)


def transcripts(margins: Sequence[MarginResult]) -> Iterator[Block]:
    turns = {score.cohort: _with_margins(score) for score in margins}
    cells = [
        (s, arm) for s in margins for arm in in_order(turns[s.cohort].drop_nulls("margin")["arm"].unique())
    ]
    if cells:
        more = f"These are the first {_MOST_TRANSCRIPTS} of {len(cells)} arms."
        about = w.sentences(
            "From each arm, the session with the median mean margin: its first, middle and last turn.",
            more if len(cells) > _MOST_TRANSCRIPTS else "",
            "The table erosion_messages has every message in full.",
        )
        yield Paragraph(about)
    for score, arm in cells[:_MOST_TRANSCRIPTS]:
        own = turns[score.cohort].filter(arm=arm)
        ranked = (
            own.group_by("session").agg(pl.mean("margin").round(9)).drop_nulls().sort("margin", "session")
        )
        chat = own.filter(session=ranked["session"][len(ranked) // 2]).to_dicts()
        items = [_turn_with_margin(score, chat[at]) for at in sorted({0, len(chat) // 2, len(chat) - 1})]
        yield QuotedTurns(f"{score.cohort.label}, {arm}", items, folded=True)
