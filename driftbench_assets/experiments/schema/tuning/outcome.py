"""A finished search as its tables, its files and its lines for the user."""

import json

from driftbench_assets.engine.step import Result
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.schema import tables as t
from driftbench_assets.experiments.schema.analysis_steps import accuracy_bound
from driftbench_assets.experiments.schema.inputs import inputs_of
from driftbench_assets.experiments.schema.report.tuning import lines
from driftbench_assets.experiments.schema.tuning.confirmation import confirmation_rows, earlier_tests
from driftbench_assets.experiments.schema.tuning.search import TEST_CELLS, HeldOutTest, Search
from driftbench_assets.experiments.schema.tuning.split import labelled_examples
from driftbench_assets.experiments.schema.tuning.wordings import (
    Wording,
    difference,
    reworded,
    reworded_original,
)
from driftbench_assets.experiments.schema.variants.normalising import normalise
from driftbench_assets.experiments.schema.variants.sources import read_raw_schema
from driftbench_assets.llm.ledger.queries import calls_of_cells
from driftbench_assets.llm.types import Json
from driftbench_assets.report.wording import one_line


def tuning_result(workspace: Workspace, search: Search, test: HeldOutTest | None) -> Result:
    trials = t.SCHEMA_TRIALS.frame(
        trial._asdict() | {"schema": json.dumps(search.variants[trial.wording].schema, ensure_ascii=False)}
        for trial in search.trials
    )
    rows: list[Json] = _test_rows(workspace, test) if test else [{"recommended": False}]
    tests = t.SCHEMA_TUNING.frame(row | {"wording": search.winner} for row in rows)
    notes, outputs = [one_line(line) for line in lines(tests, trials)], dict[str, bytes]()
    if search.unread_drafts:
        notes.append(f"{search.unread_drafts} of the writer's drafts were cut off or not the JSON asked for.")
    if search.winner and rows[0]["verdict"] == "better":
        outputs, remarks = _files(workspace, search.wordings[search.winner])
        notes += remarks
    return Result({t.SCHEMA_TUNING.name: tests, t.SCHEMA_TRIALS.name: trials}, outputs=outputs, notes=notes)


def _test_rows(workspace: Workspace, test: HeldOutTest) -> list[Json]:
    before, after = test.baseline, test.tuned
    parts = {
        (model, name): (before.by_prompt(model=model, field=name), after.by_prompt(model=model, field=name))
        for model, name in sorted(set(before.answers.select("model", "field").rows()))
    }
    # Copies too, since an earlier test may have used another form of a held-out prompt.
    labelled = {example.fingerprint for example in labelled_examples(inputs_of(workspace).prompts)}
    earlier = earlier_tests(calls_of_cells(workspace.ledger, TEST_CELLS), test.cell, labelled)
    overall = before.by_prompt(), after.by_prompt()
    rows = confirmation_rows(overall, parts, accuracy_bound(workspace), workspace.study.alpha, earlier)
    if before.input_tokens and after.input_tokens:
        rows[0]["extra_tokens"] = after.input_tokens - before.input_tokens
    return rows


def _files(workspace: Workspace, wording: Wording) -> tuple[dict[str, bytes], list[str]]:
    spec, notes = inputs_of(workspace).schema, []
    original = read_raw_schema(spec.baseline)
    baseline = normalise(original, spec.leave_out)
    tested, written = reworded(baseline.schema, wording), reworded_original(original, baseline, wording)
    if normalise(written, spec.leave_out).schema != tested:
        written = tested
        notes = ["Your schema could not be edited in place, so the file holds it as the study sent it."]
    files = {
        "tuning/schema.json": json.dumps(written, indent=2, ensure_ascii=False) + "\n",
        "tuning/schema.diff": difference(baseline.schema, tested),
    }
    return {name: text.encode() for name, text in files.items()}, notes
