"""The replays in the findings and the report."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import polars as pl

from driftbench_assets.experiments.erosion.report.answers import replays as replay_answers
from driftbench_assets.experiments.erosion.sources import tables as t
from driftbench_assets.experiments.erosion.verdicts.comparing import CAVEAT
from driftbench_assets.report import wording as w
from driftbench_assets.report.chapter import Chapter
from driftbench_assets.report.document import (
    Block,
    Columns,
    Exchange,
    Exchanges,
    Finding,
    Paragraph,
    Utterance,
    grid,
)
from driftbench_assets.report.selection import Row, Tables
from driftbench_assets.report.study_sections import statuses

_VERDICTS = ("regressed", "inconclusive", "ok", "not_applicable")
_UNITS = {"chats": " of chats", "messages": " of messages", "mean": ""}
_MOST_LINES = 8
_EXAMPLES = 3
_STATUSES = "Replays: the candidate's messages. A tool call is a reply"
_METHOD = (
    "In a replay, the candidate was asked for each recorded assistant message on the recorded history, and "
    "no tool was executed.",
    "Its message and the recorded one were scored by the same code, and compared with the chat as the unit.",
    "Replays are exploratory.",
)


def _worst_first(rows: pl.DataFrame) -> list[Row]:
    def badness(row: Row) -> tuple[int, bool, bool, float]:
        drop = (row["difference"] or 0) / (row["tolerance"] or 1)
        return _VERDICTS.index(row["verdict"]), not row["caution"], row["measure"] == "unbroken", drop

    return sorted(rows.to_dicts(), key=badness)


def _value(row: Row, side: str) -> str:
    return w.number(row[side]) if row["basis"] == "mean" else w.percent(row[side])


def _difference(row: Row) -> str:
    return w.estimate(row, w.signed if row["basis"] == "mean" else w.fine_points, "difference")


def _line(row: Row) -> str:
    name = row["item"] or row["measure"]
    if row["verdict"] == "not_applicable":
        return f"{name}: applied to no message on either side."
    verb = "no break in " if row["basis"] == "chats" or row["measure"] == "unbroken" else ""
    verb = verb or ("kept in " if row["measure"] == "compliance" else "")
    bound = f"{row['tolerance']:g}" if row["basis"] == "mean" else f"{100 * row['tolerance']:g} points"
    verdict = f"no drop beyond {bound}" if row["verdict"] == "ok" else row["verdict"]
    line = (
        f"{name}: {verdict}{', according to the judge' * row['judged']}; {verb}"
        f"{_value(row, 'candidate')}{_UNITS[row['basis']]}, against {_value(row, 'recorded')} as recorded: "
        f"{_difference(row)}{' points' * (row['basis'] != 'mean')}."
    )
    if row["basis"] == "chats":
        line += (
            f" It applied to {w.count(row['candidate_applied'], 'message')} ({row['candidate_broken']:,} "
            f"broken), against {row['recorded_applied']:,} ({row['recorded_broken']:,})."
        )
    return line + " That is too few to pass: the candidate may be avoiding the task." * bool(row["caution"])


def _caveats(tables: Tables, name: str) -> Iterator[str]:
    if cut := len(tables[t.EROSION_REPLAYS.name].filter(model=name, side="candidate", status="cut_off")):
        yield f"{w.count(cut, 'message')} reached `max_tokens`, and may lack a call or an ending."
    if len(tables[t.EROSION_REPLAY_TOOLS.name].filter(model=name, source="inferred")):
        yield "Its tools were inferred from the log's calls, with no descriptions. Give yours in `tools`."


def _finding(tables: Tables, name: str, results: pl.DataFrame) -> Finding:
    asked = tables[t.EROSION_REPLAYS.name].filter(model=name, side="candidate")
    rows = [row for row in _worst_first(results) if row["measure"] != "answered" or row["candidate"] != 1]
    lines = list(map(_line, rows[:_MOST_LINES]))
    if len(rows) > _MOST_LINES:
        lines.append(f"The report has {len(rows) - _MOST_LINES:,} more.")
    if rows and rows[0]["verdict"] == "inconclusive" and not rows[0]["caution"]:
        lines.append(f"To settle {rows[0]['item'] or rows[0]['measure']}: {rows[0]['reason']}")
    lines += _caveats(tables, name)
    size = f"{w.count(len(asked), 'message')} in {w.count(asked['session'].n_unique(), 'chat')}"
    heading = f"{name} (T = {results['temperature'][0]:g}), a replay of {results['chats'][0]}: {size}"
    return Finding(heading, [*lines, CAVEAT])


def _said(row: Row) -> str:
    calls = (f"[calls {call['tool']}: {call['arguments']}]" for call in json.loads(row["tool_calls"]))
    return w.shortened("\n".join(filter(None, [row["reply"], *calls])), 1200)


def _new_breaks(tables: Tables, name: str, rule: str) -> Iterator[Block]:
    """The first step of a few chats at which only the candidate breaks the rule."""
    broken = tables[t.EROSION_REPLAY_SCORES.name].filter(model=name, score=rule, value=0)
    own = broken.filter(side="candidate").join(broken.filter(side="recorded"), ["session", "step"], "anti")
    first = own.sort("session", "step").unique("session", keep="first", maintain_order=True).head(_EXAMPLES)
    items = []
    for session, step in first.select("session", "step").iter_rows():
        pair = tables[t.EROSION_REPLAYS.name].filter(model=name, session=session, step=step)
        candidate, recorded = pair.sort("side").to_dicts()
        messages = [
            Utterance("User", w.shortened(recorded["user_message"], 1200)),
            Utterance("Recorded", _said(recorded)),
            Utterance("Candidate", _said(candidate), "Breaks the rule"),
        ]
        items.append(Exchange(f"Chat {recorded['chat_id']}, step {step}", messages))
    if items:
        yield Exchanges(f"Only {name} breaks {rule}", items)


def _evidence(tables: Tables, name: str, rows: list[Row]) -> Iterator[Block]:
    yield Paragraph(CAVEAT)
    columns: Columns = {
        "Checked": replay_answers.topic,
        "Recorded": lambda row: _value(row, "recorded"),
        "Candidate": lambda row: _value(row, "candidate"),
    }
    yield from grid("The scores of both sides; higher is better", rows, columns)
    for row in rows:
        if row["measure"] == "compliance":
            yield from _new_breaks(tables, name, row["item"])


def _section(tables: Tables, name: str, results: pl.DataFrame) -> Iterator[Block]:
    def applied(row: Row) -> str:
        return f"{w.whole(row['recorded_applied'])} and {w.whole(row['candidate_applied'])}"

    columns: Columns = {
        "Measure": lambda row: f"{row['measure']}, share{_UNITS[row['basis']]}".removesuffix(", share"),
        "Score": "item",
        "Recorded": lambda row: _value(row, "recorded"),
        "Candidate": lambda row: _value(row, "candidate"),
        "Difference": _difference,
        "Messages it applied to": applied,
        "Verdict": lambda row: row["verdict"].replace("_", " "),
        "Why": "reason",
    }
    rows = _worst_first(results)
    yield from grid(f"{name} against the recorded messages of {results['chats'][0]}", rows, columns)


def with_replays(chapter: Chapter, tables: Tables) -> Chapter:
    results = sorted(tables[t.EROSION_REPLAY_RESULTS.name].partition_by("model", as_dict=True).items())
    if not results:
        return chapter
    named = [(str(name), rows) for (name,), rows in results]
    asked = tables[t.EROSION_REPLAYS.name].filter(side="candidate")
    ranked = sorted(
        ((name, _worst_first(rows)) for name, rows in named),
        key=lambda each: _VERDICTS.index(each[1][0]["verdict"]),
    )
    answers = (
        replace(
            replay_answers.answer(tables, name, rows),
            caveats=list(_caveats(tables, name)),
            evidence=_evidence(tables, name, rows),
        )
        for name, rows in ranked
    )
    return replace(
        chapter,
        answers=[*answers, *chapter.answers],
        findings=[*(_finding(tables, *each) for each in named), *chapter.findings],
        results={
            "Replays": [block for each in named for block in _section(tables, *each)],
            **chapter.results,
        },
        statuses=chain(chapter.statuses, statuses(_STATUSES, asked, "arm")),
        methods=[*chapter.methods, _METHOD],
        result_tables=(*chapter.result_tables, t.EROSION_REPLAY_RESULTS.name),
    )
