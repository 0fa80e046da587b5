"""One log's shifts and segments, and the check that fails on a shift."""

from collections.abc import Sequence

import polars as pl

from driftbench_assets.engine.step import Result, Work
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.inputs import inputs_of
from driftbench_assets.experiments.erosion.scoring.outcomes import chat_outcomes
from driftbench_assets.experiments.erosion.verdicts.cohorts import house_scores
from driftbench_assets.experiments.erosion.verdicts.segments import segment_rows
from driftbench_assets.experiments.erosion.verdicts.shifts import shift_rows
from driftbench_assets.experiments.erosion.verdicts.tables import (
    EROSION_SEGMENTS,
    EROSION_SHIFT_TESTS,
    EROSION_SHIFTS,
    NO_SHIFT,
)
from driftbench_assets.gate import Gate
from driftbench_assets.report import wording as w
from driftbench_assets.report.selection import Row

_FAILING = ("shift", "unchecked")


def no_shift(tests: Sequence[Row], untimed: int) -> Gate:
    """It also fails where unknown chats could hide a shift. What was never tested has no value."""
    failed = [row for row in tests if row["verdict"] in _FAILING]
    told = sorted(failed or tests, key=lambda row: row["verdict"] not in ("shift", "not_tested"))
    left_out = f"Left out, as they have no time: {w.count(untimed, 'chat')}." if untimed else ""
    detail = w.sentences(*(row["reason"] for row in told), left_out)
    if all(row["verdict"] == "not_tested" for row in tests):
        return Gate(NO_SHIFT, True, None, None, detail, blocking=False)
    return Gate(NO_SHIFT, not failed, len(failed), 0, detail, blocking=False)


def _while_waiting(work: Work, rule: str) -> Row:
    """A judged rule that failed the check goes on failing it, or each new file would clear its alert."""
    store, waiting = work.workspace.store, "it is waiting for the judge."
    last = store.receipt(work.step.name, work.partition.key)
    if last and last.passed and store.is_whole(last):
        for row in store.read(last, EROSION_SHIFT_TESTS.name).filter(score=rule).to_dicts():
            if row["verdict"] in _FAILING:
                since = f" On the newer chats {waiting}"
                return {"verdict": "unchecked", "reason": row["reason"].removesuffix(since) + since}
    return {"reason": f"{w.quoted(rule)} could not be tested: {waiting}"}


def log_result(work: Work) -> Result:
    study, inputs, name = work.workspace.study, inputs_of(work.workspace), work.partition.model
    by = next(log.by for log in inputs.erosion.transcripts if log.name == name)
    specs, chats = [spec for spec in house_scores(inputs) if spec.is_share], work.read(t.EROSION_CHATS)
    scores = work.read(t.EROSION_SCORES, "source", "score", "session", "value", "status")
    is_watched = pl.col("score").is_in([spec.name for spec in specs])
    outcomes = chat_outcomes(scores.filter(is_watched, source="turns"), chats, by)
    shifts, tests = shift_rows(outcomes, specs, study.alpha)
    for spec, row in zip(specs, tests, strict=True):
        if spec.judged and spec.name not in scores["score"]:
            row |= _while_waiting(work, spec.name)
    segments = [
        EROSION_SEGMENTS.conform(
            segment_rows(
                outcomes.filter(score=spec.name), spec.bound, study.alpha, len(specs), study.analysis_seed
            ).with_columns(model=pl.lit(name), score=pl.lit(spec.name))
        )
        for spec in (specs if by else ())
    ]
    frames = {
        EROSION_SHIFTS.name: EROSION_SHIFTS.frame(row | {"model": name} for row in shifts),
        EROSION_SHIFT_TESTS.name: EROSION_SHIFT_TESTS.frame(row | {"model": name} for row in tests),
        EROSION_SEGMENTS.name: pl.concat([EROSION_SEGMENTS.frame(), *segments]),
    }
    times = chats["started_at"]
    return Result(frames, [no_shift(tests, times.null_count())] if tests and times.count() else [])
