"""False alarms and delays for shifts and segments, as Markdown. Exits 1 if a target is missed."""

import argparse
import sys

import numpy as np

from tests.experiments.erosion.verdicts.traffic import (
    ALPHA,
    RULES,
    Traffic,
    delays,
    look,
    segments_named,
    years_with_an_alarm,
)

RARELY, LONGEST_DELAY = 0.065, 6
YEARS = {
    "Steady": Traffic(mix=0, noise=0),
    "A changing mix and noisy days": Traffic(),
    "The same, with 80% kept": Traffic(breaks=0.2),
    "The same, with 10 chats a day": Traffic(chats=10),
    "The same, where bad days come in runs": Traffic(memory=0.7),
}
SEGMENTS = {
    "No difference": {},
    "None, and 400 returning customers": {"customers": 400},
    "None, and one segment's chats are 3 times as long": {"longer": 3},
    "One segment breaks it 3 times as often": {"worse": 3},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=200)
    parser.add_argument("--logs", type=int, default=1000)
    arguments, missed = parser.parse_args(), False
    print("| A fall on day 30 | Median days to the alarm | 90th percentile |\n|---|---|---|")
    for fall in (0.1, 0.2):
        median, late = np.quantile(delays(fall, arguments.logs), [0.5, 0.9])
        missed |= median > LONGEST_DELAY
        print(f"| 95% to {0.95 - fall:.0%} | {median:g} | {late:g} |", flush=True)
    print("\n| A fifth of the chats fall | Found | On the right day |\n|---|---|---|")
    chats, broken = Traffic(150, mix=0, fall=0.5, fall_from=7, hard_only=True).counts(arguments.logs, 14)
    for name, kinds in {"In that segment": slice(1, 2), "In the whole log": slice(None)}.items():
        found = look(chats[:, kinds], broken[:, kinds], 3 * RULES)
        is_shown = found.p_adjusted < ALPHA
        print(f"| {name} | {is_shown.mean():.1%} | {(found.since[is_shown] == 7).mean():.1%} |")
    print("\n| Traffic | Years with a false alarm |\n|---|---|")
    for name, traffic in YEARS.items():
        rate = years_with_an_alarm(traffic, arguments.years)
        missed |= rate > RARELY and not traffic.memory
        print(f"| {name} | {rate:.1%} |", flush=True)
    print("\n| Log | Any segment named | That segment named |\n|---|---|---|")
    for name, log in SEGMENTS.items():
        named, target = segments_named(arguments.logs, **log)
        missed |= named > RARELY and "worse" not in log
        print(f"| {name} | {named:.1%} | {target:.1%} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
