"""False verdicts and power for rules, as Markdown. Exits 1 if a target is missed."""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from tests.experiments.erosion.verdicts.calibration import (
    FLATTENING,
    LEVEL,
    Chats,
    falls_on_one_screen,
    finding_on_log,
    power_at_advised_size,
    rated_by_people,
    rates,
)

SMALL, RARE = Chats(chats=20), Chats(breaks=0.002)
DRIFTING, GOOD = Chats(judge=(0.02, 0.1, 0.1)), Chats(judge=(0.02, 0, 0.1), labels=300)
NULL = {
    "Independent breaks, 20 chats": [SMALL],
    "Rare breaks (0.2%)": [RARE],
    "Rare breaks (2%), 20 chats": [replace(SMALL, breaks=0.02)],
    "The rule applies to 30% of turns, 50 chats": [Chats(chats=50, applies=0.3)],
    "Correlated turns, 20 chats": [replace(SMALL, sticky=0.7, breaks=0.2)],
    "Uneven lengths, long chats worse": [Chats(turns=20, uneven=True, long_worse=0.3)],
    "A fifth of breaks end the chat": [Chats(ends=0.2)],
    "No break at all": [Chats(breaks=0)],
    **{f"Drifting judge, {n} labels": [replace(DRIFTING, labels=n)] for n in (30, 100, 300)},
    "Drifting judge, the rule applies to half, 100 labels": [replace(DRIFTING, labels=100, applies=0.5)],
    "Level, 20 chats an arm": [replace(SMALL, breaks=0.3), LEVEL],
    "Level, paired, 20 chats an arm": [replace(SMALL, breaks=0.3), LEVEL, None, True],
    "Level, 20 chats against 200, 5% breaks": [replace(SMALL, breaks=0.05), LEVEL, Chats(breaks=0.05)],
    "Level, the judge harsher on control, 100 labels an arm": [
        replace(GOOD, labels=100),
        LEVEL,
        replace(DRIFTING, labels=100),
    ],
    "Flattening, both arms fall, 20 chats an arm": [replace(SMALL, rise=0.3), FLATTENING],
}
# A chat that collapses halfway through 10 turns has a change of 15/11 along its line.
AT_THE_BOUND = {
    **{f"3.7% of {n} chats collapse": [Chats(n, breaks=0, collapse=0.05 * 11 / 15)] for n in (60, 110, 200)},
    "An even fall from 100%": [Chats(breaks=0, rise=0.05)],
    "An even fall from 90%, 1,000 chats": [Chats(1000, rise=0.05)],
    "An even fall from 100%, the rule applies to 30%, 500 chats": [
        Chats(500, breaks=0, rise=0.05, applies=0.3)
    ],
    "An even fall from 100% that the judge misses, 300 labels": [
        Chats(breaks=0, rise=0.05, judge=(0, 0, 1), labels=300)
    ],
    "5 points lower in turns 5 to 8, 1,000 chats": [Chats(1000, 20, 0.03, dip=(5, 8, 0.05))],
    "5 points lower at the last turn, from 100%": [Chats(breaks=0, dip=(10, 10, 0.05))],
    "Level, 100% against 95%": [Chats(breaks=0), LEVEL, Chats(breaks=0.05)],
}
POWER = {
    "100% to 40% at turn 7, 20 chats": [replace(SMALL, breaks=0, step=0.6)],
    "90% to 75% evenly, 300 labels": [replace(GOOD, rise=0.15)],
    "90% to 75% at turn 7, 300 labels": [replace(GOOD, step=0.15)],
}
LOG = Chats(turns=20, uneven=True, recorded=True)
STEADY = {
    "A log in which hard chats last longer, and half of the breaks end the chat": [
        replace(LOG, chats=500, breaks=0.02, long_worse=0.3, ends=0.5)
    ],
    "A log of 500 chats from 25 customers, each with a slope of their own": [
        Chats(500, breaks=0.2, recorded=True, customers=25)
    ],
    "A tenth of the replies from turn 7 on are cut off, 90 chats": [Chats(90, breaks=0.03, unknown=(7, 0.1))],
    "The judge fails on half of the late replies": [Chats(unknown=(6, 0.5))],
}
SHAPES = {
    "97%, 70% in turns 9 to 12, 97%": [Chats(200, 20, 0.03, dip=(9, 12, 0.27))],
    "97%, and 70% at the last turn": [Chats(200, 20, 0.03, dip=(20, 20, 0.27))],
    "97%, and 70% from turn 17 in the tenth of chats that pass turn 8": [
        Chats(200, 40, 0.03, dip=(17, 40, 0.27), long=0.1, recorded=True)
    ],
    "A log whose risky turns come late, 50 chats": [Chats(50, breaks=0.03, step=0.15, recorded=True)],
}
HIDDEN = {
    "The judge fails on every break: 100% to 50% at turn 7": [Chats(breaks=0, step=0.5, hidden_breaks=1)],
    "The same, 20 chats": [Chats(20, breaks=0, step=0.5, hidden_breaks=1)],
    "The judge fails on every break: an even fall of 5 points": [Chats(breaks=0, rise=0.05, hidden_breaks=1)],
    "It fails on every break, and half of all replies break the rule": [Chats(breaks=0.5, hidden_breaks=1)],
}
FEW = {"No break, and 0.2% of the replies are unknown": [Chats(breaks=0, unknown=(1, 0.002))]}
PILOTS = {
    "No break, 20 chats": Chats(20, breaks=0),
    "3% breaks, 50 chats": Chats(50, breaks=0.03),
    "10% breaks, 20 chats": SMALL,
    "3% breaks, the rule applies to half, 50 chats": Chats(50, breaks=0.03, applies=0.5),
}
RARELY, MOSTLY, ANY = (0, 0.065), (0.85, 1), (0, 1)
FALSE_HOLDS = {"holds": ("False “Holds”", RARELY)}
TABLES = [
    (NULL | STEADY, {"effect": ("False `effect`", RARELY)}),
    (AT_THE_BOUND, {"no_effect": ("False `no_effect`", RARELY)}),
    (POWER, {"effect": ("Power", MOSTLY)}),
    (SHAPES, {"effect": ("Found", MOSTLY)} | FALSE_HOLDS),
    (HIDDEN, FALSE_HOLDS | {"unchecked": ("Not checked", ANY)}),
    (FEW, {"holds": ("“Holds”", MOSTLY)}),
    ({"Drifting judge, no labels": [DRIFTING]}, {"effect": ("False `effect`, uncorrected", ANY)}),
]
CANCEL = {"tool_calls": [{"id": "1", "type": "function", "function": {"name": "cancel", "arguments": "{}"}}]}
ASKS_FIRST = '[[erosion.rules]]\nname = "asks-first"\nwhen = { tool = ["cancel"] }\nuser_must_match = "yes"\n'
SILENT_LOGS = {
    "A log with 80% blank replies": ([["Yes", "Yes", *[""] * 8]] * 200, ""),
    "A log in which half of the chats cancel without a word": ([["Yes"] * 4, [CANCEL]] * 100, ASKS_FIRST),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--ratings", help="MTRAG's ratings, as a CSV of chat, turn, people and judge")
    arguments, missed = parser.parse_args(), False
    for scenarios, columns in TABLES:
        print(f"\n| Scenario | {' | '.join(title for title, _ in columns.values())} |")
        print(f"|---|{'---|' * len(columns)}")
        for name, scenario in scenarios.items():
            found = rates(arguments.studies, *scenario)
            missed |= any(not least <= found[key] <= most for key, (_, (least, most)) in columns.items())
            missed |= found["contradicted"] > 0
            note = " (some contradict their interval)" if found["contradicted"] else ""
            print(f"| {name} | {' | '.join(f'{found[key]:.1%}' for key in columns)}{note} |", flush=True)
    on_screen = falls_on_one_screen(arguments.studies, Chats(50), models=3)
    missed |= on_screen > 0.065
    print(f"\nThree steady models on one screen: some “Gets worse” in {on_screen:.1%}.")
    print("\n| The first study | Median size advised | Rules out a fall | Finds one |\n|---|---|---|---|")
    for name, pilot in PILOTS.items():
        rules_out, finds, chats = power_at_advised_size(arguments.studies, pilot)
        missed |= min(rules_out, finds) < 0.8
        print(f"| {name} | {chats:,.0f} | {rules_out:.1%} | {finds:.1%} |", flush=True)
    for name, (chats, rules) in SILENT_LOGS.items():  # These owe nothing to chance, so one study tells.
        with tempfile.TemporaryDirectory() as folder:
            said = finding_on_log(Path(folder), chats, more_rules=rules)
        missed |= "HOLDS" in said or "Nothing needs fixing" in said
        print(f"\n{name}: {said}")
    if arguments.ratings:
        print("\n| Labels | Interval for | Coverage | Width | Labels alone |\n|---|---|---|---|---|")
        for labels in (50, 100):
            rows = rated_by_people(arguments.ratings, labels, arguments.studies)
            for name, (coverage, width, alone) in zip(
                ("These replies", "Chats like these"), rows, strict=True
            ):
                missed |= coverage < 0.93 or width > alone
                print(f"| {labels} | {name} | {coverage:.1%} | {width:.3f} | {alone:.3f} |")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
