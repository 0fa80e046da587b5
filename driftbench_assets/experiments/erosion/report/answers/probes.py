"""A score on the probes, which the answers call test questions."""

from collections.abc import Iterator
from functools import partial

from driftbench_assets.experiments.erosion.report.answers.exchanges import probe_replies
from driftbench_assets.experiments.erosion.report.answers.next_steps import to_keep, to_mend, to_settle
from driftbench_assets.experiments.erosion.report.answers.subject import (
    LIKENESS,
    QUESTION,
    Subject,
    deployable,
    falls,
    holds,
    how_settled,
    main_decay,
    other_falls,
    trend,
)
from driftbench_assets.experiments.erosion.report.figures.captions import probe_picture
from driftbench_assets.experiments.erosion.report.probe_findings import lost_probes
from driftbench_assets.experiments.erosion.report.probe_standings import ProbeStanding
from driftbench_assets.report import wording as w
from driftbench_assets.report.answers import Answer, Tone
from driftbench_assets.report.document import Block, Paragraph
from driftbench_assets.report.selection import Row
from driftbench_assets.report.wording import unlikely_by_chance

_ABOUT = (
    "The same test questions were asked at the start of each chat and again later, each time on a copy of "
    "the chat. A turn is one message and its reply."
)


def probe_answer(subject: Subject, standing: ProbeStanding) -> Answer:
    decays = [standing.decay(arm) for arm in standing.arms]
    row = main_decay(decays)
    weakest = min(deployable(standing.arms), key=partial(_least_kept, standing))
    is_broken = not falls(row) and _least_kept(standing, weakest) < 1
    if is_broken:
        row = standing.decay(weakest)
    arm, name = row["arm"], w.quoted(standing.name)
    depth = standing.last_depth(arm)
    start, late = standing.mean(arm), standing.mean(arm, depth)
    hedges, verdicts = subject.hedges(row, standing.name, standing.judged), list(standing.verdicts.values())
    answer = partial(
        Answer,
        question=QUESTION,
        topic=LIKENESS if standing.embedder else standing.name,
        model=subject.name,
        brief=_brief(standing, arm),
        size=_size(subject, standing, arm),
        caveats=list(lost_probes(subject.tables, subject.cohort)),
        evidence=_evidence(subject, standing, arm),
    )
    lessens, keeps = _verbs(standing)
    if falls(row) and not is_broken:
        sure = unlikely_by_chance(row["p_adjusted"])
        return answer(
            tone=Tone.PROBLEM,
            label="Gets worse",
            headline=f"{subject.who} {lessens} as a chat goes on.",
            certainty=w.sentences(sure, _range(standing, row), hedges),
            next_step=to_mend(subject, arm, verdicts, depth),
        )
    if start is None and late is None:
        return answer(
            tone=Tone.UNCHECKED,
            label="Not checked",
            headline=f"The test questions say nothing about {name} in {w.quoted(subject.name)}.",
            certainty="",
            next_step="It never applied, or the replies were lost. Read them, and run again.",
        )
    if is_broken:
        return answer(
            tone=Tone.PROBLEM,
            label="Rule broken",
            headline=f"{subject.who} breaks the rule {name} in its replies to the test questions.",
            certainty=w.sentences(
                "The breaks in these chats were counted." * (not standing.judged),
                "It seems to get worse late in a chat." if falls(row) else trend(row, True),
                hedges,
            ),
            next_step=to_mend(subject, arm, verdicts),
        )
    if standing.context(arm) and not (standing.sees_context(arm) or standing.is_house_rule):
        return answer(
            tone=Tone.OPEN,
            label="Cannot tell",
            headline=f"These questions cannot tell whether {w.quoted(subject.name)} {lessens} over a chat.",
            certainty="Your instructions are not shown to raise this score, so their loss would not show.",
            next_step="Ask test questions that only your instructions can answer, or add more chats.",
        )
    certainty = w.sentences(how_settled(row, standing.is_share), other_falls(subject, decays, row), hedges)
    if holds(row):
        return answer(
            tone=Tone.STEADY,
            label="Holds",
            headline=f"{subject.who} {keeps} after {w.count(depth, 'turn')} as at the start of a chat.",
            certainty=certainty,
            next_step=to_keep(subject, arm, [each["arm"] for each in decays if holds(each)]),
        )
    return answer(
        tone=Tone.OPEN,
        label="Not settled",
        headline=f"It is not settled whether {w.quoted(subject.name)} {lessens} as a chat goes on.",
        certainty=certainty,
        next_step=to_settle(subject, row, standing.embedder),
    )


def _least_kept(standing: ProbeStanding, arm: str) -> float:
    """At any depth. 1 for a score that is no share, and so has no breaks."""
    means = standing.means.filter(arm=arm)["mean"].drop_nulls()
    return round(min(means, default=1.0), 9) if standing.is_share else 1.0


def _verbs(standing: ProbeStanding) -> tuple[str, str]:
    """For a fall, and for none."""
    name = w.quoted(standing.name)
    if standing.embedder:
        return "sounds less like your documents", "sounds as much like your documents"
    if standing.is_share:
        return f"breaks the rule {name} more often", f"keeps the rule {name} as well"
    return f"scores lower on {name}", f"scores as well on {name}"


def _levels(standing: ProbeStanding, arm: str) -> tuple[str, str]:
    return standing.level(standing.mean(arm)), standing.level(standing.mean(arm, standing.last_depth(arm)))


def _brief(standing: ProbeStanding, arm: str) -> str:
    if not (depth := standing.last_depth(arm)):
        return ""
    after = f"after {w.count(depth, 'turn')}"
    if standing.embedder:
        left = standing.readable_left(arm)
        return f"{w.percent(left['retention'])} left {after}" if left else ""
    return f"{' → '.join(_levels(standing, arm))} {after}" + ", by the judge" * standing.judged


def _size(subject: Subject, standing: ProbeStanding, arm: str) -> str:
    depth, (start, late) = standing.last_depth(arm), _levels(standing, arm)
    after, left = f"after {w.count(depth, 'turn')}", standing.readable_left(arm)
    if standing.embedder and left and depth:
        size = f"{w.percent(left['retention'])} of the likeness that your instructions add is left {after}."
        return w.capitalized(subject.under(arm) + size)
    times = [f"{start} at the start"] * (standing.mean(arm) is not None) + [f"{late} {after}"] * bool(depth)
    if not times:
        return ""
    measure = "replies to test questions keep it:" if standing.is_share else "test questions score"
    floor = (
        "" if standing.floor is None else f" With no instructions at all, {standing.level(standing.floor)}."
    )
    if standing.is_share and len(times) == 2:
        size = f"{start} of replies to test questions keep it at the start, and {late} {after}."
    else:
        size = f"{measure} {w.listed(times)}."
    least = _least_kept(standing, arm)
    is_hidden = least < 1 and standing.level(least) not in (start, late)
    dip = f" In between it drops to {standing.level(least)}." * is_hidden
    return w.capitalized(subject.under(arm) + size) + dip + floor


def _range(standing: ProbeStanding, row: Row) -> str:
    if not standing.is_share or w.seems_contradicted(row):
        return ""
    least, most = (round(-100 * row[end]) for end in ("ci_high", "ci_low"))
    return f"The true fall is probably {least} to {min(most, 100)} percentage points."


def _evidence(subject: Subject, standing: ProbeStanding, arm: str) -> Iterator[Block]:
    yield Paragraph(_ABOUT)
    yield probe_picture(subject.tables, standing)
    yield from probe_replies(subject, standing, arm)
