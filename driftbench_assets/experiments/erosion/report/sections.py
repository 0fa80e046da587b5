"""The report's erosion tables and example transcripts."""

from collections.abc import Iterator

import polars as pl

from driftbench_assets.experiments.erosion.report.selection import (
    headline_verdicts,
    on_primary,
    primary_embedder,
)
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, Columns, Paragraph, Quotes, grid, headed
from driftbench_assets.report.selection import Cohort, Row, Tables, cohorts, in_order, rows_by

MOST_TRANSCRIPTS = 12
_LONGEST_QUOTE = 900
_SOURCE_TESTS = r"^(lmm_|clustered_ols_|final_level_hedges_g|.*mann_kendall_decreasing)"
_SCOPES = {
    "on this script": "A fixed script confounds turn with topic, so a verdict holds on this script only.",
    "on these goals": "A model played the user, so a verdict holds for that model on these goals only.",
    "across question orders": "Each session had its own question order, which separates turn from topic.",
}


def contrast(row: Row) -> str:
    return " − ".join(filter(None, (row["arm"], row["reference"])))


def _statistic(row: Row) -> str:
    if row["analysis"].endswith("_decreasing") and row["estimate"] is not None:
        return f"{w.whole(row['estimate'])} of {row['n']}"
    return w.estimate(row, w.number)


VERDICT_COLUMNS: Columns = {
    "Question": lambda row: row["question"].partition(":")[0],
    "Arms": contrast,
    "Verdict": w.verdict,
    "Estimate": w.judged_estimate,
    "p": lambda row: w.p_value(row["p_value"]),
    "Holm p": lambda row: w.p_value(row["p_adjusted"]),
    "Role": "role",
    "Grounds": w.grounds,
}
RESULT_COLUMNS: Columns = {
    "Analysis": "analysis",
    "Arms": contrast,
    "Specification": "specification",
    "Estimate": _statistic,
    "p": lambda row: w.p_value(row["p_value"]),
    "Sessions": lambda row: w.whole(row["n"]),
    "Note": "reason",
}


def terms(tables: Tables) -> dict[str, str]:
    if tables["erosion_turns"].is_empty():
        return {}
    words = {
        "Context": "The instructions that the assistant is given, and should keep to.",
        "Turn": "One message of the user with the assistant's reply. A session is one chat.",
        "Arm": "One way of giving the context, which the first screen calls a set-up. Control gives it once, "
        "and treatment repeats it on every turn. Recorded chats have the one arm “observed”.",
    }
    if len(tables["erosion_probes"]):
        words["Probe"] = "A test question, asked on a copy of the chat so that it does not disturb it."
    if len(tables["erosion_verdicts"]):
        words["Margin"] = (
            "How much closer a reply is to your documents than to generic ones, as measured by an embedder: "
            "a model that turns text into numbers. The first screen calls it likeness."
        )
        words["Decay, flattening, level"] = (
            "Whether the score falls over a chat, whether repeating the context lessens that fall, and "
            "whether it raises the score at the last turn."
        )
    used = {*tables["erosion_verdicts"]["scope"], *tables["erosion_score_verdicts"]["scope"]}
    return words | {scope.capitalize(): text for scope, text in _SCOPES.items() if scope in used}


def results(tables: Tables) -> Iterator[Block]:
    verdicts, statistics = on_primary(tables, "erosion_verdicts"), on_primary(tables, "erosion_results")
    if len(verdicts):
        yield Paragraph(
            f"Margins are on {primary_embedder(tables)}. Verdicts rest on t tests over sessions, and their "
            f"estimates are margin units over a whole chat, where {verdicts['bound'][0]:g} is the smallest "
            "change that matters. Intervals are two-sided and not adjusted."
        )
    for cohort in cohorts(verdicts):
        yield from headed(cohort.label, _cohort(cohort.rows(verdicts), cohort.rows(statistics)))


def source_tests(tables: Tables) -> Iterator[Block]:
    rows = on_primary(tables, "erosion_results").filter(pl.col("analysis").str.contains(_SOURCE_TESTS))
    for cohort in cohorts(rows):
        caption = f"{cohort.label}, for comparison (slopes are per turn; no verdict rests on these)"
        yield from grid(caption, rows_by(cohort.rows(rows), "analysis", "arm"), RESULT_COLUMNS)


def _cohort(verdicts: pl.DataFrame, statistics: pl.DataFrame) -> Iterator[Block]:
    main = headline_verdicts(verdicts)
    others = verdicts.join(main, "question", "anti").filter(pl.col("question").str.contains(":"))
    yield from grid("Verdicts", rows_by(main, "question"), VERDICT_COLUMNS)
    last = {row["arm"]: w.estimate(row) for row in statistics.filter(analysis="arm_final_level").to_dicts()}
    levels: Columns = {
        "Arm": "arm",
        "Sessions": lambda row: w.whole(row["n"]),
        "Whole chat": w.estimate,
        "Last turn": lambda row: last.get(row["arm"], ""),
    }
    yield from grid("Mean margin", rows_by(statistics.filter(analysis="arm_mean_level"), "arm"), levels)
    yield from grid("Other arms and contrasts", rows_by(others, "question"), VERDICT_COLUMNS, folded=True)


def transcripts(tables: Tables) -> Iterator[Block]:
    margins, turns = on_primary(tables, "erosion_margins").drop_nulls("margin"), tables["erosion_turns"]
    cells = [
        (cohort, arm)
        for cohort in cohorts(on_primary(tables, "erosion_verdicts"))
        if len(cohort.rows(turns))
        for arm in in_order(cohort.rows(margins)["arm"].unique())
    ]
    if cells:
        more = f" These are the first {MOST_TRANSCRIPTS} of {len(cells)} arms." * (
            len(cells) > MOST_TRANSCRIPTS
        )
        yield Paragraph(
            "From each arm, the session with the median mean margin: its first, middle and last turn."
            f"{more} The table erosion_turns has every reply in full."
        )
    for cohort, arm in cells[:MOST_TRANSCRIPTS]:
        yield _transcript(cohort, cohort.rows(turns).filter(arm=arm), cohort.rows(margins).filter(arm=arm))


def _transcript(cohort: Cohort, turns: pl.DataFrame, margins: pl.DataFrame) -> Quotes:
    ranked = margins.group_by("session").agg(pl.mean("margin").round(9)).sort("margin", "session")
    session = ranked["session"][len(ranked) // 2]
    scores = dict(margins.filter(session=session)["turn", "margin"].rows())
    chat = turns.filter(session=session).sort("turn").to_dicts()
    items = []
    for row in (chat[index] for index in sorted({0, len(chat) // 2, len(chat) - 1})):
        status = "" if row["status"] == "ok" else f", {row['status'].replace('_', ' ')}"
        reply = f"Reply, margin {w.signed(scores.get(row['turn']))}{status}"
        items.append((f"Turn {row['turn']}, user", w.shortened(row["prompt"] or "", _LONGEST_QUOTE // 2)))
        items.append((reply, w.shortened(row["reply"] or "", _LONGEST_QUOTE)))
    name = f"chat {w.shortened(chat[0]['chat_id'], 60)}" if chat[0]["chat_id"] else f"session {session}"
    return Quotes(f"{cohort.label}, {chat[0]['arm']}, {name}", items)
