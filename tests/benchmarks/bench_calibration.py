"""False positives, coverage and power of the erosion verdicts, as Markdown. Exits 1 if a target is missed."""

import argparse
import sys
from dataclasses import replace

from tests.experiments.erosion.analysis.calibration import (
    QUESTIONS,
    as_recorded_chats,
    at_the_bound,
    by_the_source,
    rates,
    under_the_null,
)
from tests.experiments.erosion.analysis.simulation import World

TOPICS = World(topic_sd=0.03, counterbalanced=True)
WORLDS = {
    "Independent noise": World(),
    "AR(1) 0.5": World(rho=0.5),
    "AR(1) 0.5, varying slopes": World(rho=0.5, slope_sd=0.001, session_sd=0.01),
    "Topics, counterbalanced": TOPICS,
    "AR(1) 0.5, 10% of turns missing": World(rho=0.5, missing=0.1),
}
SCENARIOS = [(name, replace(world, sessions=n)) for name, world in WORLDS.items() for n in (3, 12)]
# A false "no effect" is likeliest when the study is just precise enough to rule the bound out.
SCENARIOS.append(("Independent noise", World(sessions=48)))
PLANTED = [
    ("Last-turn effect 0.017, topics, counterbalanced", replace(TOPICS, level={"treatment": 0.017})),
    ("Last-turn effect 0.017, independent noise", World(level={"treatment": 0.017})),
    ("Decay of 0.02, AR(1) 0.5", World(rho=0.5, change={"control": -0.02})),
]

VERDICTS = {q: f"`{q}`" for q in QUESTIONS} | {
    "any": "Any of the three",
    "other decay": "`decay:<arm>`",
    "other contrast": "Any other contrast",
    "recorded": "Recorded chats",
}
BEFORE_HOLM = {f"{q} before Holm": f"Ours: `{q}`" for q in QUESTIONS}
SOURCE = {
    "lmm_turn": "`lmm_turn`",
    "lmm_turn_arm": "`lmm_turn_arm`",
    "welch": "Last-turn Welch",
    "mann_kendall_session": "Mann-Kendall",
    "corrected_mann_kendall_session": "Corrected Mann-Kendall",
}
COVERAGE = {"arm level covered": "Level"} | dict(
    zip((f"{q} covered" for q in QUESTIONS), ("Slope", "Slope difference", "Level difference"), strict=True)
)
DISMISSED = {f"{q} dismissed": f"False `no_effect`: `{q}`" for q in QUESTIONS}


def measure(scenarios, studies, *observers):
    def observe(panel, design):
        return (outcome for observer in observers for outcome in observer(panel, design))

    return [
        (name, world.sessions, rates(world, studies, observe, seed))
        for seed, (name, world) in enumerate(scenarios, 1)
    ]


def show(title, measured, columns):
    print(f"### {title}\n\n| Scenario | N | {' | '.join(columns.values())} |")
    print("|---" + "|--:" * (len(columns) + 1) + "|")
    for name, sessions, found in measured:
        print(f"| {name} | {sessions} | {' | '.join(f'{found[key]:.1%}' for key in columns)} |")
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000, help="simulated studies a scenario")
    studies = parser.parse_args().studies
    null = measure(SCENARIOS, studies, under_the_null, as_recorded_chats, at_the_bound, by_the_source)
    show("False `effect` verdicts", null, VERDICTS)
    show("Coverage of 95% intervals, and false `no_effect` at the bound", null, COVERAGE | DISMISSED)
    show("False positives of each test before Holm, beside the source's", null, BEFORE_HOLM | SOURCE)
    power = measure(PLANTED, studies, under_the_null, by_the_source)
    after_holm = {q: f"Verdict: `{q}`" for q in QUESTIONS}
    source = {key: SOURCE[key] for key in ("lmm_turn", "lmm_turn_arm", "welch")}
    show("Power", power, BEFORE_HOLM | after_holm | source)
    fixed = measure([("Topics, one fixed script", World(topic_sd=0.03))], studies, under_the_null)
    show("Why a fixed script's decay holds on that script only", fixed, after_holm)

    worst = max(found[key] for _, _, found in null for key in VERDICTS | DISMISSED)
    coverage = min(found[key] for _, _, found in null for key in COVERAGE)
    found = power[0][2]["level before Holm"]
    print(
        f"Highest false-verdict rate {worst:.1%}, lowest coverage {coverage:.1%}, paired power {found:.1%}."
    )
    sys.exit(worst > 0.065 or coverage < 0.93 or found < 0.6)


if __name__ == "__main__":
    main()
