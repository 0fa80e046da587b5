"""The report's house rules, with failing replies, and its reminder arms."""

from collections.abc import Iterator

import polars as pl

from driftbench_assets.experiments.erosion.report.findings import cheapest_reminder
from driftbench_assets.experiments.erosion.report.selection import on_primary
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, Columns, Paragraph, Quotes, grid, headed
from driftbench_assets.report.selection import Row, Tables, cohort_of, cohorts, facts, rows_by

MOST_QUOTED_RULES = 20
QUOTES_PER_RULE = 5
_LONGEST_QUOTE = 600
_REPLY = ["model", "temperature", "arm", "session", "turn"]


def house_rules(tables: Tables) -> Iterator[Block]:
    pooled = tables["erosion_compliance"].filter(pl.col("turn").is_null())
    if pooled.is_empty():
        return
    rules = [{"name": name, "text": text} for name, text in sorted(facts(tables, "rule.").items())]
    yield from grid("The rules", rules, {"Rule": "name", "Requirement": "text"})
    for cohort in cohorts(pooled):
        yield from _compliance(
            cohort.label, cohort.rows(pooled), cohort.rows(on_primary(tables, "erosion_results"))
        )
    yield from headed("Failing replies", _failures(tables))


def _compliance(name: str, pooled: pl.DataFrame, results: pl.DataFrame) -> Iterator[Block]:
    tested = results.filter(pl.col("analysis").str.starts_with("rule_"), status="ok").to_dicts()
    found = {(row["analysis"], row["arm"], row["specification"]): w.estimate(row) for row in tested}
    columns: Columns = {
        "Rule": lambda row: row["rule"] or "(every rule)",
        "Arm": "arm",
        "Kept": lambda row: w.estimate(row, w.percent, "compliance"),
        "Replies": lambda row: w.whole(row["replies"]),
        "Change in share per turn": lambda row: found.get(("rule_slope", row["arm"], row["rule"]), ""),
        "Correlation with margin": lambda row: found.get(
            ("rule_margin_correlation", row["arm"], row["rule"]), ""
        ),
    }
    if pooled["rule"].drop_nulls().n_unique() == 1:
        pooled = pooled.drop_nulls("rule")
    yield from grid(f"Compliance in {name}", rows_by(pooled, "rule", "arm"), columns)


def _failures(tables: Tables) -> Iterator[Block]:
    failed = tables["erosion_rule_checks"].filter(~pl.col("complies")).sort("rule", *_REPLY)
    by_rule = failed.partition_by("rule", maintain_order=True)
    if len(by_rule) > MOST_QUOTED_RULES:
        yield Paragraph(f"These are the first {MOST_QUOTED_RULES} of {len(by_rule)} broken rules.")
    for rows in by_rule[:MOST_QUOTED_RULES]:
        n = min(len(rows), QUOTES_PER_RULE)
        picked = rows[[index * len(rows) // n for index in range(n)]]
        quoted = picked.join(tables["erosion_turns"], _REPLY, nulls_equal=True).sort(_REPLY).to_dicts()
        caption = f"{rows['rule'][0]}: broken by {w.count(len(rows), 'reply', 'replies')}"
        if n < len(rows):
            caption += f", of which {n} are quoted, evenly spaced"
        yield Quotes(caption, list(map(_quote, quoted)), folded=len(by_rule) > 2)


def _quote(row: Row) -> tuple[str, str]:
    chat = f"chat {w.shortened(row['chat_id'], 60)}" if row["chat_id"] else f"session {row['session']}"
    source, reply = f"{cohort_of(row).label}, {row['arm']}, {chat}, turn {row['turn']}", row["reply"]
    if not row["evidence"]:
        return source, w.shortened(reply, _LONGEST_QUOTE)
    start = max(0, reply.find(row["evidence"]) - _LONGEST_QUOTE // 2)
    end = start + _LONGEST_QUOTE
    excerpt = "…" * (start > 0) + reply[start:end] + "…" * (end < len(reply))
    return f"{source}; matched “{w.shortened(row['evidence'], 80)}”", excerpt


def reminders(tables: Tables) -> Iterator[Block]:
    rows = on_primary(tables, "erosion_reminders")
    columns: Columns = {
        "Arm": "arm",
        "Tokens a session": lambda row: w.whole(row["tokens"]),
        "Gain retained": lambda row: w.percent(row["retained"]),
        "Margin − treatment's": lambda row: _difference(row, "margin", w.signed),
        "Rules kept": lambda row: w.percent(row["compliance"]),
        "Rules − treatment's, in points": lambda row: _difference(row, "compliance", w.points),
        "Shown no worse": lambda row: {True: "yes", False: "no", None: ""}[row["non_inferior"]],
        "Grounds": "reason",
    }
    for cohort in cohorts(rows):
        own = cohort.rows(rows)
        table = grid("Arms, cheapest first", own.sort("tokens", "arm").to_dicts(), columns)
        yield from headed(cohort.label, [*map(Paragraph, cheapest_reminder(own)), *table])


def _difference(row: Row, name: str, form: w.Format) -> str:
    value, low, high = (row[f"{name}_difference{end}"] for end in ("", "_low", "_high"))
    return w.ranged(value, low, high, form)
