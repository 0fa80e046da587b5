"""Whether two sets of chats differ in length, which alone can make one of them look better."""

from collections.abc import Mapping
from itertools import combinations

import polars as pl

from driftbench_assets.gate import Gate

CHECK = "chat_lengths_balanced"
_LEAST_RATIO = 0.75


def _p_value(first: pl.DataFrame, second: pl.DataFrame) -> float:
    """A paired t test, since sessions with one number share a goal."""
    from driftbench_assets.stats.estimates import mean_estimate  # Every command loads this module.

    both = first.join(second, "session").sort("session")
    gap = mean_estimate((both["turns"] - both["turns_right"]).cast(pl.Float64).to_numpy())
    if gap.testable:
        return gap.p_value("two-sided")
    return min(1.0, 2 * 0.5 ** len(both)) if len(both) and gap.value else 1.0


def length_warning(sides: Mapping[str, pl.DataFrame], alpha: float) -> str | None:
    """From the session and turn of each side's replies. A large gap distorts even if it came by chance."""
    lengths = {name: turns.group_by("session").agg(turns=pl.max("turn")) for name, turns in sides.items()}
    means = {name: float(own["turns"].sum()) / len(own) for name, own in lengths.items()}
    pairs = list(combinations(sorted(sides, key=lambda name: (means[name], name)), 2))
    for short, long in sorted(pairs, key=lambda pair: means[pair[0]] / means[pair[1]]):
        is_large = means[short] < _LEAST_RATIO * means[long]
        if is_large or _p_value(lengths[short], lengths[long]) * len(pairs) <= alpha:
            return (
                f"Chats end sooner with {short} than with {long}: after {means[short]:.1f} turns on average, "
                f"against {means[long]:.1f}. A shorter chat costs less and has less time to decay, so they "
                "may differ for this reason alone. Read why the chats ended, and compare them turn by turn."
            )
    return None


def lengths_gate(turns: pl.DataFrame, alpha: float) -> Gate:
    """From one cohort's rows of `erosion_turns`."""
    warning = length_warning({str(arm): own for (arm,), own in turns.group_by("arm")}, alpha)
    detail = warning or "No arm's chats are shown to be shorter than another's."
    return Gate(CHECK, warning is None, None, alpha, detail, blocking=False)
