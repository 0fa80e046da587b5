"""Which wording to ship, in plain words, from one cohort's rows of `schema_choices`."""

from collections.abc import Iterator

import polars as pl

from driftbench_assets.report import wording as w
from driftbench_assets.report.selection import Row

_MOST_NAMED = 2


def decision(choices: pl.DataFrame) -> Iterator[str]:
    """The decision, and then a line on the wordings that it does not name."""
    if choices.is_empty():
        return
    rows = choices.sort("estimate", "field", "variant", descending=[True, False, False]).to_dicts()
    several = choices["field"].n_unique() > 1
    chosen = [row for row in rows if row["recommended"]]
    rest = [row for row in rows if not row["recommended"]]
    worse = [row for row in reversed(rest) if row["verdict"] == "worse"]
    losing = {row["variant"] for row in worse}
    unsettled = [row for row in rest if row["verdict"] == "inconclusive" and row["variant"] not in losing]
    others = [
        *_named(worse, "worse", several),
        *_named([row for row in rest if row["verdict"] == "better"], "better", several),
        *_same(rest),
    ]
    if chosen:
        yield _ship(chosen, several)
        if names := sorted({row["variant"] for row in unsettled}):
            others.append(f"not settled for {w.listed((f'`{name}`' for name in names), 3)}")
        if others:
            yield f"Against yours, {'; '.join(others)}."
        return
    own = dict(choices.sort("field").select("field", "baseline_accuracy").iter_rows())
    right = w.listed((f"{w.percent(share)} right{_on(field, several)}" for field, share in own.items()), 3)
    reasons = "; ".join(others) or "no other wording is shown to be better"
    yield f"Keep yours{' for now' * bool(unsettled)} ({right}): {reasons}."
    if unsettled:
        yield _unsettled(unsettled, several)


def _on(field: str, several: bool) -> str:
    return f" on `{field}`" * several


def gain_text(row: Row) -> str:
    gain, low, high = (w.fine_points(row[name]) for name in ("estimate", "ci_low", "ci_high"))
    return f"{gain} points [{low}, {high}]"


def against_text(row: Row) -> str:
    return f"{w.percent(row['accuracy'])} against {w.percent(row['baseline_accuracy'])}"


def token_cost(row: Row) -> str:
    """A clause, if the wording costs anything."""
    extra = {"input": row["extra_tokens"], "output": row.get("extra_output_tokens")}
    parts = [
        w.count(abs(round(tokens)), f"{'more' if tokens > 0 else 'fewer'} {kind} token")
        for kind, tokens in extra.items()
        if tokens is not None and round(tokens)
    ]
    return f", for {w.listed(parts)} a call" if parts else ""


def _ship(rows: list[Row], several: bool) -> str:
    best = next(row for row in rows if row["verdict"] == "better")
    line = f"Ship `{best['variant']}`: {against_text(best)}{_on(best['field'], several)}, {gain_text(best)}"
    line += token_cost(best)
    if also := [f"`{row['field']}`" for row in rows if row["verdict"] == "better" and row is not best]:
        line += f". It is also better on {w.listed(also, 3)}"
    if unsure := [row for row in rows if row["verdict"] == "inconclusive"]:
        riskiest = min(unsure, key=lambda row: row["ci_low"])
        line += f". On `{riskiest['field']}` it is not settled: {gain_text(riskiest)}"
    return f"{line}."


def _named(rows: list[Row], verdict: str, several: bool) -> Iterator[str]:
    for row in rows[:_MOST_NAMED]:
        where = _on(row["field"], several)
        yield f"`{row['variant']}` is {verdict}{where} ({w.percent(row['accuracy'])}, {gain_text(row)})"
    if more := rows[_MOST_NAMED:]:
        names = (f"`{row['variant']}`{_on(row['field'], several)}" for row in more)
        yield f"{w.listed(names, 3)} {'is' if len(more) == 1 else 'are'} {verdict} too"


def _same(rows: list[Row]) -> Iterator[str]:
    differing = {row["variant"] for row in rows if row["verdict"] != "same"}
    if names := [f"`{name}`" for name in sorted({row["variant"] for row in rows} - differing)]:
        verb = "is" if len(names) == 1 else "are"
        yield f"{w.listed(names, 3)} {verb} as accurate, to within {100 * rows[0]['bound']:g} points"


def rounded_up(prompts: int) -> int:
    """To two digits, which is all that the approximation supports."""
    step: int = 10 ** max(len(str(prompts)) - 2, 0)
    return -(-prompts // step) * step


def _unsettled(rows: list[Row], several: bool) -> str:
    """About the most promising of them, which comes first."""
    row = rows[0]
    line = f"Not settled for `{row['variant']}`{_on(row['field'], several)}: "
    line += f"{against_text(row)}, {gain_text(row)}"
    ends = (("gain", row["ci_high"]), ("loss", -row["ci_low"]))
    if limits := [f"a {kind} over {w.fine_points(end).lstrip('+')}" for kind, end in ends if end < 0.995]:
        line += f", which rules out {' or '.join(limits)}"
    if needed := row["prompts_needed"]:
        line += f". About {rounded_up(needed):,} labelled prompts would settle it; there are {row['n']:,}"
    if names := sorted({other["variant"] for other in rows} - {row["variant"]}):
        line += f". Also open: {w.listed((f'`{name}`' for name in names), 3)}"
    return f"{line}."
