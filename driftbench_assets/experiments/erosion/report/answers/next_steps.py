"""What to do next about a score that falls, a rule that is broken, or a question that is still open."""

from collections.abc import Collection, Sequence

from driftbench_assets.experiments.erosion.cells import DIAGNOSTIC_ARMS
from driftbench_assets.experiments.erosion.report.answers.subject import Subject, deployable, falls
from driftbench_assets.experiments.erosion.report.fixes import OFTEN_BROKEN, cost
from driftbench_assets.experiments.erosion.report.remedies import MOST_CHATS_WORTH_IT, cheapest_way
from driftbench_assets.experiments.erosion.report.selection import reminds, set_up
from driftbench_assets.report import wording as w
from driftbench_assets.report.selection import Row, in_order

_AGAIN = "Run the study again when the model or its instructions change."
_ANOTHER_FIX = "Try another fix, such as clearer instructions or another model, and run again."


def to_keep(subject: Subject, arm: str, steady: Collection[str]) -> str:
    """For a score that holds in `arm`. `steady` are all the arms in which it does."""
    tables, arms = subject.tables, deployable(in_order(subject.turns["arm"].unique()))
    if rest := [set_up(tables, name) for name in arms if name not in steady]:
        return f"Nothing needs fixing with {set_up(tables, arm)}. That is not shown for {w.listed(rest, 2)}."
    for best in subject.cohort.rows(tables["erosion_fixes"]).filter(verdict="recommended")["arm"]:
        return f"Nothing needs fixing. The cheapest set-up that does as well is {w.quoted(best)}."
    return f"Nothing needs fixing. {_AGAIN}"


def to_settle(subject: Subject, row: Row | None, embedder: str | None = None) -> str:
    if not (row and row["sessions_needed"]):
        return "Add more chats, or longer ones, and run again."
    way = cheapest_way(subject.tables, subject.cohort, row, embedder, "per set-up")
    return f"Change nothing yet. The cheapest way to settle it is {way}."


def to_mend(subject: Subject, arm: str, verdicts: Sequence[Row], turn: int | None = None) -> str:
    """`verdicts` are those of one score. `turn` is where it has fallen, if it falls."""
    if subject.cohort.recorded:
        fix = (
            f"repeat the rule before turn {turn}" if turn else "make the rule clearer, or enforce it in code"
        )
        return f"Read the marked replies below, and {fix}. Test the change by replaying these chats."
    if arm in DIAGNOSTIC_ARMS:
        return "That set-up is only for comparison. Add one that you could deploy, and run again."
    others = [name for name in in_order(subject.turns["arm"].unique()) if name not in (arm, *DIAGNOSTIC_ARMS)]
    fading = {row["arm"] for row in verdicts if not row["reference"] and falls(row)}
    if others:
        return _among(subject, arm, others, fading, verdicts)
    if arm not in fading:
        return "Read the marked replies below, make the rule clearer or enforce it in code, and run again."
    if reminds(subject.tables, arm):
        return f"Do not rely on {set_up(subject.tables, arm)}: it falls all the same. {_ANOTHER_FIX}"
    reminder = f"remind_every_{turn - 1}" if turn and turn > 2 else "treatment"
    return f"Test a fix: add {set_up(subject.tables, reminder)} to the study's arms, and run again."


def _gains(arm: str, verdicts: Sequence[Row]) -> dict[str, tuple[float, bool]]:
    """By each other arm: how much higher it ends than `arm`, and whether that is shown."""
    levels = [row for row in verdicts if row["question"].startswith("level") and row["estimate"] is not None]
    gains = {}
    for row in levels:
        shown = row["verdict"] == "effect" and not row["within_bound"]
        if row["reference"] == arm:
            gains[row["arm"]] = row["estimate"], shown
        elif row["arm"] == arm:
            gains[row["reference"]] = -row["estimate"], shown
    # An arm may have been tested only against a third one.
    for row in levels:
        if row["arm"] != arm and row["reference"] in gains:
            gains.setdefault(row["arm"], (gains[row["reference"]][0] + row["estimate"], False))
    return gains


def _among(subject: Subject, arm: str, others: list[str], fading: set[str], verdicts: Sequence[Row]) -> str:
    tables, gains = subject.tables, _gains(arm, verdicts)
    priced = subject.cohort.rows(tables["erosion_fixes"]).sort("cost", "arm").to_dicts()
    fixes = {row["verdict"]: row for row in reversed(priced) if row["arm"] != arm}
    ruled_out = {row["arm"] for row in priced if row["verdict"] in ("worse", "beaten")}
    ahead = [name for name in others if gains.get(name, (0, False))[0] > 0]
    better = [name for name in ahead if gains[name][1] and name not in ruled_out]
    best = fixes.get("recommended")
    # The cheapest of equals is no cure, so it must also do better on this score.
    if best and (best["arm"] in better or (best["arm"] in ahead and arm in ruled_out)):
        grounds = f"Of the set-ups that do best it is the cheapest, at {cost(best)} a chat."
        return f"Use {set_up(tables, best['arm'])}. {grounds}{_still(best, best['arm'] in fading)}"
    if better:
        name = max(better, key=lambda name: gains[name][0])
        row = next((row for row in priced if row["arm"] == name), None)
        advice = f"Use {set_up(tables, name)}, which is shown to do better.{_still(row, name in fading)}"
        if (cheaper := fixes.get("promising")) and cheaper["arm"] != name and cheaper["arm"] in ahead:
            advice += f" The cheaper {w.quoted(cheaper['arm'])} is promising{_chats(cheaper)}."
        return advice
    if arm in fading and fading.issuperset(others):
        tried = set_up(tables, others[0]) if len(others) == 1 else f"the {len(others)} other set-ups"
        return f"Do not rely on {tried}: it falls there too. {_ANOTHER_FIX}"
    if hopeful := [name for name in ahead if name not in fading | ruled_out]:
        name = max(hopeful, key=lambda name: gains[name][0])
        needed = next((row["sessions_needed"] for row in priced if row["arm"] == name), None)
        chats = (
            f"about {needed:,} chats per set-up" if needed and needed <= MOST_CHATS_WORTH_IT else "more chats"
        )
        return f"No fix is proven. The most promising is {set_up(tables, name)}: test it on {chats}."
    return f"No set-up that was tested is shown to do better. {_ANOTHER_FIX}"


def _still(fix: Row | None, fades: bool) -> str:
    if fades:
        return " It falls there too, so try another fix as well."
    if fix and fix["weakest_kept"] is not None and fix["weakest_kept"] < OFTEN_BROKEN:
        share, rule = w.percent(1 - fix["weakest_kept"]), w.quoted(fix["weakest_rule"])
        return f" It still breaks {rule} in {share} of replies, so try another fix as well."
    return ""


def _chats(fix: Row) -> str:
    needed = fix["sessions_needed"]
    if not needed or needed > MOST_CHATS_WORTH_IT:
        return ", but unproven"
    return f"; about {needed:,} chats per set-up would settle it"
