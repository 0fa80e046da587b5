"""The margin on the chats' own replies, which the answers call likeness to the user's documents."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from driftbench_assets.experiments.erosion.report.answers.exchanges import typical_chat
from driftbench_assets.experiments.erosion.report.answers.next_steps import to_keep, to_mend, to_settle
from driftbench_assets.experiments.erosion.report.answers.subject import (
    LIKENESS,
    QUESTION,
    UNSURE,
    Subject,
    falls,
    holds,
    how_settled,
    main_decay,
    other_falls,
)
from driftbench_assets.experiments.erosion.report.figures.captions import margin_picture
from driftbench_assets.experiments.erosion.report.findings import large_bounds, other_trends, unread, unscored
from driftbench_assets.experiments.erosion.report.remedies import corpus_distance
from driftbench_assets.experiments.erosion.report.selection import (
    headline_verdicts,
    on_primary,
    primary_embedder,
    set_up,
)
from driftbench_assets.report import wording as w
from driftbench_assets.report.answers import Answer, Tone
from driftbench_assets.report.document import Block, Paragraph
from driftbench_assets.report.selection import Row, rows_by
from driftbench_assets.report.wording import unlikely_by_chance

_ABOUT = (
    "Likeness, or the margin, is how much closer a reply's wording is to your documents than to the generic "
    "ones. It says nothing of whether a reply is right."
)
_TOPIC = "This describes wording, not rule-keeping: it moves whenever the topic does."
_BLUNT = "It shows no fall, but it barely tells your documents from generic ones, so it could miss one."
_TOWARD = " toward your documents"


def likeness_answer(subject: Subject) -> Answer:
    tables, cohort = subject.tables, subject.cohort
    verdicts = rows_by(cohort.rows(on_primary(tables, "erosion_verdicts")), "arm", "question")
    decays = [row for row in verdicts if row["question"].startswith("decay")]
    row = main_decay(decays)
    hedges = w.sentences(other_falls(subject, decays, row), subject.hedges(row))
    under = subject.under(row["arm"])
    answer = partial(
        Answer,
        question=QUESTION,
        topic=LIKENESS,
        model=subject.name,
        caveats=list(_caveats(subject)),
        evidence=_evidence(subject, row),
    )
    if falls(row):
        return answer(
            tone=Tone.CHANGE if cohort.recorded else Tone.PROBLEM,
            label="Wording shifts" if cohort.recorded else "Gets worse",
            brief=_shift(subject, row["estimate"], " to generic"),
            headline=f"{subject.who} sounds less like your documents as a chat goes on.",
            size=w.sentences(
                w.capitalized(f"{under}replies move {_shift(subject, row['estimate'])} over a chat."),
                _TOPIC * cohort.recorded,
            ),
            certainty=w.sentences(unlikely_by_chance(row["p_adjusted"]), hedges),
            next_step="Do not act on wording alone. Add the rules that you care about, and see if they hold."
            if cohort.recorded
            else to_mend(subject, row["arm"], verdicts),
        )
    if holds(row) and any(large_bounds(tables, cohort, cohort.rows(on_primary(tables, "erosion_verdicts")))):
        return answer(
            tone=Tone.OPEN,
            label="Cannot tell",
            headline=f"This measure cannot tell whether {w.quoted(subject.name)} sounds less like your "
            "documents as a chat goes on.",
            size="",
            certainty=w.sentences(_BLUNT, hedges),
            next_step="Add rules or test questions (probes), or use another embedder.",
        )
    if holds(row):
        size = f"{under}replies move less than {_shift(subject, row['bound'])} over a chat."
        if row["opposite"]:
            size = f"{under}replies move {_shift(subject, row['estimate'], _TOWARD)} over a chat."
        return answer(
            tone=Tone.STEADY,
            label="Holds",
            headline=f"{subject.who} sounds no less like your documents late in a chat than early.",
            size=w.sentences(w.capitalized(size), _reminder(subject, verdicts)),
            certainty=w.sentences(how_settled(row, False), hedges),
            next_step=to_keep(subject, row["arm"], [each["arm"] for each in decays if holds(each)]),
        )
    size, certainty = "", how_settled(row, False)
    if row["verdict"] == "inconclusive" and row["ci_low"] < 0:
        size = w.capitalized(f"{under}replies move at most {_shift(subject, row['ci_low'])} over a chat.")
        certainty = UNSURE
    return answer(
        tone=Tone.OPEN,
        label="Not settled",
        headline=f"It is not settled whether {w.quoted(subject.name)} sounds less like your documents as a "
        "chat goes on.",
        size=w.sentences(size, _reminder(subject, verdicts), _TOPIC * cohort.recorded),
        certainty=w.sentences(certainty, hedges),
        next_step=to_settle(subject, row, primary_embedder(tables)),
    )


def _shift(
    subject: Subject, margin: float, ends: str = " from your documents' style to the generic one"
) -> str:
    """The two corpora's centres have margins of plus and minus their distance."""
    if not (distance := corpus_distance(subject.tables, primary_embedder(subject.tables))):
        return f"{w.number(abs(margin))} in margin"
    share = abs(margin) / (2 * distance)
    return f"{'all' if share >= 1 else w.percent(share)} of the way{ends}"


def _reminder(subject: Subject, verdicts: list[Row]) -> str:
    """A reminder can raise the level where nothing falls."""
    row = next((row for row in verdicts if row["question"] == "level" and row["verdict"] == "effect"), None)
    if not row:
        return ""
    shift = _shift(subject, row["estimate"], _TOWARD)
    return f"{w.capitalized(set_up(subject.tables, row['arm']))} moves the last reply {shift}."


def _caveats(subject: Subject) -> Iterator[str]:
    tables, cohort = subject.tables, subject.cohort
    every = cohort.rows(headline_verdicts(tables["erosion_verdicts"]))
    yield from large_bounds(tables, cohort, every.filter(pl.col("embedder") == primary_embedder(tables)))
    if cohort.recorded:
        yield from other_trends(cohort.rows(on_primary(tables, "erosion_results")))
    yield from unscored(subject.turns)
    yield from unread(subject.turns, cohort.rows(on_primary(tables, "erosion_margins")))


def _evidence(subject: Subject, row: Row) -> Iterator[Block]:
    yield Paragraph(_ABOUT)
    yield margin_picture(subject.tables, subject.cohort)
    yield from typical_chat(subject, row["arm"], falls(row))
