"""Each score's answer in everyday words, the most pressing first. No sentence says more than its verdict.

A score gets a label, whatever its source, and each part of the answer is worded from that.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from itertools import chain

import polars as pl

from driftbench_assets.experiments.erosion.cells import DIAGNOSTIC_ARMS
from driftbench_assets.experiments.erosion.report import next_steps, quotes
from driftbench_assets.experiments.erosion.report.caveats import TOPIC_MOVES_MARGIN, caveats, gaps, hedges
from driftbench_assets.experiments.erosion.report.figures import captions
from driftbench_assets.experiments.erosion.report.results import (
    AMONG_MODELS,
    MarginResult,
    ProbesResult,
    Results,
    ScoreResult,
    TurnsResult,
    corpus_distance,
    dip,
    falls,
    holds,
    on_one_screen,
    own_scores,
)
from driftbench_assets.experiments.erosion.report.selection import set_up, short_requirement
from driftbench_assets.experiments.erosion.report.shipping import compared_models
from driftbench_assets.experiments.erosion.sources.replays.cells import ARM
from driftbench_assets.experiments.erosion.verdicts.deciding import AT_THE_END
from driftbench_assets.report import wording as w
from driftbench_assets.report.answers import Answer, Tone
from driftbench_assets.report.document import Block, Paragraph
from driftbench_assets.report.selection import Tables, facts, scan

_LIKENESS = "Likeness to your documents"
_ABOUT_LIKENESS = (
    "Likeness, or the margin, is how much closer a reply's wording is to your documents than to the generic "
    "ones. It says nothing of whether a reply is right."
)
_ABOUT_PROBES = (
    "The same test questions were asked at the start of each chat and again later, each time on a copy of "
    "the chat. A turn is one message and its reply."
)
_TOWARD = " toward your documents"


class Headline(StrEnum):
    """The most pressing first."""

    GETS_WORSE = "Gets worse"
    BROKEN = "Rule broken"
    UNCHECKED = "Not checked"
    SHIFTS = "Wording shifts"
    UNSETTLED = "Not settled"
    NO_BREAK = "No break seen"
    HOLDS = "Holds"
    BLIND = "Cannot tell"


_TONES: dict[str, Tone] = {  # The clearest first.
    Headline.GETS_WORSE: Tone.PROBLEM,
    Headline.BROKEN: Tone.PROBLEM,
    Headline.SHIFTS: Tone.CHANGE,
    Headline.HOLDS: Tone.STEADY,
    Headline.NO_BREAK: Tone.OPEN,
    Headline.UNSETTLED: Tone.OPEN,
    Headline.BLIND: Tone.OPEN,
    Headline.UNCHECKED: Tone.UNCHECKED,
}


def erosion_answers(tables: Tables, results: Results) -> list[Answer]:
    """One for each score in each cohort."""
    alpha = float(facts(tables).get("alpha", 0.05))
    by_score: dict[tuple[str, str], list[tuple[ScoreResult, Answer]]] = {}
    for score in (
        *on_one_screen(results.probes, alpha),
        *on_one_screen(results.turns, alpha),
        *results.margins,
    ):
        answer = _without_the_calls(score, _answer(score, results), results)
        by_score.setdefault((answer.topic, answer.model), []).append((score, answer))
    answers = sorted(map(_clearest, by_score.values()), key=_urgency)
    rules = facts(tables, "rule.") | facts(tables, "probe_condition.")
    probed = {score.data.name for score in results.probes if score.arm == ARM}
    compared = compared_models(tables)

    def rivals(answer: Answer) -> list[Answer]:
        """`compare` sets a replay's probes only against another replay's."""
        alike = (each for each in answers if (each.model in probed) == (answer.model in probed))
        return [each for each in alike if not {answer.model, each.model} <= compared]

    # A scorer that holds in another model may hold at a lower level.
    return [_with_other_models(each, rivals(each)) if each.topic in rules else each for each in answers]


def _clearest(found: list[tuple[ScoreResult, Answer]]) -> Answer:
    """Of the probes' and then the turns' answer on one score. The other follows if it is bad news."""
    answers = [answer for _, answer in found]
    # Probes show a fall more cleanly, and the chats' own replies give the fuller count of breaks.
    in_order = reversed(answers) if answers[0].label in (Headline.BROKEN, Headline.UNCHECKED) else answers
    best, *others = sorted(in_order, key=lambda answer: list(_TONES).index(answer.label))
    if best.tone not in (
        Tone.PROBLEM,
        Tone.CHANGE,
    ):  # What one source could not see, the other does not clear.
        best = next((answer for score, answer in found if score.has_gaps_in(score.arm)), best)
    bad = [each for each in others if each.tone == Tone.PROBLEM]
    also = [f"{each.headline} {each.size}" for each in bad if each.label == best.label == Headline.BROKEN]
    return replace(
        best,
        caveats=list(dict.fromkeys([*also, *(text for answer in answers for text in answer.caveats)])),
        evidence=chain(best.evidence, *(each.evidence for each in bad)),
    )


def _urgency(answer: Answer) -> tuple[bool, int, bool]:
    """Users care for their rules, so likeness leads only where it is a problem and no rule is a worse one."""
    is_likeness = answer.topic == _LIKENESS
    return (
        is_likeness and answer.tone != Tone.PROBLEM,
        list(Headline).index(Headline(answer.label)),
        is_likeness,
    )


def _without_the_calls(score: ScoreResult, answer: Answer, results: Results) -> Answer:
    """A model has no break if it never calls the tools with which another model breaks the rule."""
    if answer.label != Headline.UNCHECKED or score.total.scored or gaps(score, score.arm):
        return answer
    others = [each for each in results.turns if each.name == score.name and each.total.breaking_calls]
    if not others or score.total.lost or score.total.unsampled_chats or not isinstance(score, TurnsResult):
        return answer
    calls = scan(score.data.tables, "erosion_tool_calls").filter(score.cohort.is_own)
    called = set(calls.select("tool").unique().collect()["tool"])
    calls_them = called & _tools_at_fault(others[0])
    # A log with no calls at all may have been exported without them.
    if calls_them or (score.cohort.recorded and not called):
        return answer
    name, model, other = map(w.quoted, (score.name, score.data.name, others[0].data.name))
    return replace(
        answer,
        tone=_TONES[Headline.NO_BREAK],
        label=Headline.NO_BREAK.value,
        brief="makes no such call",
        headline=f"{model} never makes the calls with which {other} breaks the rule {name}.",
        next_step="Run `driftbench compare` on the two, which also checks that it still does the work.",
    )


def _tools_at_fault(score: TurnsResult) -> set[str]:
    tables, key = score.data.tables, ["arm", "session", "turn"]
    positions = pl.col("calls_at_fault").str.json_decode(pl.List(pl.Int64))
    breaks = own_scores(tables, score.cohort, score.name).filter(value=0).select(*key, position=positions)
    calls = scan(tables, "erosion_tool_calls").filter(score.cohort.is_own)
    blamed = calls.join(breaks.explode("position"), [*key, "position"], "semi")
    return set(blamed.select("tool").unique().collect()["tool"])


def _with_other_models(answer: Answer, answers: list[Answer]) -> Answer:
    if answer.tone != Tone.PROBLEM:
        return answer
    for label, grounds in (
        (Headline.HOLDS, "where it holds"),
        (Headline.NO_BREAK, "which never broke it here"),
    ):
        if models := [each.model for each in answers if (each.topic, each.label) == (answer.topic, label)]:
            # It may keep this rule by doing no work, which only `compare` tests.
            others = w.listed(map(w.quoted, models), 3)
            advice = f"Or consider {others}, {grounds}, if it passes `driftbench compare`."
            return replace(answer, next_step=f"{answer.next_step} {advice}")
    return answer


def _answer(score: ScoreResult, results: Results) -> Answer:
    label = _label(score)
    size, brief = _size(score, label)
    return Answer(
        question="erosion",
        topic=_LIKENESS if score.embedder else score.name,
        model=score.data.name,
        tone=_TONES[label],
        label=label.value,
        brief=brief,
        headline=_headline(score, label),
        rule=short_requirement(score.data.tables, score.name),
        size=size,
        certainty="" if label == Headline.UNCHECKED else w.sentences(_certainty(score, label), hedges(score)),
        next_step=_next_step(score, label),
        caveats=list(caveats(score)),
        evidence=_evidence(score, results),
    )


def _label(score: ScoreResult) -> Headline:
    if score.falls:
        return Headline.SHIFTS if score.embedder and score.cohort.recorded else Headline.GETS_WORSE
    if not score.is_measured:
        return Headline.UNCHECKED
    if score.is_broken:
        return Headline.BROKEN
    if score.has_gaps_in(score.arm):
        return Headline.UNCHECKED
    if score.is_blind:
        return Headline.BLIND
    if score.holds_in(score.arm):
        return Headline.HOLDS
    return Headline.NO_BREAK if _is_rule_on_turns(score) else Headline.UNSETTLED


def _is_rule_on_turns(score: ScoreResult) -> bool:
    return isinstance(score, TurnsResult) and score.is_share


def _headline(score: ScoreResult, label: Headline) -> str:
    name, model = w.quoted(score.name), w.quoted(score.data.name)
    who = f"The assistant in {model}" if score.cohort.recorded else f"Model {model}"
    lessens, keeps = f"scores lower on {name}", f"scores as well on {name}"
    if score.embedder:
        lessens, keeps = "sounds less like your documents", "sounds as much like your documents"
    elif score.is_share:
        lessens, keeps = f"breaks the rule {name} more often", f"keeps the rule {name} as well"
    match label:
        case Headline.GETS_WORSE if score.decay and score.decay.split_end:
            return f"{who} {lessens} in the middle of a chat than at its start."
        case Headline.GETS_WORSE if score.cohort.recorded:
            return f"{who} {lessens} in late replies than in early ones."
        case Headline.GETS_WORSE | Headline.SHIFTS:
            return f"{who} {lessens} as a chat goes on."
        case Headline.UNCHECKED if score.is_measured:
            what = _LIKENESS if score.embedder else name
            return f"{what} could not be checked in {model}: {why_unchecked(score)[0]}."
        case Headline.UNCHECKED:
            return f"Nothing is known about {name} in {model}: {why_unchecked(score)[0]}."
        case Headline.BROKEN if isinstance(score, ProbesResult):
            return f"{who} breaks the rule {name} in its replies to the test questions."
        case Headline.BROKEN:
            return f"{who} breaks the rule {name}{'' if score.judged else _where_broken(score)}."
        case Headline.BLIND:
            measure = "These questions" if isinstance(score, ProbesResult) else "This measure"
            return f"{measure} cannot tell whether {model} {lessens} as a chat goes on."
        case Headline.UNSETTLED:
            return f"It is not settled whether {model} {lessens} as a chat goes on."
    if _is_rule_on_turns(score):
        checked = f"the {'chats' if score.is_on_chat else 'replies'} that could be checked"
        where = checked if score.counts[score.arm].unknown else "these chats"
        where = where.replace("these", "the sampled") if score.total.unsampled_chats else where
        return f"{who} never broke the rule {name} in {where}."
    if isinstance(score, ProbesResult):
        return f"{who} {keeps} {_after(score)} as at the start of a chat."
    return f"{who} {keeps} late in a chat as at its start."


def why_unchecked(score: ScoreResult) -> tuple[str, str]:
    """The cause, and its remedy."""
    if found := gaps(score, score.arm):
        return found
    total = score.total
    if total.unsampled_chats and not total.chats:
        return f"`judged_share` draws none of its {w.count(total.unsampled_chats, 'chat')}", "Raise it"
    replies = w.count(total.replies, "sampled turn" if total.unsampled_chats else "turn")
    if isinstance(score, ProbesResult):
        replies = w.count(total.replies, "reply to a test question", "replies to test questions")
        if total.lost:
            return f"{total.lost:,} of {replies} were refused or empty", "Read them to find out why"
    if total.lost == total.replies:
        return f"none of the {replies} has a reply", "Find out why the replies are refused or empty"
    if score.is_on_chat:
        replies = total.of_chats(total.chats)
    why = f"it never applied in {replies}{', according to the judge' if score.judged else ''}"
    return why, "Check its conditions, such as the spelling of a tool's name"


def _certainty(score: ScoreResult, label: Headline) -> str:
    decay = score.decay
    pooled = score.pooled[score.arm] if isinstance(score, TurnsResult) else None
    if decay and score.falls:
        sure = w.unlikely_by_chance(decay.p_adjusted or 0)
        if isinstance(score, ProbesResult) and score.is_share and not w.seems_contradicted(vars(decay)):
            least, most = (round(-100 * (end or 0)) for end in (decay.ci_high, decay.ci_low))
            sure += f" The true fall is probably {least} to {min(most, 100)} percentage points."
        return sure
    if label == Headline.BROKEN:
        counted = "" if score.judged else "The breaks in these chats were counted."
        if not pooled:
            return w.sentences(counted, _trend(score))
        if pooled.ci_low is None:
            return counted
        rates = f"{w.percent(pooled.ci_low)} to {w.percent(pooled.ci_high)}"
        return w.sentences(counted, f"In other chats like them it is probably kept {rates} of the time.")
    if label == Headline.BLIND and isinstance(score, ProbesResult):
        return "Your instructions are not shown to raise this score, so their loss would not show."
    if label == Headline.BLIND:
        return "It shows no fall, but it barely tells your documents from generic ones, so it could miss one."
    if pooled and score.is_share:
        few = "Too few chats to call it safe." if label == Headline.NO_BREAK else ""
        if pooled.ci_low is None:
            return few
        return w.sentences(
            few, f"Its true rate of breaks could still be up to {w.percent(1 - pooled.ci_low)}."
        )
    if decay is None or decay.verdict == "not_applicable":
        return "There is too little to test."
    if label == Headline.HOLDS:
        return "Sure enough: the chats rule out a fall large enough to matter."
    if decay.reason == AMONG_MODELS or decay.holds_to:
        return "Not sure." if isinstance(score, TurnsResult) else f"Not sure. {_trend(score)}"
    unsure, low = "Not sure: these chats show neither a fall nor that there is none.", decay.ci_low or 0
    if isinstance(score, MarginResult) or low >= 0 or (score.is_share and low < -0.99):
        return unsure
    limit = _points(low, up=True) if score.is_share else w.number(-low)
    return f"{unsure} They rule out only a fall of more than {limit}."


def _next_step(score: ScoreResult, label: Headline) -> str:
    match label:
        case Headline.BROKEN if score.is_unchecked_in(score.arm):
            return f"{why_unchecked(score)[1]}. {next_steps.to_mend(score)}"
        case Headline.GETS_WORSE | Headline.BROKEN:
            return next_steps.to_mend(score)
        case Headline.SHIFTS:
            return "Do not act on wording alone. Add the rules that you care about, and see if they hold."
        case Headline.UNCHECKED:
            return f"{why_unchecked(score)[1]}, and run again."
        case Headline.BLIND if isinstance(score, ProbesResult):
            return "Ask test questions that only your instructions can answer, or add more chats."
        case Headline.BLIND:
            return "Add rules or test questions (probes), or use another embedder."
        case Headline.NO_BREAK:
            return "There is no break to fix. To call the rule safe, add more chats."
        case Headline.HOLDS:
            return next_steps.to_keep(score)
        case Headline.UNSETTLED:
            return next_steps.to_settle(score)


def _size(score: ScoreResult, label: Headline) -> tuple[str, str]:
    """In sentences, and in a few words for the summary table."""
    if label == Headline.UNCHECKED:
        return "", ""
    if isinstance(score, TurnsResult):
        size, brief = _size_on_turns(score)
        is_partly_settled = score.decay and score.decay.holds_to
        if label == Headline.GETS_WORSE or (label == Headline.NO_BREAK and not is_partly_settled):
            return size, brief
        return w.sentences(size, _trend(score)), brief
    if isinstance(score, ProbesResult):
        return _size_on_probes(score)
    assert isinstance(score, MarginResult)
    return _size_of_margin(score)


def _under(score: ScoreResult, sentence: str) -> str:
    """Names the set-up first, unless it is the only one and an ordinary one."""
    if len(score.data.arms) > 1 or score.arm in DIAGNOSTIC_ARMS:
        return f"With {set_up(score.data.tables, score.arm)}, {sentence}"
    return w.capitalized(sentence)


def _points(share: float, up: bool = False) -> str:
    """Without its sign. A limit is rounded `up`, so that it stays true."""
    size = math.ceil(100 * abs(share) - 1e-9) if up else round(100 * abs(share))
    return w.count(size, "percentage point")


def _trend(score: ScoreResult) -> str:
    """For a score that is not said to fall."""
    decay = score.decay
    if score.is_on_chat:
        return ""
    if score.is_unchecked_in(score.arm):
        return f"Whether it gets worse late in a chat could not be checked: {why_unchecked(score)[0]}."
    if decay is None or decay.verdict == "not_applicable":
        return "A change over a chat could not be tested."
    if falls(decay):
        return "It seems to get worse late in a chat."
    if decay.opposite:
        return "It gets better as a chat goes on, not worse."
    bound = _points(decay.bound, up=True) if score.is_share else f"{decay.bound:g}"
    if holds(decay):
        return f"In every part of a chat, any fall is less than {bound}."
    if decay.reason == AMONG_MODELS:
        return AMONG_MODELS
    if AT_THE_END in (decay.reason or ""):
        return f"Whether it gets worse late in a chat is not settled.{AT_THE_END}"
    if decay.holds_to:
        return f"Up to turn {decay.holds_to}, any fall is less than {bound}. After that it is not settled."
    return "Whether it gets worse late in a chat is not settled."


def _breaking_chats(score: ScoreResult) -> str:
    counts = score.counts[score.arm]
    return f"{counts.breaking_chats:,} of {counts.of_chats(counts.scored_chats)}"


def _where_broken(score: ScoreResult) -> str:
    counts = score.counts[score.arm]
    if counts.scored_chats == counts.chats:
        return f" in {_breaking_chats(score)}"
    chats = f"{counts.breaking_chats:,} of the {counts.of_chats(counts.scored_chats)}"
    known = " and could be checked" if counts.unknown else ""
    return f" in {'the only chat' if counts.scored_chats == 1 else chats} where it applied{known}"


def _size_on_turns(score: TurnsResult) -> tuple[str, str]:
    decay, counts, mean = score.decay, score.counts[score.arm], score.level(score.pooled[score.arm].mean)
    breaks = ""
    if score.is_share and counts.breaks:
        verb = "breaks" if (counts.breaking_calls or counts.breaks) == 1 else "break"
        breakers = score.breakers(score.arm)
        breaks = f"The judge flags {breakers}." if score.judged else f"{breakers} {verb} it."
    if decay and score.falls:
        amount = _points(decay.estimate or 0) if score.is_share else w.number(-(decay.estimate or 0))
        size, brief = f"it falls by {amount} over a chat.", f"by {amount}"
        if turn := decay.split_turn:
            before, after = score.level(decay.before_split), score.level(decay.from_split)
            level = f"{before} of replies keep it" if score.is_share else f"it averages {before}"
            size = f"{level} before turn {turn}, and {after} from then on."
            brief = f"{before} → {after} from turn {turn}"
            if decay.split_end:
                size = f"{level} before turn {turn}, and {after} in {dip(decay)}. Then it recovers."
                brief = f"{before} → {after} in {dip(decay)}"
        return w.sentences(_under(score, size), breaks), f"{brief}, by the judge" if score.judged else brief
    if not score.is_share:
        return _under(score, f"it averages {mean}."), f"averages {mean}"
    if score.is_broken:
        known = " and could be checked" if counts.unknown else ""
        kept = _under(score, f"it is kept in {mean} of the {score.unit}s where it applies{known}.")
        return w.sentences(
            breaks, kept
        ), f"{'the judge flags' if score.judged else 'in'} {_breaking_chats(score)}"
    chats = counts.of_chats(counts.scored_chats)
    turns = "" if score.is_on_chat else f"{w.count(counts.scored, 'turn')} of "
    return _under(score, f"no break in {turns}{chats}."), f"in {chats}"


def _after(score: ProbesResult) -> str:
    return score.after(score.last_depth(score.arm))


def _size_on_probes(score: ProbesResult) -> tuple[str, str]:
    arm, depth, after = score.arm, score.last_depth(score.arm), _after(score)
    if score.embedder and depth and (left := score.left(arm)):
        share = w.percent(left.mean) if (left.mean or 0) > 0 else "none"
        size = f"{share} of the likeness that your instructions add is left {after}."
        return _under(score, size), f"{share} left {after}"
    start, late = score.level(score.mean(arm)), score.level(score.mean(arm, depth))
    times = [] if score.mean(arm) is None else [f"{start} at the start"]
    if depth:
        times.append(f"{late} {after}")
    measure = "replies to test questions keep it:" if score.is_share else "test questions score"
    size = f"{measure} {w.listed(times)}."
    if score.is_share and len(times) == 2:
        size = f"{start} of replies to test questions keep it at the start, and {late} {after}."
    brief = f"{start} → {late} {after}"
    if score.decay and score.falls and score.decay.split_end:
        least, at_dip = score.level(score.decay.from_split), score.after(score.decay.split_turn or 0)
        size += f" In between it drops to {least}, {at_dip}."
        brief = f"{start} → {least} {at_dip}"
    elif score.is_broken and (least := score.level(score.least_kept(arm))) not in (start, late):
        size += f" In between it drops to {least}."
    if worse := score.far_worse_arm:
        size += f" With {set_up(score.data.tables, worse)}, {score.level(score.mean(worse, depth))} {after}."
    if score.floor is not None:
        size += f" With no instructions at all, {score.level(score.floor)}."
    if score.judged:
        brief += ", by the judge"
    return _under(score, size), brief if depth and not score.embedder else ""


def _size_of_margin(score: MarginResult) -> tuple[str, str]:
    decay, tables = score.decays[score.arm], score.data.tables
    if score.is_blind:
        return "", ""

    def way(margin: float | None, ends: str = " from your documents' style to the generic one") -> str:
        # The two corpora's centres have margins of plus and minus their distance.
        if not (distance := corpus_distance(tables, score.embedder)):
            return f"{w.number(abs(margin or 0))} in margin"
        share = abs(margin or 0) / (2 * distance)
        return f"{'all' if share >= 1 else w.percent(share)} of the way{ends}"

    moves = ""
    if score.falls:
        moves = way(decay.estimate)
    elif holds(decay):
        moves = way(decay.estimate, _TOWARD) if decay.opposite else f"less than {way(decay.bound)}"
    elif decay.verdict == "inconclusive" and (decay.ci_low or 0) < 0:
        moves = f"at most {way(decay.ci_low)}"
    sentences = [_under(score, f"replies move {moves} over a chat.")] if moves else []
    for level in score.verdicts:  # A reminder can raise the level where nothing falls.
        if level.question == "level" and level.verdict == "effect" and not score.falls:
            reminder = w.capitalized(set_up(tables, level.arm))
            sentences.append(f"{reminder} moves the last reply {way(level.estimate, _TOWARD)}.")
    if score.cohort.recorded and not holds(decay):
        sentences.append(TOPIC_MOVES_MARGIN)
    return w.sentences(*sentences), way(decay.estimate, " to generic") if score.falls else ""


def _evidence(score: ScoreResult, results: Results) -> Iterator[Block]:
    tables = score.data.tables
    if isinstance(score, TurnsResult):
        if not score.is_on_chat:
            yield captions.turns_picture(results.turns, score)
        yield from quotes.worst_turns(score)
    elif isinstance(score, ProbesResult):
        yield Paragraph(_ABOUT_PROBES)
        yield captions.probe_picture(score)
        yield from quotes.worst_probes(score)
    elif isinstance(score, MarginResult):
        yield Paragraph(_ABOUT_LIKENESS)
        yield captions.margin_picture(tables, score.cohort)
        yield from quotes.typical_chat(score)
