"""False verdicts and power for rules, as Markdown. Exits 1 if a target is missed."""

import argparse
import sys
from dataclasses import replace

from tests.experiments.erosion.verdicts.calibration import FLATTENING, LEVEL, Chats, rated_by_people, rates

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
    "Level, 100% against 95%": [Chats(breaks=0), LEVEL, Chats(breaks=0.05)],
}
POWER = {
    "100% to 40% at turn 7, 20 chats": [replace(SMALL, breaks=0, step=0.6)],
    "90% to 75% evenly, 300 labels": [replace(GOOD, rise=0.15)],
    "90% to 75% at turn 7, 300 labels": [replace(GOOD, step=0.15)],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    parser.add_argument("--ratings", help="MTRAG's ratings, as a CSV of chat, turn, people and judge")
    arguments, missed = parser.parse_args(), False
    for title, verdict, scenarios, (least, most) in (
        ("False `effect`", "effect", NULL, (0, 0.065)),
        ("False `no_effect`", "no_effect", AT_THE_BOUND, (0, 0.065)),
        ("Power", "effect", POWER, (0.85, 1)),
        ("False `effect`, uncorrected", "effect", {"Drifting judge, no labels": [DRIFTING]}, (0, 1)),
    ):
        print(f"\n| Scenario | {title} |\n|---|---|")
        for name, scenario in scenarios.items():
            found = rates(arguments.studies, *scenario)
            missed |= not least <= found[verdict] <= most or found["contradicted"] > 0
            note = " (some contradict their interval)" if found["contradicted"] else ""
            print(f"| {name} | {found[verdict]:.1%}{note} |", flush=True)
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
