"""One answer for each score in each cohort, the most pressing first."""

from dataclasses import replace
from functools import cache, partial
from itertools import chain

from driftbench_assets.experiments.erosion.report.answers.likeness import likeness_answer
from driftbench_assets.experiments.erosion.report.answers.probes import probe_answer
from driftbench_assets.experiments.erosion.report.answers.rules import rule_answer
from driftbench_assets.experiments.erosion.report.answers.subject import LIKENESS, Subject
from driftbench_assets.experiments.erosion.report.probe_standings import probe_standings
from driftbench_assets.experiments.erosion.report.selection import on_primary
from driftbench_assets.experiments.erosion.report.standings import Standing
from driftbench_assets.report import wording as w
from driftbench_assets.report.answers import Answer, Tone
from driftbench_assets.report.selection import Tables, cohorts, facts

_MOST_PRESSING_FIRST = (
    "Gets worse",
    "Rule broken",
    "Not checked",
    "Wording shifts",
    "Not settled",
    "No break seen",
    "Holds",
    "Cannot tell",
)
_CLEAREST_FIRST = (
    "Gets worse",
    "Rule broken",
    "Wording shifts",
    "Holds",
    "No break seen",
    "Not settled",
    "Cannot tell",
    "Not checked",
)


def erosion_answers(tables: Tables, found: list[Standing]) -> list[Answer]:
    subject = cache(partial(Subject, tables))
    candidates = [
        *(probe_answer(subject(each.cohort), each) for each in probe_standings(tables)),
        *(rule_answer(subject(each.cohort), each, found) for each in found),
        *(likeness_answer(subject(cohort)) for cohort in cohorts(on_primary(tables, "erosion_verdicts"))),
    ]
    by_score: dict[tuple[str, str], list[Answer]] = {}
    for answer in candidates:
        by_score.setdefault((answer.topic, answer.model), []).append(answer)
    answers = sorted(map(_clearest, by_score.values()), key=_urgency)
    rules = facts(tables, "rule.") | facts(tables, "probe_condition.")
    # A scorer that holds in another model may hold at a lower level.
    return [_with_other_models(answer, answers) if answer.topic in rules else answer for answer in answers]


def _clearest(answers: list[Answer]) -> Answer:
    """Of the probes' and then the turns' answer on one score. The other follows if it is bad news."""
    # Probes show a fall more cleanly, and the chats' own replies give the fuller count of breaks.
    in_order = reversed(answers) if answers[0].label in ("Rule broken", "Not checked") else answers
    best, *others = sorted(in_order, key=lambda answer: _CLEAREST_FIRST.index(answer.label))
    bad = [each for each in others if each.tone == Tone.PROBLEM]
    also = [f"{each.headline} {each.size}" for each in bad if each.label == best.label == "Rule broken"]
    return replace(
        best,
        caveats=list(dict.fromkeys([*also, *(text for answer in answers for text in answer.caveats)])),
        evidence=chain(best.evidence, *(each.evidence for each in bad)),
    )


def _urgency(answer: Answer) -> tuple[bool, int, bool]:
    """Users care for their rules, so likeness leads only where it is a problem and no rule is a worse one."""
    is_likeness = answer.topic == LIKENESS
    return is_likeness and answer.tone != Tone.PROBLEM, _MOST_PRESSING_FIRST.index(answer.label), is_likeness


def _with_other_models(answer: Answer, answers: list[Answer]) -> Answer:
    if answer.tone != Tone.PROBLEM:
        return answer
    for label, grounds in (("Holds", "where it holds"), ("No break seen", "which never broke it here")):
        if models := [each.model for each in answers if (each.topic, each.label) == (answer.topic, label)]:
            advice = f"Or consider {w.listed(map(w.quoted, models), 3)}, {grounds}."
            return replace(answer, next_step=f"{answer.next_step} {advice}")
    return answer
