"""The margin's verdicts in plain words. No sentence says more than its verdict."""

from collections.abc import Iterator

import polars as pl

from driftbench_assets.experiments.erosion.cells import NO_CONTEXT
from driftbench_assets.experiments.erosion.report.fixes import fix_findings
from driftbench_assets.experiments.erosion.report.probe_findings import probe_findings
from driftbench_assets.experiments.erosion.report.probe_standings import probe_standings
from driftbench_assets.experiments.erosion.report.remedies import (
    LARGE_BOUND,
    corpus_distance,
    how_to_settle,
    ruled_out,
)
from driftbench_assets.experiments.erosion.report.rule_findings import rule_findings
from driftbench_assets.experiments.erosion.report.selection import (
    headline_verdicts,
    on_primary,
    primary_embedder,
)
from driftbench_assets.experiments.erosion.report.standings import Standing, by_cohort
from driftbench_assets.experiments.erosion.sources.probes import FLOOR
from driftbench_assets.experiments.erosion.verdicts.deciding import DISPUTED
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
    """The probes and the rules, whichever has a fall first, then what to do, then the margin."""
    with_rules, probed = list(by_cohort(found)), probe_standings(tables)
    rules = [
        Finding(finding.heading, [*finding.lines, *unscored(cohort.rows(tables["erosion_turns"]))])
        for cohort, finding in zip(with_rules, rule_findings(tables, found), strict=True)
    ]
    probes = list(probe_findings(tables, probed))
    rules_lead = any(each.worst.falls for each in found) and not any(each.falls for each in probed)
    yield from [*rules, *probes] if rules_lead else [*probes, *rules]
    yield from fix_findings(tables)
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
        open_ones = [row for row in rows if row["verdict"] == "inconclusive" and not row["opposite"]]
        probed = cohort.rows(tables["erosion_score_verdicts"]).filter(source="probes")
        if len(open_ones) == len(rows) and "effect" in probed["verdict"]:
            lines = [_left_to_the_probes(rows[0])]
        elif open_ones:
            lines.append(how_to_settle(tables, cohort, open_ones[0], primary))
        lines += large_bounds(tables, cohort, cohort.rows(headline_verdicts(tables["erosion_verdicts"])))
        if cohort.recorded:
            lines = [_WORDING, *lines, *other_trends(cohort.rows(on_primary(tables, "erosion_results")))]
        elif rows[0]["scope"] == "on these goals":
            users = cohort.rows(on_primary(tables, "erosion_results")).filter(analysis="user_chat_change")
            lines += other_trends(users.filter(arm=rows[0]["arm"]))
        lines += _other_decays(cohort.rows(verdicts), rows)
        lines += _disagreement(cohort.rows(tables["erosion_verdicts"]), rows)
        lines += [] if cohort in with_rules else unscored(cohort.rows(tables["erosion_turns"]))
        lines += unread(
            cohort.rows(tables["erosion_turns"]), cohort.rows(on_primary(tables, "erosion_margins"))
        )
        yield Finding(_heading(cohort, rows[0]["scope"], roles, primary), lines)


def _heading(cohort: Cohort, scope: str, roles: set[str], embedder: str) -> str:
    topic = "Wording" if cohort.recorded else "Erosion"
    return f"{topic} in {cohort.label}, {scope}; {w.listed(sorted(roles))}; embedder {embedder}"


def other_trends(results: pl.DataFrame) -> Iterator[str]:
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
    size, bound = f"{w.judged_estimate(row)} {unit}", f"{row['bound']:g}"
    small = f", by less than the bound of {bound}" if row["within_bound"] else ""
    if row["verdict"] == "effect":
        return f"{row['topic']}: {claim}{small} ({size})."
    if row["verdict"] == "no_effect":
        slight = " A smaller one runs the other way." if row["opposite"] else ""
        return f"{row['topic']}: no {noun} larger than {bound} ({size}).{slight}"
    if row["opposite"]:
        return f"{row['topic']}: not supported; the {noun} runs the other way ({size})."
    note = DISPUTED * (DISPUTED in row["reason"])
    return f"{row['topic']}: inconclusive whether {claim} ({size}).{note} {ruled_out(row, False)}"


def _left_to_the_probes(row: Row) -> str:
    """The chats' own turns change topic as they go, so they often say little."""
    return f"{_sentence(_answered([row])[0])} The probes are the sharper test."


def large_bounds(tables: Tables, cohort: Cohort, verdicts: pl.DataFrame) -> Iterator[str]:
    """`no_effect` says little where the bound is much of all that the embedder can tell apart."""
    contexts = cohort.rows(tables["erosion_score_verdicts"]).filter(reference=FLOOR)
    seeing = contexts.filter(pl.col("arm") != NO_CONTEXT, verdict="effect")["score"]
    advice = "" if cohort.recorded else " Probes show whether this margin sees the context at all."
    if len(contexts):
        advice = " The probes do not show that this margin sees the context at all."
    steady = verdicts.filter(verdict="no_effect").unique("embedder").sort("embedder")
    for embedder, bound in steady["embedder", "bound"].rows():
        distance = corpus_distance(tables, embedder)
        if distance and bound > LARGE_BOUND * distance and f"margin:{embedder}" not in seeing:
            yield (
                f"Caution: on {embedder}, the bound of {bound:g} is {w.percent(bound / distance)} of the "
                f"whole distance between your corpora ({w.number(distance)}), so “no change” could hide a "
                f"real loss.{advice}"
            )


def _other_decays(verdicts: pl.DataFrame, shown: list[Row]) -> Iterator[str]:
    others = verdicts.filter(
        pl.col("question").str.starts_with("decay:"),
        ~pl.col("question").is_in([row["question"] for row in shown]),
        verdict="effect",
    )
    if len(others):
        arms = w.listed(f"{row['arm']} ({w.judged_estimate(row)})" for row in rows_by(others, "arm"))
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


def unscored(turns: pl.DataFrame) -> Iterator[str]:
    counts = {words: int((turns["status"] == status).sum()) for status, words in _STATUSES.items()}
    if any(counts.values()):
        found = w.listed(f"{n:,} {'was' if n == 1 else 'were'} {words}" for words, n in counts.items() if n)
        effect = "They are scored as they stand."
        if counts["refused"] or counts["empty"]:
            effect = "Refused and empty ones are left out, which may bias the result."
        yield f"Of {w.count(len(turns), 'reply', 'replies')}, {found}. {effect}"
    if silent := turns.filter(pl.col("reply").str.strip_chars() == "", status="ok").height:
        yield (
            f"Of {w.count(len(turns), 'reply', 'replies')}, {silent:,} had tool calls and no text. "
            "Only rules with `when.tool`, `check` or `judge` score those."
        )


def unread(turns: pl.DataFrame, margins: pl.DataFrame) -> Iterator[str]:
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
