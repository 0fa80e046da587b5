"""Each rule's and scorer's verdicts in plain words. No sentence says more than its verdict."""

from collections import defaultdict
from collections.abc import Iterator

from driftbench_assets.experiments.erosion.report.labels import agreement_lines
from driftbench_assets.experiments.erosion.report.remedies import how_to_settle, ruled_out
from driftbench_assets.experiments.erosion.report.standings import (
    BROKEN,
    NO_NEWS,
    ArmStanding,
    Standing,
    by_cohort,
)
from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Finding
from driftbench_assets.report.selection import Row, Tables, facts
from driftbench_assets.report.wording import quoted

MOST_DETAILED_RULES = 6
_MOST_CONTRASTS = 3
_MOST_ARMS = 4
_OTHER_BASIS = {"judge": " according to the judge alone", "corrected": " as corrected by people's labels"}
_SPLIT = "The turn named for a fall is the best single split of the turns, and is not itself tested."


def rule_findings(tables: Tables, found: list[Standing]) -> Iterator[Finding]:
    rules = facts(tables, "rule.")
    for cohort, own in by_cohort(found).items():
        verdicts = [row for standing in own for row in standing.verdicts]
        roles = sorted({row["role"] for row in verdicts if row["role"]})
        # A fall, and a rule that measured nothing, are never summed up.
        urgent = sum(standing.urgency[0] < BROKEN for standing in own)
        shown = len(own) if len(own) <= MOST_DETAILED_RULES + 1 else max(urgent, MOST_DETAILED_RULES)
        lines: list[str] = []
        for standing in own[:shown]:
            lines += [*_lines(standing, len(roles) > 1), *_agreement(tables, standing)]
        lines += [*_the_rest(own[shown:]), *_remedy(tables, own[:shown])]
        # A rule may look quiet only because its judge misses the breaks.
        lines += (line for standing in own[shown:] for line in _agreement(tables, standing))
        kinds = sorted({"rules" if standing.name in rules else "scores" for standing in own})
        chats = w.count(max(standing.total("chats") for standing in own), "chat")
        about = [chats, *sorted({row["scope"] for row in verdicts if row["scope"]})]
        heading = f"{w.listed(kinds).capitalize()} in {cohort.label}, {', '.join(about)}"
        yield Finding("; ".join(filter(None, [heading, w.listed(roles)])), lines)


def _remedy(tables: Tables, found: list[Standing]) -> Iterator[str]:
    """For the first open question of a fall, unless a fall was found or probes have asked it better."""
    if any(each.worst.falls for each in found) or len(found[0].cohort.rows(tables["erosion_probes"])):
        return
    for standing in found:
        row = standing.worst.decay
        moves = not standing.is_share or standing.worst.mean not in (0, 1)
        if row and row["sessions_needed"] and not row["opposite"] and moves:
            remedy = how_to_settle(tables, standing.cohort, row, None)
            yield f"Does {quoted(standing.name)} fall? {remedy}"
            return


def rule_caveats(tables: Tables, found: list[Standing]) -> Iterator[str]:
    if any(arm.decay and arm.falls and arm.decay["split_turn"] for each in found for arm in each.arms):
        yield _SPLIT
    whole = sorted(name for name, window in facts(tables, "judge_window.").items() if window == "all")
    if whole and found:
        yield (
            f'The judge reads the whole chat for {w.listed(map(quoted, whole))} (window = "all"). A judge '
            "whose errors grow with the chat fakes a fall, so check it against people's labels."
        )


def _lines(standing: Standing, with_roles: bool) -> Iterator[str]:
    arm, name = standing.worst, quoted(standing.name)
    if arm.mean is None:
        yield f"{name} {unmeasured(standing)}"
        return
    place = f" in {arm.name}" if len(standing.arms) > 1 else ""
    subject = f"{name}{place}{_basis(standing, arm)}"
    trend = _trend(standing, arm, with_roles)
    if arm.falls:
        sentences = [f"{subject} {trend}", f"Overall it {_rate(standing, arm)}"]
    else:
        sentences = [f"{subject} {_rate(standing, arm)}", trend]
    yield " ".join([*filter(None, sentences), *_failed(standing)])
    if len(standing.arms) > 1:
        yield " ".join([_other_arms(standing, arm), *_contrasts(standing, with_roles)])


def _agreement(tables: Tables, standing: Standing) -> list[str]:
    return [
        f"{quoted(standing.name)}: {line}" for line in agreement_lines(tables, standing.cohort, standing.name)
    ]


def unmeasured(standing: Standing) -> str:
    turns = w.count(standing.total("turns"), "turn")
    if failed := standing.total("failed"):
        return f"was NOT CHECKED: {w.count(failed, 'judgment')} failed, and none found it kept or broken."
    if standing.total("no_reply") == standing.total("turns"):
        return f"was NOT CHECKED: none of the {turns} has a reply."
    judge = ", according to the judge" if standing.judged else ""
    return (
        f"NEVER APPLIED in {turns}{judge}, so nothing is known about it. "
        "Check its conditions, such as the spelling of a tool's name."
    )


def _basis(standing: Standing, arm: ArmStanding) -> str:
    if arm.pooled["basis"] == "corrected":
        return ", with the judge corrected by people's labels,"
    return ", according to the judge," if standing.judged else ""


def breaks(counts: Row, call: str = "call") -> str:
    """Such as "19 calls in 7 chats"."""
    calls = counts["breaking_calls"]
    what = w.count(calls, call) if calls else w.count(counts["breaks"], "reply", "replies")
    return f"{what} in {w.count(counts['breaking_chats'], 'chat')}"


def _rate(standing: Standing, arm: ArmStanding) -> str:
    counts, level = arm.counts, w.estimate(arm.pooled, standing.level, "mean")
    limited = counts["scored"] < counts["turns"] - counts["no_reply"] - counts["failed"]
    turns = w.count(counts["scored"], "turn") + " where it applies" * limited
    if not standing.is_share:
        return f"averages {level} over {turns}."
    if arm.pooled["basis"] == "corrected":
        flagged = breaks(counts) if counts["breaks"] else "nothing"
        return f"is kept in {level} of the turns where it applies; the judge alone flags {flagged}."
    if counts["breaks"]:
        verb = "breaks" if (counts["breaking_calls"] or counts["breaks"]) == 1 else "break"
        return f"is kept in {level} of {'the ' * limited}{turns}; {breaks(counts)} {verb} it."
    low = arm.pooled["ci_low"]
    room = "" if low is None else f"; its true rate of breaks could still be up to {w.percent(1 - low)}"
    return f"is never broken in {'the ' * limited}{turns} ({w.count(counts['scored_chats'], 'chat')}){room}."


def _role(row: Row, shown: bool) -> str:
    return f"; {row['role']}" if shown else ""


def _trend(standing: Standing, arm: ArmStanding, with_roles: bool) -> str:
    """For a fall, the rest of a sentence that starts with the rule. Otherwise a sentence."""
    if (row := arm.decay) is None:
        return ""
    # A line through a sudden fall is steeper than the step that the split shows.
    line = "as a straight line, " if arm.falls and row["split_turn"] else ""
    size = f"({line}{standing.change(row)} over a chat{_role(row, with_roles)})"
    if arm.falls:
        verb = "is kept less" if standing.is_share else "falls"
        small = f", by less than {standing.bound(row)}" if row["within_bound"] else ""
        return f"{verb} as the chat goes on{small}{_split(standing, row)} {size}."
    if row["verdict"] == "no_effect":
        return f"No change larger than {standing.bound(row)} {size}."
    if standing.is_share and arm.mean in (0, 1):
        return ""
    if row["verdict"] == "not_applicable":
        return f"A fall could not be tested. {row['reason']}"
    if row["opposite"]:
        return f"No fall is shown: the trend runs the other way {size}."
    return f"Whether that falls is inconclusive {size}. {ruled_out(row, standing.is_share)}".strip()


def _split(standing: Standing, row: Row) -> str:
    if row["split_turn"] is None:
        return ""
    before, after = standing.level(row["before_split"]), standing.level(row["from_split"])
    return (
        f": {'kept by ' * standing.is_share}{before} before turn {row['split_turn']} and {after} from then on"
    )


def _failed(standing: Standing) -> Iterator[str]:
    if failed := standing.total("failed"):
        yield f"{w.count(failed, 'judgment')} failed and {'is' if failed == 1 else 'are'} left out."


def _other_arms(standing: Standing, worst: ArmStanding) -> str:
    def described(arm: ArmStanding) -> str:
        if arm.mean is None:
            return f"never checked in {arm.name}"
        turn = arm.decay and arm.decay["split_turn"]
        fall = f" (where it falls{f', from turn {turn}' if turn else ''})" if arm.falls else ""
        basis = arm.pooled["basis"]
        differs = "" if basis == worst.pooled["basis"] else _OTHER_BASIS.get(basis, "")
        return f"{standing.level(arm.mean)} in {arm.name}{differs}{fall}"

    others = sorted((arm for arm in standing.arms if arm is not worst), key=lambda arm: not arm.falls)
    return f"{quoted(standing.name)} in the other arms: {w.listed(map(described, others), _MOST_ARMS)}."


def _contrasts(standing: Standing, with_roles: bool) -> Iterator[str]:
    shown = [row for row in standing.contrasts if row["verdict"] == "effect" or row["opposite"]]
    shown.sort(key=lambda row: (row["reference"] != "control", not row["question"].startswith("level")))
    for row in shown[:_MOST_CONTRASTS]:
        yield _contrast(standing, row, with_roles)
    if more := len(shown[_MOST_CONTRASTS:]):
        yield f"The report has {w.count(more, 'more difference')}."
    tested = [row for row in standing.contrasts if row["verdict"] != "not_applicable"]
    if shown or not tested:
        return
    if all(row["verdict"] == "no_effect" for row in tested):
        yield f"No arms that were compared differ by more than {standing.bound(tested[0])}."
    else:
        yield f"Whether an arm {'keeps it better' if standing.is_share else 'scores higher'} is inconclusive."


def _contrast(standing: Standing, row: Row, with_roles: bool) -> str:
    arm, reference, higher = row["arm"], row["reference"], row["estimate"] > 0
    judge = ", according to the judge" * (row["basis"] == "judge")
    size = f"({standing.change(row)}{judge}{_role(row, with_roles)})"
    small = f", by less than {standing.bound(row)}" if row["within_bound"] else ""
    if row["verdict"] != "effect":
        what = "level" if row["question"].startswith("level") else "trend"
        return f"The {what} in {arm} against {reference} runs the other way than expected{small} {size}."
    if not row["question"].startswith("level"):
        better = "better" if higher else "worse"
        return f"Its trend over a chat is {better} in {arm} than in {reference}{small} {size}."
    if standing.is_share:
        claim = f"keeps it {'better' if higher else 'worse'}"
    else:
        claim = f"scores {'higher' if higher else 'lower'}"
    return f"The {arm} arm {claim} than {reference} at the last turn{small} {size}."


def _the_rest(rest: list[Standing]) -> Iterator[str]:
    groups = defaultdict(list)
    for standing in rest:
        arm = standing.worst
        name = quoted(standing.name)
        notes = ["according to the judge"] * (standing.judged and arm.pooled["basis"] != "corrected")
        notes += [f"{w.count(n, 'judgment')} failed" for n in [standing.total("failed")] if n]
        if standing.is_share and standing.urgency[0] == NO_NEWS and not standing.total("breaks"):
            kind = "Never broken"
        else:
            kind = "Also broken" if standing.is_share else "Other scores"
            place = f" in {arm.name}" * (len(standing.arms) > 1)
            notes.insert(0, f"{'kept in ' * standing.is_share}{standing.level(arm.mean)}{place}")
        groups[kind].append(name + f" ({', '.join(notes)})" * bool(notes))
    for kind, names in groups.items():
        yield f"{kind}: {w.listed(names, 8)}. The report has their intervals and trends."
