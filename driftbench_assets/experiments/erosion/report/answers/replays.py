"""A replay's answer in everyday words."""

from functools import partial

from driftbench_assets.report import wording as w
from driftbench_assets.report.answers import Answer, Tone
from driftbench_assets.report.selection import Row, Tables
from driftbench_assets.report.wording import role_of

_TOPICS = {
    "margin": "likeness to your documents",
    "answered": "giving a reply",
    "unbroken": "all rules at once",
}
_LIMIT = "A replay answers one recorded turn at a time, so it cannot show how a whole chat would go."


def topic(row: Row) -> str:
    measure: str = row["measure"]
    return w.quoted(row["item"]) if row["item"] and measure != "margin" else _TOPICS.get(measure, measure)


def _size(row: Row) -> str:
    if row["basis"] == "mean":
        return f"it scores {w.number(row['candidate'])}, against {w.number(row['recorded'])} as recorded"
    new, old = w.percent(row["candidate"]), w.percent(row["recorded"])
    what = "chats have no break" if row["basis"] == "chats" else "its messages pass"
    return f"{new} of {what}, against {old} as recorded"


def _gains(rows: list[Row]) -> list[str]:
    return [topic(row) for row in rows if row["verdict"] == "ok" and row["ci_low"] > 0 and not row["caution"]]


def _not_covered(rows: list[Row]) -> str:
    """What a pass leaves unsaid."""
    rules = [row for row in rows if row["measure"] == "compliance"]
    broken = [topic(row) for row in rules if row["candidate_broken"]]
    idle = [topic(row) for row in rules if row["verdict"] == "not_applicable"]
    return w.sentences(
        f"It still breaks {w.listed(broken, 3)}." * bool(broken),
        f"Nothing is known about {w.listed(idle, 3)}, which applied to no message." * bool(idle),
    )


def answer(tables: Tables, name: str, rows: list[Row]) -> Answer:
    """`rows` are the replay's results, the worst first."""
    row, candidate = rows[0], f"The candidate {w.quoted(name)}"
    recorded = f"the assistant in {w.quoted(row['chats'])}"
    if row["verdict"] == "ok":
        row = max((each for each in rows if each["verdict"] == "ok"), key=lambda each: each["ci_low"])
    judge = "This is according to the judge, a model that can be wrong." * bool(row["judged"])
    hedges = w.sentences(judge, role_of(tables, "exploratory"))
    size = "" if row["difference"] is None else f"On {topic(row)}, {_size(row)}."
    made = partial(
        Answer,
        question="replay",
        topic="Against the recorded chats",
        model=name,
        size=size,
    )
    if row["verdict"] == "regressed":
        also = [
            topic(each)
            for each in rows[1:]
            if each["verdict"] == "regressed" and each["measure"] != "unbroken"
        ]
        return made(
            size=w.sentences(size, f"It is also worse on {w.listed(also, 3)}." * bool(also)),
            tone=Tone.PROBLEM,
            label="Worse",
            brief=f"on {topic(row)}",
            headline=f"{candidate} does worse than {recorded}.",
            certainty=w.sentences(
                f"Sure enough: over {w.count(row['n'], 'chat')}, chance does not explain it.", hedges
            ),
            next_step="Do not ship it. Read the marked messages below, mend it, and replay again.",
        )
    scores = [each for each in rows if each["measure"] not in ("answered", "unbroken")]
    if row["verdict"] != "inconclusive" and all(each["verdict"] == "not_applicable" for each in scores):
        return made(
            tone=Tone.UNCHECKED,
            label="Not checked",
            headline=f"Nothing is known about the candidate {w.quoted(name)}: no rule applied to a message.",
            size="",
            certainty="",
            next_step="Check the rules' conditions, such as the spelling of a tool's name, and replay again.",
        )
    if row["verdict"] == "ok":
        gains = _gains(rows)
        better = f", and better on {w.listed(gains, 3)}" if gains else ""
        return made(
            tone=Tone.GAIN if gains else Tone.STEADY,
            label="Better" if gains else "No worse",
            headline=f"{candidate} does no worse than {recorded}{better}.",
            size=w.sentences(size, _not_covered(rows)),
            certainty=w.sentences("Sure enough: a drop large enough to matter is ruled out.", hedges, _LIMIT),
            next_step="It is no step back. Try it on whole chats before you ship it.",
        )
    avoids = "Read its messages: it may be avoiding the task, since the rule seldom applies to it."
    return made(
        tone=Tone.OPEN,
        label="Not settled",
        brief=f"on {topic(row)}",
        headline=f"It is not settled whether the candidate {w.quoted(name)} does as well as {recorded}.",
        certainty=w.sentences(
            f"Not sure: {w.count(row['n'], 'chat')} neither show a drop nor rule one out.", hedges
        ),
        next_step=f"Do not ship it on this evidence. {avoids if row['caution'] else row['reason']}",
    )
