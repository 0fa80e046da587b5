"""Power and error rates of `compare` for shares. Run: python -m tests.benchmarks.bench_compare"""

from collections import Counter

import numpy as np

from driftbench_assets.engine.contrasts import Standard, contrast_of

CHATS, TURNS, TOLERANCE = 20, 10, 0.05


def falls_at(turn):
    keeps = np.where(np.arange(1, TURNS + 1) < turn, 1, 0.4)
    return lambda rng: (rng.random((CHATS, TURNS)) < keeps).mean(axis=1)


def scattered(share, turns=TURNS):
    return lambda rng: rng.binomial(turns, share, CHATS) / turns


def uneven(share, longest):
    def draw(rng):
        turns = rng.integers(1, longest + 1, CHATS)
        return rng.binomial(turns, share) / turns

    return draw


def correlated(share):
    return lambda rng: rng.binomial(TURNS, rng.beta(2 * share, 2 * (1 - share), CHATS)) / TURNS


# Base, new and the number of rules. In all but the first, the true drop equals the tolerance.
CASES = {
    "earlier fall": (falls_at(7), falls_at(4), 1),
    "rare breaks": (scattered(0.99), scattered(0.94), 1),
    "applies on 1 to 3 turns": (uneven(0.8, 3), uneven(0.75, 3), 1),
    "correlated turns": (correlated(0.8), correlated(0.75), 1),
    "uneven lengths": (uneven(0.9, 20), uneven(0.85, 20), 1),
    "three rules": (scattered(0.7), scattered(0.65), 3),
    "a tenth of base chats fail entirely": (scattered(0.9, 1), scattered(0.85), 1),
}


def rates(case, paired, studies):
    (base, new, rules), rng = case, np.random.default_rng(12)
    standard, counts = Standard(TOLERANCE, 0.05, rules), Counter()
    for _ in range(studies):
        sides = ([dict(enumerate(draw(rng).tolist())) for draw in (base, new)] for _ in range(rules))
        verdicts = {standard.verdict(contrast_of(*both, paired, shares=True)) for both in sides}
        counts.update(regressed=int("regressed" in verdicts), ok=int(verdicts == {"ok"}))
    return {verdict: counts[verdict] / studies for verdict in ("regressed", "ok")}


if __name__ == "__main__":
    for name, case in CASES.items():
        found = [rates(case, paired, 2000) for paired in (False, True)]
        cells = [f"{each[verdict]:.1%}" for verdict in ("regressed", "ok") for each in found]
        print(f"| {name.capitalize()} | {' | '.join(cells)} |", flush=True)
