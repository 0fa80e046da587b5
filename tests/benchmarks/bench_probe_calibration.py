"""False verdicts on probes, and the coverage of retention, as Markdown. Exits 1 if a target is missed."""

import argparse
import sys
from dataclasses import replace

from tests.experiments.erosion.sources.probes.calibration import Probes, rates

MARGIN, RULE = Probes(), Probes(is_share=True, floor=0.05, start=0.8)
SCORES = {
    "Margin, 6 chats": replace(MARGIN, chats=6),
    "Margin, 12 chats": MARGIN,
    "Margin, 12 mirrored chats": replace(MARGIN, unit_chats=2),
    "Margin, 200 chats": replace(MARGIN, chats=200),
    "Rule, 12 chats": RULE,
    "Rule kept by 97% at the start, 12 chats": replace(RULE, floor=0.03, start=0.97),
    "Rule, one probe, 12 chats": replace(RULE, probes=1),
    "Rule, 24 mirrored chats": replace(RULE, chats=24, unit_chats=2),
    "Rule, 200 chats": replace(RULE, chats=200),
}
COLUMNS = (
    "False `decay`",
    "False `level`",
    "False `context`",
    "False `no_effect`",
    "Coverage, chats lose 0 to 80%",
    "Coverage, a fifth of chats lose all",
)


def figures(studies, world):
    room = min(0.8, (1 - world.start - 0.03) / (world.start - world.floor)) if world.is_share else 0.8
    steady = rates(studies, replace(world, spread=room), ["decay", "level"])
    at_bound = replace(world, left=1 - world.bound / (world.start - world.floor), all_or_nothing=True)
    errors = [
        steady["decay", "effect"],
        steady["level", "effect"],
        rates(studies, replace(world, floor=world.start), ["context"])["context", "effect"],
        rates(studies, at_bound, ["decay"])["decay", "no_effect"],
    ]
    falling = replace(world, left=0.6, spread=0.4), replace(world, left=0.8, all_or_nothing=True)
    return errors, [rates(studies, each, ["context"])["coverage"] for each in falling]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    studies, missed = parser.parse_args().studies, False
    print(f"| Score | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    for name, world in SCORES.items():
        errors, coverages = figures(studies, world)
        missed |= max(errors) > 0.065 or min(coverages) < 0.93
        print(f"| {name} | {' | '.join(f'{each:.1%}' for each in errors + coverages)} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
