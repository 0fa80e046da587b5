"""The paid step that judges the chats."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from driftbench_assets.engine.paid_checks import REPLY_CHECKS
from driftbench_assets.engine.step import Check, ModelCalls, Result, Settings, Step
from driftbench_assets.engine.work import Work
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import BY_CELL
from driftbench_assets.experiments.erosion.inputs import scorable_chats
from driftbench_assets.experiments.erosion.judging.answers import Judgment, judgment_gates
from driftbench_assets.experiments.erosion.judging.judge import Judge, JudgedRule, judged_rules, scores_of
from driftbench_assets.experiments.erosion.judging.planning import missing_calls
from driftbench_assets.experiments.erosion.judging.tables import EROSION_JUDGMENTS
from driftbench_assets.experiments.erosion.scores.rules import rule_checks
from driftbench_assets.experiments.erosion.scores.scoring import CellChats, rows_of
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.gate import Gate
from driftbench_assets.llm import reply_checks
from driftbench_assets.llm.replay import Asker
from driftbench_assets.llm.types import Reply
from driftbench_assets.study.settings import StudySettings


def _settings(workspace: Workspace) -> Settings:
    judge = workspace.once(Judge)
    return {
        "the judged rules": [rule.identity() for rule in judged_rules(workspace)],
        "the judge": [judge.identity(), judge.model.identity],
        "the context": judge.context,
        "seed": workspace.study.seed,
    }


class Asked(NamedTuple):
    rule: JudgedRule
    chats: CellChats
    replies: dict[int, Reply]
    """By the place in `chats.turns`."""


async def _ask(work: Work, asker: Asker) -> list[Asked]:
    chats, rules = scorable_chats(work), judged_rules(work.workspace)
    return [Asked(rule, chats, await rule.ask(chats.turns, asker, work.partition.key)) for rule in rules]


def _judgment_rows(chats: CellChats, judgments: Mapping[int, Judgment], keys: Sequence[str]) -> pl.DataFrame:
    places = pl.Series(list(judgments), dtype=pl.UInt32)
    types = {name: EROSION_JUDGMENTS.schema[name] for name in Judgment._fields}
    values = pl.DataFrame(list(map(tuple, judgments.values())), types, orient="row")
    return chats.rows.filter("scorable").select(pl.col(keys).gather(places)).hstack(values)


def judged(
    work: Work, asked: Sequence[Asked], further_keys: Sequence[str] = ()
) -> tuple[pl.DataFrame, pl.DataFrame, list[Gate]]:
    """The judgments, their rows of `erosion_scores`, and the checks on them."""
    keys = [*(column.name for column in t.REPLY_KEY), *further_keys]
    rows, scores, every = [], [], list[Judgment]()
    for rule, chats, replies in asked:
        found, count = rule.judgments(chats.turns, replies), len(chats.turns)
        failed = [place in found and found[place].answer is None for place in range(count)]
        scores.append(rows_of(chats, rule.name, scores_of(found, count), failed))
        rows.append(_judgment_rows(chats, found, keys).with_columns(rule=pl.lit(rule.name)))
        every += found.values()
    served = [reply for each in asked for reply in each.replies.values()]
    return pl.concat(rows), pl.concat(scores), gates_of(work, every, served)


def gates_of(work: Work, judgments: Sequence[Judgment], served: Sequence[Reply]) -> list[Gate]:
    return [
        *judgment_gates(judgments),
        reply_checks.output_limit_kept(served, work.workspace.once(Judge).max_tokens),
        reply_checks.one_served_model(served),
        reply_checks.one_endpoint(served),
    ]


CALLS = ModelCalls(
    "judge",
    _ask,
    missing_calls,
    shorten="Give the judged rules a smaller `window`, lower the chats' `max_tokens`",
    model=lambda workspace, partition: erosion_of(workspace.study).judge,
    activity="judging replies",
)


@Step(
    group="erosion",
    version=1,
    axis=BY_CELL,
    tables=(EROSION_JUDGMENTS, t.EROSION_RULE_CHECKS, t.EROSION_SCORES),
    checks=(
        Check("judgments_valid", "Few of the judge's replies are refused, cut off or invalid.", False),
        Check("quotations_found", "Most of the judge's quotations are in the messages that it saw.", False),
        *REPLY_CHECKS,
    ),
    needs=("erosion_turns",),
    settings=_settings,
    calls=CALLS,
    kinds=("llm", "parquet"),
)
def erosion_judgments(work: Work) -> Result:
    """Whether each reply keeps each rule in plain language. Asks the judge for what the ledger lacks."""
    judgments, scores, gates = judged(work, work.replay(_ask))
    frames = {
        EROSION_JUDGMENTS.name: judgments,
        t.EROSION_RULE_CHECKS.name: rule_checks(scores),
        t.EROSION_SCORES.name: scores,
    }
    return Result(frames, gates)


def steps(study: StudySettings, earlier: Sequence[Step]) -> list[Step]:
    return [erosion_judgments] if erosion_of(study).judged_rules else []
