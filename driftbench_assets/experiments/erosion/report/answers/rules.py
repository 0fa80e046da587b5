"""A rule or scorer, on the chats' own replies."""

from collections.abc import Callable, Iterator
from functools import partial

from driftbench_assets.experiments.erosion.report.answers.exchanges import breaking_replies
from driftbench_assets.experiments.erosion.report.answers.next_steps import to_keep, to_mend, to_settle
from driftbench_assets.experiments.erosion.report.answers.subject import (
    QUESTION,
    Subject,
    falls,
    holds,
    how_settled,
    points,
    trend,
)
from driftbench_assets.experiments.erosion.report.figures.captions import turns_picture
from driftbench_assets.experiments.erosion.report.findings import unscored
from driftbench_assets.experiments.erosion.report.labels import agreement_lines
from driftbench_assets.experiments.erosion.report.rule_findings import breaks
from driftbench_assets.experiments.erosion.report.standings import ArmStanding, Standing
from driftbench_assets.report import wording as w
from driftbench_assets.report.answers import Answer, Tone
from driftbench_assets.report.document import Block, Paragraph
from driftbench_assets.report.selection import Row, facts
from driftbench_assets.report.wording import unlikely_by_chance

Answering = Callable[..., Answer]


def rule_answer(subject: Subject, standing: Standing, found: list[Standing]) -> Answer:
    answer = partial(
        Answer,
        question=QUESTION,
        topic=standing.name,
        model=subject.name,
        caveats=list(_caveats(subject, standing)),
        evidence=_evidence(subject, standing, found),
    )
    arm = standing.worst
    if arm.mean is None:
        return _unchecked(answer, subject, standing)
    if arm.decay and falls(arm.decay):
        return _falling(answer, subject, standing, arm.decay)
    if not standing.is_share:
        return _level(answer, subject, standing)
    broken = arm.counts["breaks"] or arm.mean < 1
    return (_broken if broken else _unbroken)(answer, subject, standing)


def _caveats(subject: Subject, standing: Standing) -> Iterator[str]:
    name = w.quoted(standing.name)
    yield from (f"{name}: {line}" for line in agreement_lines(subject.tables, subject.cohort, standing.name))
    if (failed := standing.total("failed")) and standing.worst.mean is not None:
        yield f"{name}: {w.count(failed, 'judgment')} failed and {'is' if failed == 1 else 'are'} left out."
    if facts(subject.tables, "judge_window.").get(standing.name) == "all":
        yield f"{name}: the judge reads the whole chat, so errors that grow with it could fake a fall."
    yield from unscored(subject.turns)


def _evidence(subject: Subject, standing: Standing, found: list[Standing]) -> Iterator[Block]:
    if requirement := facts(subject.tables, "rule.").get(standing.name):
        yield Paragraph(f"The rule, as the study states it: {requirement}")
    yield turns_picture(found, standing)
    yield from breaking_replies(subject, standing)


def _hedges(subject: Subject, standing: Standing) -> str:
    return subject.hedges(standing.worst.decay or standing.worst.pooled, standing.name, standing.judged)


def _unchecked(answer: Answering, subject: Subject, standing: Standing) -> Answer:
    turns = w.count(standing.total("turns"), "turn")
    if failed := standing.total("failed"):
        why, remedy = f"{w.count(failed, 'judgment')} failed", "Use a stronger judge"
    elif standing.total("no_reply") == standing.total("turns"):
        why, remedy = f"none of the {turns} has a reply", "Find out why the replies are refused or empty"
    else:
        why = f"it never applied in {turns}" + ", according to the judge" * standing.judged
        remedy = "Check its conditions, such as the spelling of a tool's name"
    return answer(
        tone=Tone.UNCHECKED,
        label="Not checked",
        headline=f"Nothing is known about {w.quoted(standing.name)} in {w.quoted(subject.name)}: {why}.",
        size="",
        certainty="",
        next_step=f"{remedy}, and run again.",
    )


def _falling(answer: Answering, subject: Subject, standing: Standing, row: Row) -> Answer:
    arm, name, turn = standing.worst, w.quoted(standing.name), row["split_turn"]
    if turn:
        before, after = standing.level(row["before_split"]), standing.level(row["from_split"])
        level = f"{before} of replies keep it" if standing.is_share else f"it averages {before}"
        size, brief = f"{level} before turn {turn}, and {after} from then on.", f"{before} → {after}"
        brief += f" from turn {turn}"
    else:
        amount = points(row["estimate"]) if standing.is_share else w.number(-row["estimate"])
        size, brief = f"it falls by {amount} over a chat.", f"by {amount}"
    does = f"breaks the rule {name} more often" if standing.is_share else f"scores lower on {name}"
    return answer(
        tone=Tone.PROBLEM,
        label="Gets worse",
        brief=brief + ", by the judge" * standing.judged,
        headline=f"{subject.who} {does} as a chat goes on.",
        size=w.sentences(w.capitalized(subject.under(arm.name) + size), _count(standing)),
        certainty=w.sentences(unlikely_by_chance(row["p_adjusted"]), _hedges(subject, standing)),
        next_step=to_mend(subject, arm.name, standing.verdicts, turn),
    )


def _count(standing: Standing) -> str:
    counts = standing.worst.counts
    if not (standing.is_share and counts["breaks"]):
        return ""
    found = breaks(counts, "tool call")
    if standing.judged:
        return f"The judge flags {found}."
    return f"{found} break{'s' * ((counts['breaking_calls'] or counts['breaks']) == 1)} it."


def _broken(answer: Answering, subject: Subject, standing: Standing) -> Answer:
    arm, counts, pooled = standing.worst, standing.worst.counts, standing.worst.pooled
    chats = f"{counts['breaking_chats']:,} of {w.count(counts['chats'], 'chat')}"
    flagged = f"the judge flags {chats}" if standing.judged else f"in {chats}"
    kept = f"it is kept in {w.percent(arm.mean)} of the turns where it applies."
    counted = "" if standing.judged else "The breaks in these chats were counted."
    wider = ""
    if pooled["ci_low"] is not None:
        wider = f"In other chats like them it is probably kept {w.between(pooled, w.percent)} of the time."
    return answer(
        tone=Tone.PROBLEM,
        label="Rule broken",
        brief=flagged,
        headline=f"{subject.who} breaks the rule {w.quoted(standing.name)}{f' {flagged}' * bool(counted)}.",
        size=w.sentences(
            _count(standing),
            w.capitalized(subject.under(arm.name) + kept),
            trend(arm.decay, standing.is_share),
        ),
        certainty=w.sentences(counted, wider, _hedges(subject, standing)),
        next_step=to_mend(subject, arm.name, standing.verdicts),
    )


def _is_safe(arm: ArmStanding) -> bool:
    """For a rule that it never broke. Where no trend can be tested, as with one turn, the rate decides."""
    row, low = arm.decay, arm.pooled["ci_low"]
    if row and row["verdict"] == "not_applicable" and row["bound"] and low is not None:
        return bool(1 - low <= row["bound"])
    return holds(row)


def _unbroken(answer: Answering, subject: Subject, standing: Standing) -> Answer:
    arm, name = standing.worst, w.quoted(standing.name)
    proven, low = _is_safe(arm), arm.pooled["ci_low"]
    chats = w.count(arm.counts["scored_chats"], "chat")
    room = "" if low is None else f"Its true rate of breaks could still be up to {w.percent(1 - low)}."
    size = f"no break in {w.count(arm.counts['scored'], 'turn')} of {chats}."
    return answer(
        tone=Tone.STEADY if proven else Tone.OPEN,
        label="Holds" if proven else "No break seen",
        brief=f"in {chats}",
        headline=f"{subject.who} never broke the rule {name} in these chats.",
        size=w.sentences(
            w.capitalized(subject.under(arm.name) + size), trend(arm.decay, standing.is_share) * proven
        ),
        certainty=w.sentences(
            "Too few chats to call it safe." * (not proven), room, _hedges(subject, standing)
        ),
        next_step=to_keep(subject, arm.name, [each.name for each in standing.arms if _is_safe(each)])
        if proven
        else "There is no break to fix. To call the rule safe, add more chats.",
    )


def _level(answer: Answering, subject: Subject, standing: Standing) -> Answer:
    arm, name = standing.worst, w.quoted(standing.name)
    steady_arms = [each.name for each in standing.arms if holds(each.decay)]
    steady = arm.name in steady_arms
    size = w.capitalized(f"{subject.under(arm.name)}it averages {standing.level(arm.mean)}.")
    headline = f"It is not settled whether {w.quoted(subject.name)} scores lower on {name} as a chat goes on."
    return answer(
        tone=Tone.STEADY if steady else Tone.OPEN,
        label="Holds" if steady else "Not settled",
        brief=f"averages {standing.level(arm.mean)}",
        headline=f"{subject.who} holds its score on {name} through a chat." if steady else headline,
        size=w.sentences(size, trend(arm.decay, standing.is_share)),
        certainty=w.sentences(how_settled(arm.decay, False), _hedges(subject, standing)),
        next_step=to_keep(subject, arm.name, steady_arms) if steady else to_settle(subject, arm.decay),
    )
