"""What the tables hold on each score of each cohort: its verdicts, its means, and the arm to speak of."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import polars as pl

from driftbench_assets.experiments.erosion.cells import DIAGNOSTIC_ARMS, NO_CONTEXT
from driftbench_assets.experiments.erosion.report.selection import primary_embedder
from driftbench_assets.experiments.erosion.sources.probes import FLOOR
from driftbench_assets.experiments.erosion.sources.replays.cells import ARM
from driftbench_assets.experiments.erosion.sources.turns import count_answers, turn_outlines, turn_statuses
from driftbench_assets.experiments.erosion.verdicts.verdict import Verdict, verdicts_in
from driftbench_assets.report import wording as w
from driftbench_assets.report.selection import Cohort, Tables, cohorts, facts, in_order, rank, rows_by, scan
from driftbench_assets.stats.estimates import holm
from driftbench_assets.study.cells import make_key

LARGE_BOUND = 0.1
"""A margin's bound is large above this share of the distance between the corpora."""
_DISPLACES_CONTROL = 0.01
MANY_UNANSWERED = 0.1
"""With this share of the users' messages unanswered, no finding says that all is well."""
AMONG_MODELS = "It seems to get worse late in a chat, though among several models that may be chance."
_FALLS, _UNMEASURED, _BROKEN, _UNKNOWN, _NO_NEWS = range(5)
_Result = TypeVar("_Result", bound="ScoreResult")


def falls(decay: Verdict | None) -> bool:
    """By an amount that may matter."""
    return decay is not None and decay.verdict == "effect" and not decay.within_bound


def holds(decay: Verdict | None) -> bool:
    """Any fall is shown to be too small to matter, or there is a rise."""
    if decay is None or falls(decay):
        return False
    return decay.verdict in ("effect", "no_effect") or bool(decay.opposite)


def dip(decay: Verdict) -> str:
    """The turns of a fall that is made good later."""
    first, last = decay.split_turn, decay.split_end
    return f"turn {first}" if first == last else f"turns {first} to {last}"


def deployable(arms: Iterable[str]) -> list[str]:
    """Without the diagnostic arms, unless there are no others."""
    names = list(arms)
    return [arm for arm in names if arm not in DIAGNOSTIC_ARMS] or names


@dataclass(frozen=True)
class CohortTables:
    """The warehouse, as far as it is about one cohort."""

    tables: Tables
    cohort: Cohort

    def rows(self, table: str) -> pl.DataFrame:
        return self.cohort.rows(self.tables[table])

    @cached_property
    def turns(self) -> pl.DataFrame:
        return turn_outlines(self.tables, self.cohort.is_own)

    @cached_property
    def arms(self) -> list[str]:
        return in_order(self.turns["arm"].unique())

    @cached_property
    def name(self) -> str:
        return self.cohort.name_among(cohorts(turn_statuses(self.tables)))

    @cached_property
    def lost_replies(self) -> int:
        losses = self.rows("erosion_losses").filter(pl.col("part").is_in(["reply", "any"]))
        return losses.join(self.turns, ["session", "turn"], "anti").n_unique(["session", "turn"])

    @cached_property
    def unanswered(self) -> dict[str, tuple[int, int]]:
        """By arm: how many of the users' messages got no text, and of how many."""
        chats, found = self.rows("erosion_chats"), {}
        for arm in self.arms:
            counts = count_answers(self.turns.filter(arm=arm), chats)
            asked, answered = (int(counts[name].sum()) for name in ("asked", "answered"))
            found[arm] = asked - answered, asked
        return found


class Counts(NamedTuple):
    """Of rows in `erosion_scores`, so a judged rule's breaks are the judge's own."""

    replies: int = 0
    chats: int = 0
    scored: int = 0
    scored_chats: int = 0
    failed: int = 0
    cut_off: int = 0
    lost: int = 0
    """Refused or empty."""
    breaks: int = 0
    breaking_chats: int = 0
    breaking_calls: int = 0
    missing: int = 0
    """Those that need something that the log lacks."""
    unsampled_chats: int = 0
    """Those outside `judged_share`, which are in no other count."""
    beyond_window: int = 0
    """Those that the judge passed within a window that its audit shows to miss too many breaks."""

    def of_chats(self, number: int) -> str:
        return w.count(number, "sampled chat" if self.unsampled_chats else "chat")

    @property
    def unknown(self) -> int:
        return self.failed + self.cut_off + self.missing + self.beyond_window


class Mean(NamedTuple):
    mean: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    basis: str | None = None


@dataclass(frozen=True, kw_only=True)
class ScoreResult:
    """One score in one cohort, from one source."""

    data: CohortTables
    name: str
    verdicts: list[Verdict]
    is_share: bool = False
    judged: bool = False
    embedder: str | None = None
    """That of a margin."""
    counts: dict[str, Counts] = field(default_factory=dict)
    """By arm."""

    @property
    def cohort(self) -> Cohort:
        return self.data.cohort

    @cached_property
    def decays(self) -> dict[str, Verdict]:
        return {each.arm: each for each in self.verdicts if each.kind == "decay"}

    @cached_property
    def arm(self) -> str:
        """The arm that the answer is about."""
        return self._main_decay().arm

    @property
    def decay(self) -> Verdict | None:
        return self.decays.get(self.arm)

    @property
    def falls(self) -> bool:
        return falls(self.decay)

    @property
    def is_measured(self) -> bool:
        return True

    @property
    def is_broken(self) -> bool:
        return False

    @property
    def is_blind(self) -> bool:
        """Whether the context could be lost and the score not show it."""
        return False

    def holds_in(self, arm: str) -> bool:
        return holds(self.decays.get(arm))

    def is_unchecked_in(self, arm: str) -> bool:
        """Whether the answer depends on replies whose score is unknown."""
        return arm in self.decays and bool(self.decays[arm].unchecked)

    def unanswered(self, arm: str) -> tuple[int, int]:
        """How many messages got no answer, and of how many. What a log lacks counts, but for a share."""
        unanswered, asked = self.data.unanswered.get(arm, (0, 0))
        if self.is_share or not self.cohort.recorded:
            return unanswered, asked
        lost = self.data.lost_replies
        return max(unanswered + lost, self.counts.get(arm, Counts()).lost), asked + lost

    def is_silent_in(self, arm: str) -> bool:
        """Whether so many messages got no answer that the rest give no all-clear."""
        unanswered, asked = self.unanswered(arm)
        return unanswered > 0 and unanswered >= MANY_UNANSWERED * asked

    def has_gaps_in(self, arm: str) -> bool:
        return self.is_unchecked_in(arm) or self.is_silent_in(arm)

    @property
    def total(self) -> Counts:
        return Counts(*map(sum, zip(*self.counts.values(), strict=True)))

    @property
    def is_on_chat(self) -> bool:
        """Whether it has one score for each chat, and none for a turn."""
        return self.name in facts(self.data.tables, "rule_scope.")

    @property
    def unit(self) -> str:
        return "chat" if self.is_on_chat else "turn"

    def breakers(self, arm: str) -> str:
        """Such as "19 tool calls in 7 chats"."""
        counts = self.counts[arm]
        chats, what = counts.of_chats(counts.breaking_chats), w.count(counts.breaks, "reply", "replies")
        if counts.breaking_calls:
            is_per_message = self.name in facts(self.data.tables, "rule_per_message.")
            what = w.count(counts.breaking_calls, "message" if is_per_message else "tool call")
        return chats if self.is_on_chat else f"{what} in {chats}"

    def level(self, value: float | None) -> str:
        return w.percent(value) if self.is_share else w.number(value)

    def change(self, verdict: Verdict) -> str:
        """Its estimate, with the interval unless that seems to contradict it."""
        if not self.is_share or verdict.estimate is None:
            return w.judged_estimate(vars(verdict))
        value, _, interval = w.judged_estimate(vars(verdict), w.fine_points).partition(" ")
        return f"{value} points {interval}".strip()

    def bound(self, verdict: Verdict) -> str:
        if not self.is_share:
            return f"{verdict.bound:g}"
        return "1 point" if verdict.bound == 0.01 else f"{100 * verdict.bound:g} points"

    def _main_decay(self) -> Verdict:
        """With many arms one falls by chance, so it takes more to displace control."""
        decays = list(self.decays.values())
        tested = [each for each in decays if each.verdict != "not_applicable"] or decays
        found = [self.decays[arm] for arm in deployable(each.arm for each in tested)]
        control = next((each for each in found if each.arm == "control"), None)
        if control and not falls(control):
            found = [v for v in found if falls(v) and (v.p_adjusted or 0) < _DISPLACES_CONTROL] or [control]
        return min(found, key=lambda v: (v is not control, not falls(v), holds(v), v.estimate or 0))


@dataclass(frozen=True, kw_only=True)
class TurnsResult(ScoreResult):
    """A rule or scorer on the chats' own replies."""

    pooled: dict[str, Mean]
    """By arm, over all turns."""

    @cached_property
    def arm(self) -> str:
        """The worst that was measured. Nobody deploys a diagnostic arm, so that is the last resort."""

        def never_applied(arm: str) -> bool:
            return self.pooled[arm].mean is None and not self.has_gaps_in(arm)

        return min(
            self.counts, key=lambda arm: (never_applied(arm), arm in DIAGNOSTIC_ARMS, self.urgency(arm))
        )

    def urgency(self, arm: str) -> tuple[int, float]:
        decay, mean = self.decays.get(arm), self.pooled[arm].mean
        if decay and falls(decay):
            return _FALLS, (decay.estimate or 0) / (decay.bound or 1)
        if mean is None:
            return (_UNKNOWN if self.has_gaps_in(arm) else _UNMEASURED), 0
        if self.is_share and (mean < 1 or self.counts[arm].breaks):
            return _BROKEN, mean
        if self.has_gaps_in(arm):
            return _UNKNOWN, 0
        return _NO_NEWS, 0 if self.is_share else -1

    @property
    def is_measured(self) -> bool:
        return self.pooled[self.arm].mean is not None

    @property
    def is_broken(self) -> bool:
        return self.urgency(self.arm)[0] == _BROKEN

    def holds_in(self, arm: str) -> bool:
        """Where a rule's trend cannot be tested, as with one turn, its rate decides."""
        decay, low = self.decays.get(arm), self.pooled.get(arm, Mean()).ci_low
        if self.is_share and decay and decay.verdict == "not_applicable" and decay.bound and low is not None:
            return 1 - low <= decay.bound
        return holds(decay)

    @property
    def splits(self) -> dict[str, int]:
        """By arm, the turn from which a fall is clearest."""
        return {arm: v.split_turn for arm, v in self.decays.items() if v.verdict == "effect" and v.split_turn}


@dataclass(frozen=True, kw_only=True)
class MarginResult(ScoreResult):
    """The margin on the chats' own replies."""

    embedder: str

    @property
    def large_bound(self) -> float | None:
        """The corpora's distance, if a `no_effect` says little since its bound is much of that."""
        distance = corpus_distance(self.data.tables, self.embedder)
        steady = [each for each in self.verdicts if each.verdict == "no_effect"]
        seeing = self.contexts.filter(pl.col("arm") != NO_CONTEXT, verdict="effect", score=self.name)
        if distance and steady and steady[0].bound > LARGE_BOUND * distance and seeing.is_empty():
            return distance
        return None

    @property
    def contexts(self) -> pl.DataFrame:
        """The probes' verdicts on whether the context changes a score."""
        return self.data.rows("erosion_score_verdicts").filter(reference=FLOOR)

    @property
    def is_blind(self) -> bool:
        return holds(self.decay) and self.large_bound is not None


@dataclass(frozen=True, kw_only=True)
class ProbesResult(ScoreResult):
    """Any score on the replies to the probes."""

    is_house_rule: bool
    means: pl.DataFrame
    retention: pl.DataFrame

    @cached_property
    def arm(self) -> str:
        """The arm that falls, or else the one that keeps a rule least, or one that could not be checked."""
        main, weakest = self._main_decay(), min(deployable(self.decays), key=self.least_kept)
        if falls(main):
            return main.arm
        if self.least_kept(weakest) < 1:
            return weakest
        return next(filter(self.has_gaps_in, [main.arm, *deployable(self.decays)]), main.arm)

    def unanswered(self, arm: str) -> tuple[int, int]:
        counts = self.counts.get(arm, Counts())
        return counts.lost, counts.replies

    @property
    def falls(self) -> bool:
        return falls(self._main_decay())

    @property
    def is_measured(self) -> bool:
        return any(self.mean(self.arm, depth) is not None for depth in (0, self.last_depth(self.arm)))

    @property
    def is_broken(self) -> bool:
        return self.least_kept(self.arm) < 1

    @property
    def is_blind(self) -> bool:
        return self.is_blind_in(self.arm)

    def is_blind_in(self, arm: str) -> bool:
        """A house rule may be kept without the context, and is worth knowing about all the same."""
        contexts = [each.verdict for each in self.verdicts if each.kind == "context" and each.arm == arm]
        return bool(contexts) and "effect" not in contexts and arm != NO_CONTEXT and not self.is_house_rule

    def mean(self, arm: str, depth: int = 0) -> float | None:
        return next(iter(self.means.filter(arm=arm, turn=depth)["mean"]), None)

    @property
    def floor(self) -> float | None:
        return self.mean(FLOOR)

    @property
    def far_worse_arm(self) -> str | None:
        """The arm that ends lowest, if it falls too, and to below the interval of the answer's arm."""
        last = self.means.filter(turn=self.last_depth(self.arm))
        low = next(iter(last.filter(arm=self.arm)["ci_low"]), None)
        falling = [arm for arm in deployable(self.decays) if falls(self.decays[arm])]
        lower = last.filter(pl.col("arm").is_in(falling), pl.col("mean") < pl.lit(low, pl.Float64))
        return next(iter(lower.sort("mean", "arm")["arm"]), None)

    def least_kept(self, arm: str) -> float:
        """At any depth. 1 for a score that is no share, and so has no breaks."""
        means = self.means.filter(arm=arm)["mean"].drop_nulls()
        return round(min(means, default=1.0), 9) if self.is_share else 1.0

    def last_depth(self, arm: str) -> int:
        """A simulated user's chats may not reach every depth. One chat alone gives no interval."""
        own = self.means.filter(arm=arm)
        return max(own.filter(pl.col("n") >= min(2, max(own["n"], default=0)))["turn"], default=0)

    @property
    def is_by_length(self) -> bool:
        """Whether each chat was probed after half and all of its own turns, so that depths are averages."""
        return ARM in self.decays and "erosion.depths_by_length" in facts(self.data.tables)

    def after(self, depth: int) -> str:
        """Never "a whole chat": one ends for the probes at the first thing that the log lacks."""
        return f"after {w.count(depth, 'turn')}{' on average' if self.is_by_length and depth else ''}"

    def left(self, arm: str) -> Mean | None:
        """The retention at the last depth, unless its interval is too wide to mean anything."""
        rows = self.retention.filter(arm=arm, depth=self.last_depth(arm)).drop_nulls("retention")
        for share, low, high in rows.select("retention", "ci_low", "ci_high").iter_rows():
            if low is None or high - low <= 2:
                return Mean(share, low, high)
        return None


def corpus_distance(tables: Tables, embedder: str) -> float | None:
    """An embedder's scale: no margin can be larger."""
    gates = tables["gates"].filter(gate="centroid_distance", partition_key=make_key(embedder))
    return next(iter(gates["value"]), None)


def own_rows(tables: Tables, name: str) -> pl.DataFrame:
    """A table's rows on the chats' own replies, without the margins, which have their own findings."""
    return _own_rows(tables, name).collect()


def own_scores(tables: Tables, cohort: Cohort, name: str) -> pl.LazyFrame:
    """One score's rows of `erosion_scores`, of which a log may have millions."""
    return _own_rows(tables, "erosion_scores").filter(cohort.is_own, score=name)


def _own_rows(tables: Tables, name: str) -> pl.LazyFrame:
    rules = list(facts(tables, "rule."))
    is_margin = pl.col("score").str.starts_with("margin:") & ~pl.col("score").is_in(rules)
    return scan(tables, name).filter(~is_margin, source="turns")


def _verdicts(rows: pl.DataFrame) -> list[Verdict]:
    """In the order to read them: whether the context works, whether it fades, and what helps."""
    kinds = ("context", "decay", "level", "flattening")
    return sorted(
        verdicts_in(rows), key=lambda v: (kinds.index(v.kind), rank(v.arm), rank(v.reference or ""))
    )


_COUNTED = ("arm", "session", "status", "value", "breaking_calls")


def _counts(scores: pl.DataFrame) -> dict[str, Counts]:
    status, session, broken = pl.col("status"), pl.col("session"), pl.col("value") == 0
    counted = scores.group_by("arm").agg(
        replies=(status != "not_sampled").sum(),
        chats=session.filter(status != "not_sampled").n_unique(),
        unsampled_chats=session.filter(status == "not_sampled").n_unique(),
        scored=(status == "scored").sum(),
        scored_chats=session.filter(status == "scored").n_unique(),
        failed=(status == "judge_failed").sum(),
        cut_off=(status == "cut_off").sum(),
        missing=(status == "missing").sum(),
        beyond_window=(status == "beyond_window").sum(),
        lost=(status == "no_reply").sum(),
        breaks=broken.sum(),
        breaking_chats=session.filter(broken).n_unique(),
        breaking_calls=pl.col("breaking_calls").sum(),
    )
    return {row.pop("arm"): Counts(**row) for row in rows_by(counted, "arm")}


def turns_results(tables: Tables) -> list[TurnsResult]:
    """The worst news first."""
    rules, judged = facts(tables, "rule."), facts(tables, "judge_window.")
    named = _own_rows(tables, "erosion_scores").select("model", "temperature", "score").unique()
    scores, verdicts = named.collect(engine="streaming"), own_rows(tables, "erosion_score_verdicts")
    means = own_rows(tables, "erosion_score_means").filter(pl.col("turn").is_null())
    found = []
    for cohort in cohorts(scores):
        data = CohortTables(tables, cohort)
        for name in cohort.rows(scores)["score"]:
            own = own_scores(tables, cohort, name).select(_COUNTED).collect()
            stored = cohort.rows(means).filter(score=name)
            # The plain mean stands in where the step that gives intervals has not run.
            plain = own.group_by("arm").agg(pl.col("value").sort().mean()).iter_rows()
            pooled = {arm: Mean(mean) for arm, mean in plain}
            pooled |= {arm: Mean(*mean) for arm, *mean in stored.select("arm", *Mean._fields).iter_rows()}
            result = TurnsResult(
                data=data,
                name=name,
                verdicts=_verdicts(cohort.rows(verdicts).filter(score=name)),
                is_share=name in rules or stored["is_share"].any(),
                judged=name in judged,
                counts=_counts(own),
                pooled=pooled,
            )
            found.append(result)
    return sorted(found, key=lambda each: (each.urgency(each.arm), rank(each.cohort.label), rank(each.name)))


def probes_results(tables: Tables) -> list[ProbesResult]:
    """On every embedder, the clearest news first."""
    verdicts = tables["erosion_score_verdicts"].filter(source="probes")
    means = tables["erosion_score_means"].filter(source="probes").drop_nulls("turn")
    scores = scan(tables, "erosion_scores").filter(pl.col("arm") != FLOOR, source="probes").collect()
    rules, conditions = facts(tables, "rule."), facts(tables, "probe_condition.")
    margins = {f"margin:{name}": name for name in facts(tables, "embedder.")}
    found = []
    for cohort in cohorts(verdicts):
        data = CohortTables(tables, cohort)
        for (name,), rows in cohort.rows(verdicts).group_by("score"):
            own = cohort.rows(means).filter(score=name)
            result = ProbesResult(
                data=data,
                name=name,
                verdicts=_verdicts(rows),
                is_share=name in rules or name in conditions or own["is_share"].any(),
                judged=rows["basis"].is_not_null().any(),
                embedder=margins.get(name),
                counts=_counts(cohort.rows(scores).filter(score=name)),
                is_house_rule=name in rules,
                means=own,
                retention=data.rows("erosion_retention").filter(score=name),
            )
            found.append(result)
    return sorted(
        found, key=lambda each: (not each.falls, each.is_blind, bool(each.embedder), rank(each.name))
    )


def margin_results(tables: Tables) -> list[MarginResult]:
    """On every embedder. Recorded chats have no control, so the questions about it are left out."""
    is_asked = pl.col("question").str.contains(":") | (pl.col("scope") != "observational")
    verdicts = tables["erosion_verdicts"].filter(is_asked).sort("embedder")
    return [
        MarginResult(
            data=CohortTables(tables, cohort), name=f"margin:{name}", embedder=name, verdicts=_verdicts(rows)
        )
        for cohort in cohorts(verdicts)
        for (name,), rows in cohort.rows(verdicts).group_by("embedder", maintain_order=True)
    ]


@dataclass(frozen=True)
class Results:
    """Those that findings are made of: a margin counts on the primary embedder alone."""

    probes: list[ProbesResult]
    turns: list[TurnsResult]
    margins: list[MarginResult]


def primary_results(tables: Tables) -> Results:
    primary = primary_embedder(tables)
    return Results(
        [each for each in probes_results(tables) if each.embedder in (None, primary)],
        turns_results(tables),
        [each for each in margin_results(tables) if each.embedder == primary],
    )


def on_one_screen(found: Sequence[_Result], alpha: float) -> list[_Result]:
    """With Holm's adjustment across the models, since a reader takes in all of their falls at once."""

    def tested(score: ScoreResult) -> list[Verdict]:
        return [] if score.embedder else [v for v in score.decays.values() if v.p_adjusted is not None]

    least = {
        cohort: min(p_values)
        for cohort, own in by_cohort(found).items()
        if (p_values := [v.p_adjusted or 0.0 for score in own for v in tested(score)])
    }
    order = sorted(least, key=least.__getitem__)
    floors = dict(zip(least, holm(list(least.values())), strict=True))

    def adjusted(score: ScoreResult, verdict: Verdict) -> Verdict:
        if not (falls(verdict) and verdict in tested(score)):
            return verdict
        rivals = len(order) - order.index(score.cohort)
        p = max(floors[score.cohort], min(1.0, rivals * (verdict.p_adjusted or 0)))
        if p < alpha:
            return replace(verdict, p_adjusted=p)
        return replace(verdict, verdict="inconclusive", p_adjusted=p, reason=AMONG_MODELS)

    return [replace(score, verdicts=[adjusted(score, each) for each in score.verdicts]) for score in found]


def by_cohort(found: Sequence[_Result]) -> dict[Cohort, list[_Result]]:
    """In the order of each cohort's first."""
    groups = defaultdict(list)
    for result in found:
        groups[result.cohort].append(result)
    return groups
