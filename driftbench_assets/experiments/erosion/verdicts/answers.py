"""The verdicts and means of every score in one frame of replies, whatever its times and units stand for."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.verdicts.deciding import Row, decide
from driftbench_assets.experiments.erosion.verdicts.evidence import Evidence, weigh
from driftbench_assets.experiments.erosion.verdicts.means import means
from driftbench_assets.experiments.erosion.verdicts.questions import (
    Question,
    all_questions,
    primary_questions,
)
from driftbench_assets.experiments.erosion.verdicts.replies import Replies, corrected_replies, replies_of
from driftbench_assets.experiments.erosion.verdicts.summaries import best_split
from driftbench_assets.stats.estimates import Floats
from driftbench_assets.stats.multiplicity import holm

PRIMARY = "primary"


@dataclass(frozen=True)
class Measured:
    name: str
    bound: float
    is_share: bool = True
    judged: bool = False
    is_rule: bool = True
    needs_context: bool = False
    """Whether it is there only to detect the context, as a margin is. A house rule matters in itself."""


@dataclass(frozen=True)
class Plan:
    """The scores and arms that were named in advance. Whatever else there is never changes their verdicts."""

    scores: Sequence[str]
    arms: Sequence[str]

    @property
    def primary(self) -> list[Question]:
        return primary_questions(self.arms)

    def family(self, score: str, question: Question) -> str:
        if question.kind == "context":
            return "contexts" if score in self.scores and question.arm in self.arms else "added"
        if score not in self.scores or not set(question.arms) <= set(self.arms):
            return "added"
        if question in self.primary:
            return PRIMARY
        return "decays" if question.kind == "decay" else "contrasts"


def _replies(rows: pl.DataFrame) -> Replies:
    def floats(name: str) -> Floats:
        return rows[name].cast(pl.Float64).to_numpy()

    columns = rows["unit"].to_numpy().astype(np.int64), floats("time"), floats("value")
    if "probability" not in rows.columns:
        return replies_of(*columns)
    return corrected_replies(*columns, rows["judged"].to_numpy(), floats("label"), floats("probability"))


def _basis(score: Measured, corrected: bool) -> str | None:
    return ("corrected" if corrected else "judge") if score.judged else None


def _split(replies: Replies, is_share: bool) -> Row:
    if not (found := best_split(replies)):
        return {}
    before, after = np.clip(found[1:], 0, 1).tolist() if is_share else found[1:]
    return {"split_turn": found[0], "before_split": before, "from_split": after}


def _remarks(
    score: Measured, question: Question, replies: Replies, failed: int, alpha: float, unit_chats: int
) -> str:
    remarks = ""
    if score.is_share and question.kind == "decay" and not replies.correction and len(replies.value):
        units = int(replies.present.sum())
        chats = units * unit_chats
        if replies.value.min() == 1:
            most = math.ceil(1000 * (1 - alpha ** (1 / units))) / 10
            remarks += f" No reply in {chats:,} chats breaks it, so at most {most:g}% of such chats would."
        elif replies.value.max() == 0:
            remarks += f" No reply in {chats:,} chats keeps it, so it has no room to fall."
    if failed:
        remarks += f" Replies left out because their judgment failed: {failed:,}."
    return remarks


def score_verdicts(
    frame: pl.DataFrame,
    scores: Sequence[Measured],
    alpha: float,
    paired: bool = False,
    plan: Plan | None = None,
    *,
    floor: str | None = None,
    unit_chats: int = 1,
) -> tuple[list[Row], list[Row]]:
    """Rows of `erosion_score_verdicts` and of `erosion_score_means`, without their cohort, role and scope.

    `frame` has score, arm, unit, time, value and status, as `erosion_scores` has the last two. Units are
    independent; if `paired`, the same unit in two arms is a pair. To correct a judge, it also has `judged`,
    and for the replies that were drawn, their `probability` and `label` (NULL for "does not apply").

    `floor` names an arm that each other is only tested against, at time 0. A unit has `unit_chats` chats.
    """
    arms = frame["arm"].unique().sort().to_list()
    tested = [arm for arm in arms if arm != floor]
    questions = all_questions(tested, floor if floor in arms else None)
    plan = plan or Plan([score.name for score in scores], tested)
    numbered = frame.with_columns(pl.col("unit").rank("dense") - 1).sort("unit", "time", "value")
    parts = numbered.partition_by("score", "arm", as_dict=True)
    families: dict[str, list[tuple[Measured, Question, Evidence, Row, str]]] = defaultdict(list)
    mean_rows = []
    for score in scores:
        rows = {arm: parts.get((score.name, arm), numbered.clear()) for arm in arms}
        replies = {arm: _replies(rows[arm]) for arm in arms}
        later = {arm: own.where(own.time > 0) for arm, own in replies.items()} if floor else replies
        failed = {arm: int((rows[arm]["status"] == "judge_failed").sum()) for arm in arms}
        for arm, own in replies.items():
            key = {"score": score.name, "arm": arm, "is_share": score.is_share}
            key |= {"basis": _basis(score, bool(own.correction))}
            mean_rows += [
                key | row | {"n": row["n"] * unit_chats} for row in means(own, score.is_share, alpha)
            ]
        for question in questions:
            # A chat that ended before its second round of probes says nothing of a later level.
            sides = later if question.kind == "level" else replies
            found, own = weigh(question, sides, alpha, paired, score.is_share), replies[question.arm]
            row: Row = {"score": score.name, "basis": _basis(score, found.corrected)}
            row |= _split(own, score.is_share) if question.kind == "decay" and found.estimate < 0 else {}
            lost = sum(failed[arm] for arm in question.arms)
            remarks = _remarks(score, question, own, lost, alpha, unit_chats)
            families[plan.family(score.name, question)].append((score, question, found, row, remarks))
    verdicts = []
    for family, members in families.items():
        # What is untestable or was removed counts as p = 1, so that losing it never helps the others.
        p_values = [1.0 if math.isnan(found.p_value) else found.p_value for _, _, found, _, _ in members]
        p_values += [1.0] * (len(plan.scores) * len(plan.primary) - len(members) if family == PRIMARY else 0)
        for (score, question, found, row, remarks), p in zip(members, holm(p_values), strict=False):
            decided = decide(question, found, p, len(p_values), score.bound, alpha, unit_chats)
            verdicts.append(row | decided | {"family": family, "reason": decided["reason"] + remarks})
    order = {score.name: position for position, score in enumerate(scores)}
    return sorted(verdicts, key=lambda row: order[row["score"]]), mean_rows
