"""False positives, coverage and power of the erosion verdicts, as Markdown. Exits 1 if a target is missed."""

import argparse
import sys
from dataclasses import replace

from tests.experiments.erosion.margin.calibration import (
    QUESTIONS,
    as_recorded_chats,
    at_the_bound,
    by_the_source,
    rates,
    sessions_for_power,
    under_the_null,
)
from tests.experiments.erosion.margin.simulation import World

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
MIRRORED = World(topic_sd=0.03, mirrored=True)
UNEVEN = replace(MIRRORED, rho=0.5, slope_sd=0.001, session_sd=0.01)
MIRRORED_WORLDS = {
    "Topics, mirrored": MIRRORED,
    "Topics, mirrored, AR(1) 0.5, varying slopes": UNEVEN,
    "Topics, mirrored, 10% of turns missing": replace(MIRRORED, missing=0.1),
}
SCENARIOS += [(name, replace(world, sessions=n)) for name, world in MIRRORED_WORLDS.items() for n in (6, 24)]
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


def measure(scenarios, studies, *observers, only=""):
    def observe(panel, design):
        return (outcome for observer in observers for outcome in observer(panel, design))

    return [
        (name, world.sessions, rates(world, studies, observe, seed))
        for seed, (name, world) in enumerate(scenarios, 1)
        if only in name
    ]


def show(title, measured, columns):
    if not measured:
        return
    print(f"### {title}\n\n| Scenario | N | {' | '.join(columns.values())} |")
    print("|---" + "|--:" * (len(columns) + 1) + "|")
    for name, sessions, found in measured:
        print(f"| {name} | {sessions} | {' | '.join(f'{found[key]:.1%}' for key in columns)} |")
    print(flush=True)


def mirroring_saves(studies):
    """Prints the sessions that each order needs, and gives mirrored's share of counterbalanced's."""
    fall = {"arms": ("control",), "change": {"control": -0.005}}
    plain, mirrored = (sessions_for_power(replace(world, **fall), studies) for world in (TOPICS, MIRRORED))
    print("### Sessions for 80% power for a `decay` of 0.005\n")
    print(f"Counterbalanced {plain}, mirrored {mirrored}: {mirrored / plain:.1%} as many.\n", flush=True)
    return mirrored / plain


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000, help="simulated studies a scenario")
    parser.add_argument(
        "--only", default="", help="the scenarios whose names hold this text, such as `mirrored`"
    )
    arguments = parser.parse_args()
    studies, only = arguments.studies, arguments.only
    if not any(only in name for name, _ in SCENARIOS):
        parser.error(f"no scenario's name holds {only!r}")
    null = measure(
        SCENARIOS, studies, under_the_null, as_recorded_chats, at_the_bound, by_the_source, only=only
    )
    show("False `effect` verdicts", null, VERDICTS)
    show("Coverage of 95% intervals, and false `no_effect` at the bound", null, COVERAGE | DISMISSED)
    show("False positives of each test before Holm, beside the source's", null, BEFORE_HOLM | SOURCE)
    power = measure(PLANTED, studies, under_the_null, by_the_source, only=only)
    after_holm = {q: f"Verdict: `{q}`" for q in QUESTIONS}
    source = {key: SOURCE[key] for key in ("lmm_turn", "lmm_turn_arm", "welch")}
    show("Power", power, BEFORE_HOLM | after_holm | source)
    fixed = measure([("Topics, one fixed script", World(topic_sd=0.03))], studies, under_the_null, only=only)
    show("Why a fixed script's decay holds on that script only", fixed, after_holm)

    worst = max(found[key] for _, _, found in null for key in VERDICTS | DISMISSED)
    coverage = min(found[key] for _, _, found in null for key in COVERAGE)
    missed = worst > 0.065 or coverage < 0.93
    if only in "mirrored":
        missed |= mirroring_saves(studies) > 0.25
    print(f"Highest false-verdict rate {worst:.1%}, lowest coverage {coverage:.1%}.")
    if only in PLANTED[0][0]:
        found = power[0][2]["level before Holm"]
        print(f"Paired power {found:.1%}.")
        missed |= found < 0.6
    sys.exit(missed)


if __name__ == "__main__":
    main()
