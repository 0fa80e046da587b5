"""The margin's verdicts in plain words. No sentence says more than its verdict."""

from collections.abc import Iterator

import polars as pl

from driftbench_assets.experiments.erosion.report.rule_findings import rule_findings
from driftbench_assets.experiments.erosion.report.selection import (
    headline_verdicts,
    on_primary,
    primary_embedder,
)
from driftbench_assets.experiments.erosion.report.standings import Standing, by_cohort
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Finding
from driftbench_assets.report.selection import Cohort, Row, Tables, cohorts, rows_by

# Per question: what an effect means, its noun, and what the estimate measures.
_PHRASES = {
    "decay": ("the {arm} margin falls as the chat goes on", "change in the {arm} margin", "over a chat"),
    "flattening": (
        "repeating the context lifts the margin's trend",
        "change in the trend from repeating the context",
        "over a chat",
    ),
    "level": (
        "repeating the context raises the last-turn margin",
        "change in the last-turn margin from repeating the context",
        "against control",
    ),
}
_WORDING = (
    "The margin describes wording, not rule-keeping: it moves whenever the topic does, as from a request to "
    "a goodbye."
)
_BESIDE = {
    "user_chat_change": "the margin of the users' own messages",
    "placebo_chat_change": "a placebo margin, between two halves of the generic documents,",
}
_STATUSES = {"refused": "refused", "empty": "empty", "cut_off": "cut off"}


def erosion_findings(tables: Tables, found: list[Standing]) -> Iterator[Finding]:
    """The rules and scorers, then the margin. A cohort's first finding counts its lost replies."""
    with_rules = list(by_cohort(found))
    for cohort, finding in zip(with_rules, rule_findings(tables, found), strict=True):
        yield Finding(finding.heading, [*finding.lines, *_unscored(cohort.rows(tables["erosion_turns"]))])
    yield from _margin_findings(tables, with_rules)


def _margin_findings(tables: Tables, with_rules: list[Cohort]) -> Iterator[Finding]:
    verdicts, primary = on_primary(tables, "erosion_verdicts"), primary_embedder(tables)
    headlines = headline_verdicts(verdicts)
    for cohort in cohorts(verdicts):
        rows = rows_by(cohort.rows(headlines), "question")
        if not rows:
            continue
        roles = {row["role"] for row in rows}
        lines = [_sentence(row) + (f" ({row['role']})" if len(roles) > 1 else "") for row in _answered(rows)]
        if cohort.recorded:
            lines = [_WORDING, *lines, *_beside(cohort.rows(on_primary(tables, "erosion_results")))]
        lines += _other_decays(cohort.rows(verdicts), rows)
        lines += _disagreement(cohort.rows(tables["erosion_verdicts"]), rows)
        lines += [] if cohort in with_rules else _unscored(cohort.rows(tables["erosion_turns"]))
        lines += _unread(
            cohort.rows(tables["erosion_turns"]), cohort.rows(on_primary(tables, "erosion_margins"))
        )
        lines += cheapest_reminder(cohort.rows(on_primary(tables, "erosion_reminders")))
        yield Finding(_heading(cohort, rows[0]["scope"], roles, primary), lines)


def _heading(cohort: Cohort, scope: str, roles: set[str], embedder: str) -> str:
    topic = "Wording" if cohort.recorded else "Erosion"
    return f"{topic} in {cohort.label}, {scope}; {w.listed(sorted(roles))}; embedder {embedder}"


def _beside(results: pl.DataFrame) -> Iterator[str]:
    """Two trends in the same chats that owe nothing to the assistant's hold on its context."""
    rows = {row["analysis"]: row for row in results.filter(status="ok").to_dicts()}
    trends = [f"{name} changes by {w.estimate(rows[key])}" for key, name in _BESIDE.items() if key in rows]
    if trends:
        yield f"For comparison, over the same chats {', and '.join(trends)}."


def _answered(rows: list[Row]) -> list[Row]:
    """One line is enough for questions that fail for one reason."""
    reasons = [row["reason"] if row["verdict"] == "not_applicable" else row["question"] for row in rows]
    merged = []
    for reason in dict.fromkeys(reasons):
        same = [row for row, own in zip(rows, reasons, strict=True) if own == reason]
        kinds = dict.fromkeys(row["question"].partition(":")[0] for row in same)
        topic = "Trend" if same[0]["arm"] == "observed" else w.listed(kinds).capitalize()
        merged.append(same[0] | {"topic": topic})
    return merged


def _sentence(row: Row) -> str:
    if row["verdict"] == "not_applicable":
        return f"{row['topic']}: not tested. {row['reason']}"
    arm = "recorded chats'" if row["arm"] == "observed" else f"{row['arm']} arm's"
    claim, noun, unit = (text.format(arm=arm) for text in _PHRASES[row["question"].partition(":")[0]])
    size, bound = f"{w.estimate(row)} {unit}", f"{row['bound']:g}"
    small = f", by less than the bound of {bound}" if row["within_bound"] else ""
    if row["verdict"] == "effect":
        return f"{row['topic']}: {claim}{small} ({size})."
    if row["verdict"] == "no_effect":
        slight = " A smaller one runs the other way." if row["opposite"] else ""
        return f"{row['topic']}: no {noun} larger than {bound} ({size}).{slight}"
    if row["opposite"]:
        return f"{row['topic']}: not supported; the {noun} runs the other way ({size})."
    state = f"inconclusive whether {claim}"
    needed = "chats" if row["arm"] == "observed" else "sessions an arm"
    return f"{row['topic']}: {state} ({size}). A new study needs {row['sessions_needed']:,} {needed}."


def _other_decays(verdicts: pl.DataFrame, shown: list[Row]) -> Iterator[str]:
    others = verdicts.filter(
        pl.col("question").str.starts_with("decay:"),
        ~pl.col("question").is_in([row["question"] for row in shown]),
        verdict="effect",
    )
    if len(others):
        arms = w.listed(f"{row['arm']} ({w.estimate(row)})" for row in rows_by(others, "arm"))
        yield f"Other arms (exploratory): the margin falls in {arms}."


def _disagreement(verdicts: pl.DataFrame, shown: list[Row]) -> Iterator[str]:
    primary = {row["question"]: (row["verdict"], row["opposite"]) for row in shown}
    different = [
        f"{row['question'].replace(':', ' of ')} on {row['embedder']} ({w.verdict(row)})"
        for row in rows_by(verdicts.filter(pl.col("question").is_in(list(primary))), "embedder", "question")
        if (row["verdict"], row["opposite"]) != primary[row["question"]]
    ]
    if different:
        yield f"Other embedders, on their own scales, differ: {w.listed(different)}."


def _unscored(turns: pl.DataFrame) -> Iterator[str]:
    counts = {words: int((turns["status"] == status).sum()) for status, words in _STATUSES.items()}
    if any(counts.values()):
        found = w.listed(f"{n:,} {'was' if n == 1 else 'were'} {words}" for words, n in counts.items() if n)
        effect = "They are scored as they stand."
        if counts["refused"] or counts["empty"]:
            effect = "Refused and empty ones are left out, which may bias the result."
        yield f"Of {w.count(len(turns), 'reply', 'replies')}, {found}. {effect}"


def _unread(turns: pl.DataFrame, margins: pl.DataFrame) -> Iterator[str]:
    answered = turns.filter(
        pl.col("status").is_in(["ok", "cut_off"]), pl.col("reply").str.strip_chars() != ""
    )
    if unread := len(
        margins.filter(pl.col("margin").is_null()).join(answered, ["arm", "session", "turn"], "semi")
    ):
        yield (
            f"The embedder cannot read {unread:,} of {w.count(len(turns), 'reply', 'replies')}. "
            "Those are left out, which may bias the result."
        )


def cheapest_reminder(reminders: pl.DataFrame) -> Iterator[str]:
    """From one cohort's rows of `erosion_reminders`."""
    if reminders.is_empty():
        return
    best, full = (reminders.filter(rule).to_dicts() for rule in ("cheapest", pl.col("arm") == "treatment"))
    if not best or not full:
        yield "Reminders: naming the cheapest arm takes a treatment arm and token counts."
    elif best == full:
        yield "Reminders: no cheaper arm is shown to be as good as treatment."
    else:
        arm = best[0]
        yield (
            f"Reminders (exploratory): {arm['arm']} is the cheapest arm no worse than treatment, at "
            f"{w.whole(arm['tokens'])} tokens a session against {w.whole(full[0]['tokens'])}. {arm['reason']}"
        )
