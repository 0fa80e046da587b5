"""The probes' verdicts in plain words: whether the context works, what is left, and what restores it."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from driftbench_assets.experiments.erosion.cells import DIAGNOSTIC_ARMS
from driftbench_assets.experiments.erosion.report.probe_standings import ProbeStanding
from driftbench_assets.experiments.erosion.report.remedies import how_to_settle, ruled_out
from driftbench_assets.experiments.erosion.report.selection import described, opens_as_control, reminds
from driftbench_assets.experiments.erosion.sources.probes import FLOOR
from driftbench_assets.experiments.erosion.sources.tables import LOST
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Finding
from driftbench_assets.report.selection import Cohort, Row, Tables
from driftbench_assets.report.wording import quoted

_MOST_DETAILED = 4


def probe_findings(tables: Tables, found: list[ProbeStanding]) -> Iterator[Finding]:
    groups: dict[Cohort, list[ProbeStanding]] = defaultdict(list)
    for standing in found:
        groups[standing.cohort].append(standing)
    for cohort, own in groups.items():
        roles = sorted({row["role"] for each in own for row in each.verdicts.values()})
        shown = max(sum(each.falls for each in own), _MOST_DETAILED)
        lines = [line for each in own[:shown] for line in _lines(tables, each, len(roles) > 1, own[0].falls)]
        if own[shown:]:
            names = w.listed(_name(each) for each in own[shown:])
            lines.append(f"No fall is shown for {names}. The report has their verdicts.")
        lines += [*_remedy(tables, own), *lost_probes(tables, cohort)]
        replies = cohort.rows(tables["erosion_probes"]).filter(pl.col("arm") != FLOOR)
        probes = w.count(replies["probe"].n_unique(), "question")
        chats = w.count(replies.n_unique(["arm", "session"]), "chat")
        yield Finding(f"Probes of {cohort.label}: {probes} put to {chats}; {w.listed(roles)}", lines)


def _name(standing: ProbeStanding) -> str:
    name = "Likeness to your documents (the margin)" if standing.embedder else quoted(standing.name)
    return name + ", according to the judge" * standing.judged


def _noun(standing: ProbeStanding) -> str:
    return "the margin" if standing.embedder else quoted(standing.name)


def _lines(tables: Tables, standing: ProbeStanding, with_roles: bool, any_falls: bool) -> Iterator[str]:
    """Beside a score that falls, one that settles nothing gets a single line."""
    arm = standing.main_arm
    if standing.mean(arm) is None:
        yield f"{_name(standing)}: {_without_start(tables, standing)}"
        yield from _other_arms(tables, standing, with_roles) if standing.falls else ()
        return
    opening = f"{_name(standing)}: {_context(standing, arm)}"
    blind = standing.context(arm) and not (standing.ever_sees_context or standing.is_house_rule)
    later = [row for row in standing.verdicts.values() if row["reference"] != FLOOR]
    if blind and not any(row["verdict"] == "effect" for row in later):
        yield opening
        return
    if any_falls and all(row["verdict"] == "inconclusive" and not row["opposite"] for row in later):
        yield f"{opening} {_decay(standing, arm, with_roles)}"
        return
    yield opening
    if depth := standing.last_depth(arm):
        late = f"– After {w.count(depth, 'turn')} in {described(tables, arm)}, {_late(standing, arm)}."
        yield f"{late} {_decay(standing, arm, with_roles)}"
    else:
        yield f"– Too few chats in {described(tables, arm)} have this score at a later depth."
    yield from _other_arms(tables, standing, with_roles)


def _other_arms(tables: Tables, standing: ProbeStanding, with_roles: bool) -> Iterator[str]:
    main = standing.main_arm
    for arm in standing.arms:
        if arm != main and (reached := standing.last_depth(arm)):
            place = "In" if reached == standing.last_depth(main) else f"After {w.count(reached, 'turn')} in"
            sentences = [f"– {place} {described(tables, arm)}, {_late(standing, arm)}."]
            if standing.decay(arm)["verdict"] == "effect":
                reminded = reminds(tables, arm)
                sentences.append("It falls despite the reminder." if reminded else "It falls there.")
            yield " ".join([*sentences, *_against(standing, arm, main, with_roles)])


def _without_start(tables: Tables, standing: ProbeStanding) -> str:
    """A rule on a tool may apply only late in a chat, which is then the finding."""
    scores = standing.cohort.rows(tables["erosion_scores"]).filter(source="probes", score=standing.name)
    lost = scores.filter(pl.col("status").is_in(list(LOST)), arm=standing.main_arm).height
    means = standing.means.filter(pl.col("arm") != FLOOR).drop_nulls("mean").sort("arm", "turn")
    unchecked = f"NOT CHECKED in {standing.main_arm}, where replies or their judgments were lost."
    if means.is_empty():
        return unchecked if lost else "it NEVER APPLIED to these probes, so nothing is known about it."
    levels = w.listed(
        f"{standing.level(row['mean'])} after {w.count(row['turn'], 'turn')} in {row['arm']}"
        for row in means.to_dicts()
    )
    why = f"it did not apply at the start of a chat in {standing.main_arm}. Where it applied,"
    if lost and standing.main_arm not in means["arm"]:
        why = f"{unchecked} Elsewhere"
    return f"{why} it is {'kept in ' * standing.is_share}{levels}."


def _context(standing: ProbeStanding, arm: str) -> str:
    start, floor = standing.level(standing.mean(arm)), standing.level(standing.floor)
    level = f"{'kept in' if standing.is_share else 'it is'} {start} at the start of a chat"
    if not standing.context(arm):
        return f"{level}."
    if standing.sees_context(arm):
        return f"the context works. {level[0].upper()}{level[1:]}, against {floor} with no context."
    if standing.is_house_rule and (standing.floor or 0) >= 0.5:
        return f"{level}, and also kept without the context ({floor})."
    if seeing := [other for other in standing.arms if standing.sees_context(other)]:
        works = f"the context works in {w.listed(seeing)}, but is not shown to help in {arm}"
        return f"{works}: {level}, against {floor} with no context."
    blind = "" if standing.is_house_rule else " So it cannot tell whether the context is kept."
    return f"the context is not shown to help: {level}, against {floor} with no context.{blind}"


def _late(standing: ProbeStanding, arm: str) -> str:
    if left := standing.readable_left(arm):
        share, main = w.estimate(left, w.percent, "retention"), standing.main_arm
        if arm == main or (standing.sees_context(main) and opens_as_control(arm) and opens_as_control(main)):
            return f"{share} of that effect is left"
        # All of a weak effect can be less than half of a strong one.
        return f"which starts at {standing.level(left['start'])}, {share} of its own effect is left"
    level = standing.level(standing.mean(arm, standing.last_depth(arm)))
    return f"it is {'kept in ' * standing.is_share}{level}"


def _size(standing: ProbeStanding, row: Row, with_roles: bool) -> str:
    return f"({'; '.join([standing.change(row), *[row['role']] * with_roles])})"


def _decay(standing: ProbeStanding, arm: str, with_roles: bool) -> str:
    row = standing.decay(arm)
    size = _size(standing, row, with_roles)
    if row["verdict"] == "effect":
        small = f", by less than {standing.bound(row)}" if row["within_bound"] else ""
        return f"It falls as the chat goes on{small} {size}."
    if row["verdict"] == "no_effect":
        return f"It holds, to within {standing.bound(row)} {size}."
    if row["verdict"] == "not_applicable":
        return f"A fall could not be tested. {row['reason']}"
    if row["opposite"]:
        return f"It does not fall: the trend runs the other way {size}."
    return f"Whether it falls is inconclusive {size}. {ruled_out(row, standing.is_share)}".strip()


def _against(standing: ProbeStanding, arm: str, reference: str, with_roles: bool) -> Iterator[str]:
    row = standing.against(arm, reference)
    if not row or row["verdict"] == "not_applicable":
        return
    size = _size(standing, row, with_roles)
    if row["verdict"] == "effect":
        small = f", by less than {standing.bound(row)}" if row["within_bound"] else ""
        yield f"That is {'better' if row['estimate'] > 0 else 'worse'} than {reference}{small} {size}."
    elif row["verdict"] == "no_effect":
        yield f"That is the same as {reference}, to within {standing.bound(row)} {size}."
    elif row["opposite"]:
        yield f"The reminder does not help: it ends lower than {reference} {size}."
    else:
        limit = ruled_out(row, standing.is_share)
        yield f"Whether that beats {reference} is inconclusive {size}. {limit}".strip()


def _remedy(tables: Tables, found: list[ProbeStanding]) -> Iterator[str]:
    """For the first question that no score has answered: whether it falls, and then what helps."""
    falls = found[0].falls
    for standing in found[:1] if falls else found:
        arm = standing.main_arm
        rows = (standing.against(other, arm) for other in standing.arms if other not in DIAGNOSTIC_ARMS)
        for row in filter(None, rows) if falls else [standing.decay(arm)]:
            if row["sessions_needed"] and not row["opposite"]:
                noun = _noun(standing)
                question = f"Does {row['arm']} beat {arm} on {noun}? " if falls else f"Does {noun} fall? "
                yield question + how_to_settle(tables, standing.cohort, row, standing.embedder)
                return
    contexts = [row for each in found for row in map(each.context, each.arms) if row]
    tested = any(row["verdict"] != "not_applicable" for row in contexts)
    if tested and not (falls or any(each.ever_sees_context or each.is_house_rule for each in found)):
        yield "No score sees the context. Ask what only the context can answer, and read `erosion_probes`."


def lost_probes(tables: Tables, cohort: Cohort) -> Iterator[str]:
    scores = cohort.rows(tables["erosion_scores"]).filter(source="probes")
    counts = {
        words: scores.filter(status=status).n_unique(["arm", "session", "turn", "probe"])
        for status, words in LOST.items()
    }
    if lost := [f"{n:,} {words}" for words, n in counts.items() if n]:
        yield f"Replies to probes: {w.listed(lost)}. A score that lacks one drops that chat's probe entirely."
