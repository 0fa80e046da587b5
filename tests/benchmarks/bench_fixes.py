"""How often a cheaper arm is recommended. Run: python -m tests.benchmarks.bench_fixes"""

import numpy as np

from driftbench_assets.engine.measurements import Measured, Sides
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.verdicts.fixes import choose, pair_checks

TURNS, BOUND = 10, 0.05
CHEAP, DEAR = (ErosionCell("m", 1.0, arm) for arm in ("cheap", "dear"))


def scattered(share):
    return lambda rng, chats: rng.binomial(TURNS, share, chats) / TURNS


def whole_chats(share):
    return lambda rng, chats: rng.binomial(1, share, chats).astype(float)


def correlated(share):
    return lambda rng, chats: rng.binomial(TURNS, rng.beta(2 * share, 2 * (1 - share), chats)) / TURNS


# The dearer arm, and the cheaper one. In all but the last, that is worse by exactly the bound.
CASES = {
    "100% against 95%, in scattered turns": (scattered(1), scattered(0.95)),
    "100% against 95%, in whole chats": (whole_chats(1), whole_chats(0.95)),
    "80% against 75%, in scattered turns": (scattered(0.8), scattered(0.75)),
    "80% against 75%, in correlated turns": (correlated(0.8), correlated(0.75)),
    "99% in both arms": (scattered(0.99), scattered(0.99)),
}


def recommended(case, chats, paired, studies):
    rng, count = np.random.default_rng(5), 0
    for _ in range(studies):
        sides = Sides(*(dict(enumerate(draw(rng, chats).tolist())) for draw in case))
        rule = Measured("compliance", "rule", sides, paired, True, BOUND, "")
        count += choose(["cheap", "dear"], pair_checks(CHEAP, DEAR, [rule], 0.05))["cheap"] == "recommended"
    return count / studies


if __name__ == "__main__":
    for name, case in CASES.items():
        rates = [recommended(case, chats, paired, 2000) for chats in (80, 300) for paired in (False, True)]
        print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)
