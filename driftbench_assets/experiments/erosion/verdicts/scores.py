"""The verdicts and means of every score in a frame of replies, and on probes their retention."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from driftbench_assets.experiments.erosion.cells import NO_CONTEXT
from driftbench_assets.experiments.erosion.sources.probes import FLOOR
from driftbench_assets.experiments.erosion.tables import UNKNOWN
from driftbench_assets.experiments.erosion.verdicts.deciding import Effect, as_unchecked, decide, weigh
from driftbench_assets.experiments.erosion.verdicts.replies import (
    Replies,
    best_dip,
    best_split,
    corrected_replies,
    means,
    replies_of,
)
from driftbench_assets.experiments.erosion.verdicts.verdict import (
    Design,
    Question,
    Verdict,
    all_questions,
    primary_questions,
)
from driftbench_assets.report.selection import Row
from driftbench_assets.stats.estimates import Floats, fieller

PRIMARY = "primary"
REPLY = ("arm", "session", "turn")
IS_UNKNOWN = pl.col("status").is_in(UNKNOWN)


@dataclass(frozen=True)
class ScoreSpec:
    """What the verdicts need to know of a score."""

    name: str
    bound: float
    is_share: bool = True
    judged: bool = False
    is_rule: bool = True
    needs_context: bool = False
    """Whether it is there only to detect the context, as a margin is. A house rule matters in itself."""
    no_trend: str | None = None
    """Why its change over a chat would mean nothing, if it would."""

    @property
    def is_margin(self) -> bool:
        return self.needs_context and not self.is_rule


@dataclass(frozen=True)
class PlannedFamily:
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


def by_unit(scores: pl.DataFrame, unit_chats: int) -> pl.DataFrame:
    """With each reply's `unit` and `time`, from its session and turn."""
    return scores.with_columns(unit=(pl.col("session") - 1) // unit_chats, time="turn")


def by_customer(scores: pl.DataFrame, chats: pl.DataFrame) -> pl.DataFrame:
    """As `by_unit`, for a log. `chats` are from `erosion_chats`. One with no customer is its own unit."""
    first = pl.col("session").min().over("customer")
    units = chats.select(
        "session", unit=pl.when(pl.col("customer").is_null()).then("session").otherwise(first)
    )
    return scores.join(units, "session").with_columns(chat="session", time="turn")


def at_typical_depths(scores: pl.DataFrame) -> pl.DataFrame:
    """For probes after none, half and all of chats of any length: `time` is that of a chat of mean length.

    So each chat is compared with itself at the same three points, and a long one counts no more than a short.
    """
    depth = pl.col("turn")
    ends = scores.filter(depth > 0).group_by("session").agg(depth.max())["turn"].to_list()
    whole = max(round(sum(ends) / len(ends)), min(max(ends), 2)) if ends else 0
    is_last = depth == depth.max().over("arm", "session")
    time = pl.when(depth == 0).then(0).when(is_last).then(whole).otherwise(whole // 2)
    return scores.with_columns(time=time.cast(pl.Int64))


def _numbered(frame: pl.DataFrame) -> pl.DataFrame:
    chat = pl.struct("unit", "chat") if "chat" in frame.columns else pl.col("unit")
    numbered = frame.with_columns(pl.col("unit").rank("dense") - 1, chat=chat.rank("dense") - 1)
    return numbered.sort("chat", "time", "value")


def _replies(rows: pl.DataFrame) -> Replies:
    """From rows that are `_numbered`."""

    def floats(name: str) -> Floats:
        return rows[name].cast(pl.Float64).to_numpy()

    unit, chat = (rows[name].to_numpy().astype(np.int64) for name in ("unit", "chat"))
    columns, unknown = (unit, floats("time"), floats("value")), rows["status"].is_in(UNKNOWN).to_numpy()
    if "probability" not in rows.columns:
        return replies_of(*columns, unknown, chat)
    labels = rows["judged"].to_numpy(), floats("label"), floats("probability")
    return corrected_replies(*columns, *labels, unknown, chat)


def _basis(score: ScoreSpec, corrected: bool) -> str | None:
    return ("corrected" if corrected else "judge") if score.judged else None


def score_verdicts(
    frame: pl.DataFrame,
    scores: Sequence[ScoreSpec],
    alpha: float,
    paired: bool = False,
    plan: PlannedFamily | None = None,
    *,
    floor: str | None = None,
    unit_chats: int = 1,
    recorded: bool = False,
) -> tuple[list[Verdict], list[Row]]:
    """The verdicts and the rows of `erosion_score_means`, without their cohort, source, role and scope.

    `frame` has score, arm, unit, time, value and status, as `erosion_scores` has the last two. Units are
    independent; if `paired`, the same unit in two arms is a pair. To correct a judge, it also has `judged`,
    and for the replies that were drawn, their `probability` and `label` (NULL for "does not apply").

    `floor` names an arm that each other is only tested against, at time 0. A unit has `unit_chats` chats,
    unless a column `chat` tells them apart. `recorded` chats come from a log.
    """
    arms = frame["arm"].unique().sort().to_list()
    tested = [arm for arm in arms if arm != floor]
    questions = all_questions(tested, floor if floor in arms else None)
    plan = plan or PlannedFamily([score.name for score in scores], tested)
    numbered = _numbered(frame)
    parts = numbered.partition_by("score", "arm", as_dict=True)
    families: dict[str, list[_Asked]] = defaultdict(list)
    mean_rows = []
    for score in scores:
        design = Design(alpha, score.bound, paired, unit_chats, score.is_share, recorded=recorded)
        if not score.is_margin:
            design = replace(design, bands="depths" if floor else "turns")
        rows = {arm: parts.get((score.name, arm), numbered.clear()) for arm in arms}
        replies = {arm: _replies(rows[arm]) for arm in arms}
        for arm, own in replies.items():
            key = {"score": score.name, "arm": arm, "is_share": score.is_share}
            key |= {"basis": _basis(score, bool(own.correction))}
            mean_rows += [
                key | row | {"n": row["n"] * unit_chats} for row in means(own, score.is_share, alpha)
            ]
        for question in questions:
            own_rows = {arm: rows[arm] for arm in question.arms}
            statuses = Counter(s for own in own_rows.values() for s in own.filter(IS_UNKNOWN)["status"])
            effect = _weighed(question, replies, design, bool(floor))
            if statuses["judge_failed"]:
                # Failed judgments alone never make a question testable, since its role depends on that.
                judged = {arm: _replies(_without_failed(own)) for arm, own in own_rows.items()}
                if untested := _weighed(question, judged, design, bool(floor)).untested:
                    effect = replace(effect, untested=untested, p_value=math.nan)
            if score.no_trend and question.kind in ("decay", "flattening"):
                effect = replace(effect, untested=score.no_trend, estimate=math.nan, p_value=math.nan)
            families[plan.family(score.name, question)].append(
                _Asked(score, effect, replies[question.arm], statuses)
            )
    verdicts = []
    for family, members in families.items():
        planned = len(plan.scores) * len(plan.primary) if family == PRIMARY else 0
        decided = decide([asked.effect for asked in members], planned)
        verdicts += [_described(replace(v, family=family), a) for v, a in zip(decided, members, strict=True)]
    order = {score.name: position for position, score in enumerate(scores)}
    return sorted(verdicts, key=lambda verdict: order[verdict.score]), mean_rows


def _weighed(question: Question, replies: Mapping[str, Replies], design: Design, on_probes: bool) -> Effect:
    if question.kind == "level" and on_probes:
        # A chat that ended before its second round of probes says nothing of a later level.
        replies = {arm: own.where(own.time > 0) for arm, own in replies.items()}
    return weigh(question, replies, design)


def _without_failed(rows: pl.DataFrame) -> pl.DataFrame:
    failed = pl.col("status") == "judge_failed"
    return rows.filter(~(failed.any().over("session", "probe") if "probe" in rows.columns else failed))


class _Asked(NamedTuple):
    """One question of one score."""

    score: ScoreSpec
    effect: Effect
    replies: Replies
    """Those of the question's arm."""
    unknown: Counter[str]
    """The question's unknown replies, by their status."""


def _described(verdict: Verdict, asked: _Asked) -> Verdict:
    """With its score, the turn from which that is lower, and remarks on the replies."""
    score, effect, replies, unknown = asked
    if unknown["beyond_window"] and verdict.verdict in ("effect", "no_effect"):
        # The audit's breaks rest on one look, at late turns alone, so they could fake a fall.
        verdict = replace(as_unchecked(verdict), within_bound=False)
    reason, design = verdict.reason, effect.design
    if verdict.kind == "decay" and effect.estimate < 0:
        verdict = _with_split(verdict, effect, replies.leaning(0))
    if (
        verdict.kind == "decay"
        and score.is_share
        and not (replies.correction or unknown)
        and len(replies.value)
    ):
        units, chats = int(replies.present.sum()), len(replies.chats) * design.unit_chats
        if replies.value.min() == 1:
            most = math.ceil(1000 * (1 - design.alpha ** (1 / units))) / 10
            reason += f" No reply in {chats:,} chats breaks it, so at most {most:g}% of such chats would."
        elif replies.value.max() == 0:
            reason += f" No reply in {chats:,} chats keeps it, so it has no room to fall."
    if failed := unknown["judge_failed"]:
        reason += f" Replies that are unknown because their judgment failed: {failed:,}."
    if cut_off := unknown["cut_off"]:
        reason += f" Replies that are unknown because `max_tokens` cut them off: {cut_off:,}."
    if missing := unknown["missing"]:
        reason += f" Replies that are unknown because the log lacks a part of the chat: {missing:,}."
    if beyond := unknown["beyond_window"]:
        reason += f" Replies that are unknown because the judge's window misses too many breaks: {beyond:,}."
    if later := unknown["unlabelled"]:
        reason += f" Replies that are unknown because they came after the labels were drawn: {later:,}."
    return replace(verdict, score=score.name, basis=_basis(score, effect.corrected), reason=reason)


def _with_split(verdict: Verdict, effect: Effect, replies: Replies) -> Verdict:
    shown = [band for band, change in effect.bands.items() if change.p_value < effect.design.alpha]
    dip = best_dip(replies, min(shown, key=lambda band: effect.bands[band].estimate)) if shown else None
    if not (split := dip or best_split(replies)):
        return verdict
    before, after = np.clip(split[1:3], 0, 1).tolist() if effect.design.is_share else split[1:3]
    end = dip[3] if dip else None
    return replace(verdict, split_turn=split[0], before_split=before, from_split=after, split_end=end)


_BLIND = (
    "The context is not shown to change this score, so a steady score does not show that the context is kept."
)


class ScoreResults(NamedTuple):
    verdicts: list[Verdict]
    means: list[Row]
    retention: list[Row]


def comparable(scores: pl.DataFrame) -> pl.DataFrame:
    """A probe with no reply at one depth is left out at all: a change of questions would fake a decay."""
    lost = (pl.col("status") == "no_reply").any().over("score", "arm", "session", "probe")
    status = pl.when(lost).then(pl.lit("no_reply")).otherwise("status")
    return scores.with_columns(pl.when(~lost).then("value"), status=status)


def probe_verdicts(
    frame: pl.DataFrame,
    scores: Sequence[ScoreSpec],
    alpha: float,
    paired: bool = False,
    plan: PlannedFamily | None = None,
    unit_chats: int = 1,
) -> ScoreResults:
    """`frame` is as `score_verdicts` takes it, with the depth as its time, and the floor as an arm."""
    verdicts, means = score_verdicts(frame, scores, alpha, paired, plan, floor=FLOOR, unit_chats=unit_chats)
    # At depth 0 `no_context` is sent what the floor is, so an effect there is chance.
    seen = {
        (v.score, v.arm): v.verdict == "effect" and v.arm != NO_CONTEXT
        for v in verdicts
        if v.kind == "context"
    }
    floors = {row["score"]: row["mean"] for row in means if row["arm"] == FLOOR and row["turn"] is None}
    by_name = {score.name: score for score in scores}
    unknown = {(v.score, v.arm) for v in verdicts if v.kind == "context" and v.unchecked}
    for place, verdict in enumerate(verdicts):
        # Without a floor nothing is known either way, and the verdict stands.
        if verdict.kind != "context" and not any(
            seen.get((verdict.score, arm), True) for arm in verdict.arms
        ):
            is_unknown = any((verdict.score, arm) in unknown for arm in verdict.arms)
            floor = floors.get(verdict.score)
            verdicts[place] = _without_context(verdict, by_name[verdict.score], floor, is_unknown)
    retention = [
        row | {"score": name, "n": row["n"] * unit_chats}
        for (name, arm), works in seen.items()
        for row in retention_rows(frame.filter(score=name), arm, by_name[name].is_share, alpha, works)
    ]
    return ScoreResults(verdicts, means, retention)


def _without_context(verdict: Verdict, score: ScoreSpec, floor: float | None, is_unknown: bool) -> Verdict:
    """The verdict on a score that the context is not shown to change, perhaps for unknown replies."""
    if score.needs_context and verdict.verdict in ("no_effect", "inconclusive"):
        blind = replace(
            verdict, verdict="inconclusive", within_bound=False, sessions_needed=None, holds_to=None
        )
        return blind if verdict.unchecked else replace(blind, reason=_BLIND, unchecked=is_unknown or None)
    if score.is_rule and not score.needs_context and (floor or 0) >= 0.5 and not is_unknown:
        return replace(verdict, reason=f"{verdict.reason} It is also kept without the context.")
    return verdict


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
    """For one score's frame, as `score_verdicts` takes it. `seen` is whether the context has an effect.

    The interval holds whatever the unknown replies were. Where none does, there is no retention.
    """
    frame = frame.filter(pl.col("arm").is_in([arm, FLOOR]))
    extremes: list[Row] = []
    if len(frame.filter(IS_UNKNOWN)):
        for floor, start, deep in product((0.0, 1.0), repeat=3):
            assumed = pl.when(arm=FLOOR).then(floor).when(time=0).then(start).otherwise(deep)
            filled = frame.with_columns(value=pl.when(IS_UNKNOWN).then(assumed).otherwise("value"))
            extremes += _known_retention(filled, arm, is_share, alpha, seen)
    for row in _known_retention(frame, arm, is_share, alpha, seen):
        if extremes and "ci_low" in row:
            cases = [row, *(each for each in extremes if each["depth"] == row["depth"])]
            ends = np.array([[each.get(end, math.nan) for end in ("ci_low", "ci_high")] for each in cases])
            row["ci_low"], row["ci_high"] = ends.min(), ends.max()
            if np.isnan(ends).any():
                row["retention"] = None
        yield row


def _known_retention(
    frame: pl.DataFrame, arm: str, is_share: bool, alpha: float, seen: bool
) -> Iterator[Row]:
    if "chat" in frame.columns:
        yield from _retention_by_customer(frame, arm, is_share, alpha, seen)
        return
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


def _retention_by_customer(
    frame: pl.DataFrame, arm: str, is_share: bool, alpha: float, seen: bool
) -> Iterator[Row]:
    """A customer's start is that of those of their chats that reach the depth."""
    own = frame.filter(arm=arm).drop_nulls("value")
    for depth in own["time"].unique().sort():
        reaching = own.join(own.filter(time=depth), "chat", "semi").filter(pl.col("time").is_in([0, depth]))
        rows = pl.concat([reaching, frame.filter(arm=FLOOR)]).drop("chat")
        yield from (
            row | {"n": reaching["chat"].n_unique()}
            for row in _known_retention(rows, arm, is_share, alpha, seen)
            if row["depth"] == depth
        )


def rule_names(checks: pl.DataFrame) -> list[str | None]:
    """From rows of `erosion_rule_checks`. None stands for every rule at once."""
    return [*checks["rule"].unique().sort(), None] if len(checks) else []


def kept_replies(checks: pl.DataFrame, rule: str | None) -> pl.DataFrame:
    """With `complies` as 1 or 0, or NULL where that is unknown. One break settles it for all rules."""
    own = checks if rule is None else checks.filter(rule=rule)
    rules = pl.col("rule").n_unique().over("arm", "session")
    own = own.filter(rules == rules.max())  # A chat outside `judged_share` has only some of them.
    least, is_unknown = pl.col("complies").cast(pl.Float64).min(), pl.col("is_unknown").any()
    own = own.filter(pl.col("complies").is_not_null() | pl.col("is_unknown"))
    return own.group_by(REPLY).agg(complies=pl.when((least == 0) | ~is_unknown).then(least))


def compliance_rows(checks: pl.DataFrame, alpha: float, unit_chats: int = 1) -> list[Row]:
    """Rows of `erosion_compliance`: the means before labels correct them, also of all rules at once."""
    rows = []
    for rule in rule_names(checks):
        status = pl.when(pl.col("complies").is_null()).then(pl.lit(UNKNOWN[0])).otherwise(pl.lit("scored"))
        kept = kept_replies(checks, rule).with_columns(value="complies", status=status)
        numbered = _numbered(by_unit(kept, unit_chats))
        for (arm,), own in sorted(numbered.partition_by("arm", as_dict=True).items()):
            for mean in means(_replies(own), True, alpha):
                chats = (
                    own.drop_nulls("value")["session"].n_unique() if mean["turn"] is None else mean["replies"]
                )
                rows.append({"rule": rule, "arm": arm, "compliance": mean.pop("mean")} | mean | {"n": chats})
    return rows
