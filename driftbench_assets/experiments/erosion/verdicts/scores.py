"""The verdicts and means of every score in a frame of replies, and on probes their retention."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.cells import NO_CONTEXT
from driftbench_assets.experiments.erosion.sources.probes import FLOOR
from driftbench_assets.experiments.erosion.sources.tables import LOST
from driftbench_assets.experiments.erosion.verdicts.deciding import (
    Question,
    Row,
    all_questions,
    decide,
    primary_questions,
)
from driftbench_assets.experiments.erosion.verdicts.evidence import Evidence, weigh
from driftbench_assets.experiments.erosion.verdicts.replies import (
    Replies,
    best_split,
    corrected_replies,
    means,
    replies_of,
)
from driftbench_assets.stats.estimates import Floats, fieller, holm

PRIMARY = "primary"


@dataclass(frozen=True)
class ScoreSpec:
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


def _basis(score: ScoreSpec, corrected: bool) -> str | None:
    return ("corrected" if corrected else "judge") if score.judged else None


def _split(replies: Replies, is_share: bool) -> Row:
    if not (found := best_split(replies)):
        return {}
    before, after = np.clip(found[1:], 0, 1).tolist() if is_share else found[1:]
    return {"split_turn": found[0], "before_split": before, "from_split": after}


def _remarks(
    score: ScoreSpec, question: Question, replies: Replies, failed: int, alpha: float, unit_chats: int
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
    scores: Sequence[ScoreSpec],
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
    families: dict[str, list[tuple[ScoreSpec, Question, Evidence, Row, str]]] = defaultdict(list)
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


_BLIND = (
    "The context is not shown to change this score, so a steady score does not show that the context is kept."
)


class ProbeAnswers(NamedTuple):
    verdicts: list[Row]
    means: list[Row]
    retention: list[Row]


def comparable(scores: pl.DataFrame) -> pl.DataFrame:
    """A probe that a chat lost at one depth is left out at all: a change of questions would fake a decay."""
    lost = pl.col("status").is_in(list(LOST)).any().over("score", "arm", "session", "probe")
    return scores.with_columns(pl.when(~lost).then("value"))


def probe_answers(
    frame: pl.DataFrame,
    scores: Sequence[ScoreSpec],
    alpha: float,
    paired: bool = False,
    plan: Plan | None = None,
    unit_chats: int = 1,
) -> ProbeAnswers:
    """`frame` is as `score_verdicts` takes it, with the depth as its time, and the floor as an arm."""
    verdicts, means = score_verdicts(frame, scores, alpha, paired, plan, floor=FLOOR, unit_chats=unit_chats)
    # At depth 0 `no_context` is sent what the floor is, so an effect there is chance.
    seen = {
        (row["score"], row["arm"]): row["verdict"] == "effect" and row["arm"] != NO_CONTEXT
        for row in verdicts
        if row["reference"] == FLOOR
    }
    floors = {row["score"]: row["mean"] for row in means if row["arm"] == FLOOR and row["turn"] is None}
    by_name = {score.name: score for score in scores}
    for row in verdicts:
        # Without a floor nothing is known either way, and the verdict stands.
        visible = [seen.get((row["score"], arm), True) for arm in (row["arm"], row["reference"]) if arm]
        if row["reference"] != FLOOR and not any(visible):
            row |= _without_context(row, by_name[row["score"]], floors.get(row["score"]))
    retention = [
        row | {"score": name, "n": row["n"] * unit_chats}
        for (name, arm), works in seen.items()
        for row in retention_rows(frame.filter(score=name), arm, by_name[name].is_share, alpha, works)
    ]
    return ProbeAnswers(verdicts, means, retention)


def _without_context(row: Row, score: ScoreSpec, floor: float | None) -> Row:
    """What changes in a verdict on a score that cannot see the context."""
    if score.needs_context and row["verdict"] in ("no_effect", "inconclusive"):
        return {"verdict": "inconclusive", "within_bound": False, "sessions_needed": None, "reason": _BLIND}
    if score.is_rule and not score.needs_context and (floor or 0) >= 0.5:
        return {"reason": f"{row['reason']} It is also kept without the context."}
    return {}


_UNSEEN = 0.5
"""Over n squared, added to the variance of a share: chats that all agree do not make it certain."""


def retention(deep: Floats, start: Floats, floor: Floats, is_share: bool, alpha: float) -> Row:
    """From each unit's mean at a depth and at depth 0, and the means of the floor's own units."""
    n, base = len(start), floor.mean()
    if min(n, len(floor)) < 2 or start.mean() <= base:
        return {}
    top, bottom = deep.mean() - base, start.mean() - base
    own = np.cov(deep, start) / n + np.eye(2) * is_share * _UNSEEN / n**2
    shared = floor.var(ddof=1) / len(floor) + is_share * _UNSEEN / len(floor) ** 2
    low, high = fieller(top, bottom, own + shared, min(n, len(floor)) - 1, alpha)
    return {"retention": top / bottom, "ci_low": low, "ci_high": high}


def retention_rows(frame: pl.DataFrame, arm: str, is_share: bool, alpha: float, seen: bool) -> Iterator[Row]:
    """For one score's frame, as `score_verdicts` takes it. `seen` is whether the context has an effect."""
    means = frame.drop_nulls("value").group_by("arm", "unit", "time").agg(pl.col("value").sort().mean())
    means = means.sort("time", "unit")
    floor, own = means.filter(arm=FLOOR)["value"].to_numpy(), means.filter(arm=arm)
    both = own.join(own.filter(time=0).select("unit", start="value"), "unit", maintain_order="left")
    for (depth,), units in both.group_by("time", maintain_order=True):
        deep, start = units["value"].to_numpy(), units["start"].to_numpy()
        row: Row = {"arm": arm, "depth": depth, "n": len(units), "mean": deep.mean(), "start": start.mean()}
        row["floor"] = floor.mean() if len(floor) else math.nan
        if seen:
            row |= retention(deep, start, floor, is_share, alpha) if depth else {"retention": 1.0}
        yield row
