"""How sure a verdict is, in everyday words."""

import math

from driftbench_assets.report.selection import Tables, facts

_ROLES = {
    "confirmatory": "This test was planned in advance.",
    "amended": "The plan for this test was changed afterwards.",
    "exploratory": "This test was not in the locked plan.",
}


def unlikely_by_chance(p_adjusted: float) -> str:
    if p_adjusted < 0.001:
        return "Very sure: chance alone would show this less than once in 1,000 studies."
    times = math.floor(100 * p_adjusted) + 1
    often = "once" if times == 1 else f"{times} times"
    return (
        f"{'Very' if times == 1 else 'Fairly'} sure: chance alone would show this less than {often} in 100."
    )


def role_of(tables: Tables, role: str | None) -> str:
    """Nothing in a study without a lock, whose subtitle says that it is all exploratory."""
    return _ROLES.get(role or "", "") if "locked_at" in facts(tables) else ""
