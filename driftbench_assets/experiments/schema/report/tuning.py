"""What `tune` found, in plain words and as tables."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from driftbench_assets.experiments.schema.report.answers import accuracy, true_gain
from driftbench_assets.experiments.schema.report.decision import against_text, gain_text, token_cost
from driftbench_assets.report import wording as w
from driftbench_assets.report.answers import Answer, Tone
from driftbench_assets.report.document import Block, Columns, Finding, grid
from driftbench_assets.report.selection import Tables


def findings(tables: Tables) -> Iterator[Finding]:
    if len(tests := tables["schema_tuning"]):
        yield Finding("Tuning the schema's wording", list(lines(tests, tables["schema_trials"])))


def answers(tables: Tables) -> Iterator[Answer]:
    if (tests := tables["schema_tuning"]).is_empty():
        return
    row = tests.filter(pl.col("model").is_null()).row(0, named=True)
    answer = partial(Answer, question="tuning", topic="Search for a better wording", model="all models")
    size = "" if row["wording"] is None else f"With the search's winner, {accuracy(row)}{token_cost(row)}."
    gain = "" if row["wording"] is None else true_gain(row, "unseen prompt")
    if row["recommended"]:
        yield answer(
            tone=Tone.GAIN,
            label="Better wording",
            brief=against_text(row),
            headline="Ship the tuned wording: the search found a more accurate schema than yours.",
            size=size,
            certainty=f"Sure enough: it was tested on prompts that the search never saw. {gain}",
            next_step="Read the file that `driftbench tune` names, and put it in place of your schema.",
        )
        return
    losses = tests.filter(pl.col("model").is_not_null(), verdict="worse").to_dicts()
    doubt, step = "", "More labelled prompts give the search a better chance."
    if row["verdict"] == "better" and losses:
        places = (f"{w.quoted(loss['field'])} in {w.quoted(loss['model'])}" for loss in losses)
        size += f" But it is less accurate on {w.listed(places, 3)}."
        step = "If that loss is acceptable, test the winner among the study's candidates, on new prompts."
    elif row["verdict"] == "better":
        doubt = "An earlier search used the same prompts, so this is no confirmation."
        step = "To confirm the winner, test it among the study's candidates, on new prompts."
    yield answer(
        tone=Tone.OPEN,
        label="Nothing confirmed",
        headline="The search confirmed no better wording than yours.",
        size=size,
        certainty=w.sentences(gain, doubt),
        next_step=f"Keep yours. {step}",
    )


def lines(tests: pl.DataFrame, trials: pl.DataFrame) -> Iterator[str]:
    row = tests.filter(pl.col("model").is_null()).row(0, named=True)
    tried = w.count(trials["wording"].n_unique() - 1, "wording")
    if row["wording"] is None:
        yield f"Nothing better was found: none of {tried} beat yours in the search. Keep yours."
        yield "This search did not use the held-out prompts."
        return
    result = f"{against_text(row)} on {w.count(row['n'], 'held-out prompt')}, {gain_text(row)}"
    losses = tests.filter(pl.col("model").is_not_null(), verdict="worse").to_dicts()
    if row["recommended"]:
        yield f"Ship the tuned wording: {result}{token_cost(row)}."
    elif row["verdict"] != "better":
        yield f"Nothing better was found. The search's winner scored {result}. Keep yours."
    elif losses:
        places = (f"`{loss['field']}` in {loss['model']} ({gain_text(loss)})" for loss in losses)
        yield f"Keep yours: the tuned wording scored {result}, but is worse on {w.listed(places, 3)}."
    else:
        yield f"Not confirmed: the tuned wording scored {result}{token_cost(row)}."
    yield f"It was the best of {tried}: {row['wording']}."
    if earlier := row["earlier_tests"]:
        yield (
            f"These prompts were used by {w.count(earlier, 'earlier search', 'earlier searches')}, so this "
            "test is no confirmation. To confirm a wording, test it among the `candidates` on new prompts."
        )


def results(tables: Tables) -> Iterator[Block]:
    tests: Columns = {
        "Model": lambda row: row["model"] or "all",
        "Field": lambda row: row["field"] or "all",
        "Verdict": "verdict",
        "Tuned": lambda row: w.percent(row["accuracy"]),
        "Yours": lambda row: w.percent(row["baseline_accuracy"]),
        "Gain, in points": lambda row: w.estimate(row, w.fine_points),
        "Prompts": lambda row: w.whole(row["n"]),
    }
    rows = tables["schema_tuning"].drop_nulls("verdict").sort("model", "field").to_dicts()
    yield from grid("The winner on the held-out prompts", rows, tests)
    trials: Columns = {
        "Round": lambda row: str(row["round"]),
        "Wording": "wording",
        "Accuracy": lambda row: w.percent(row["accuracy"]),
        "Prompts": lambda row: w.whole(row["n"]),
        "Kept": lambda row: "kept" * row["kept"],
    }
    rows = tables["schema_trials"].sort("round", "accuracy", "wording", descending=True).to_dicts()
    yield from grid("The search, whose best figures are flattered", rows, trials, folded=True)
