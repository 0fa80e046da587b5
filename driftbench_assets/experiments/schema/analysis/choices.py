"""Is a wording more accurate than the baseline, and which one should be shipped?"""

import math
from collections.abc import Mapping

import numpy as np
from scipy import special

from driftbench_assets.experiments.schema.analysis.paired_gain import PairedGain
from driftbench_assets.experiments.schema.analysis.verdicts import POWER
from driftbench_assets.llm.types import Json
from driftbench_assets.stats.estimates import Floats
from driftbench_assets.stats.multiplicity import holm

_UNKNOWN_SPREAD = 0.5


def choice_rows(scores: Mapping[str, Mapping[str, Floats]], bound: float, alpha: float) -> list[Json]:
    """`scores[field][variant]` is the share of right answers to each labelled prompt, in one order."""
    pairs = [(field, variant) for field in scores for variant in scores[field] if variant != "baseline"]
    differences = [np.clip(scores[f][v] - scores[f]["baseline"], -1, 1) for f, v in pairs]
    gains = [PairedGain(difference) for difference in differences]
    p_values = [gain.p_value for gain in gains]
    adjusted = holm(p_values)
    settled = sum(p < alpha for p in adjusted)
    rows = []
    for (field, variant), difference, gain, p, p_adjusted in zip(
        pairs, differences, gains, p_values, adjusted, strict=True
    ):
        # The level at which Holm's procedure judged this row, so that the interval agrees with the verdict.
        level = alpha / (len(pairs) - min(settled, sum(other < p for other in p_values)))
        estimate, (low, high) = float(difference.mean()), gain.interval(level)
        if p_adjusted < alpha:
            verdict = "better" if estimate > 0 else "worse"
        else:
            verdict = "same" if -bound < low and high < bound else "inconclusive"
        needed = _prompts_needed(difference, bound, level) if verdict == "inconclusive" else None
        rows.append(
            {
                "field": field,
                "variant": variant,
                "verdict": verdict,
                "estimate": estimate,
                "ci_low": low,
                "ci_high": high,
                "p_value": p,
                "p_adjusted": p_adjusted,
                "accuracy": float(scores[field][variant].mean()),
                "baseline_accuracy": float(scores[field]["baseline"].mean()),
                "bound": bound,
                "n": len(difference),
                "prompts_needed": needed,
                "role": "exploratory",
            }
        )
    best = _best(rows)
    return [row | {"recommended": row["variant"] == best} for row in rows]


def _best(rows: list[Json]) -> str | None:
    """Of the variants that are better on a field and worse on none, the one that gains most in all."""
    better, worse = ({row["variant"] for row in rows if row["verdict"] == v} for v in ("better", "worse"))
    totals = {name: sum(row["estimate"] for row in rows if row["variant"] == name) for name in better - worse}
    # An unproven loss on another field may still outweigh the proven gain.
    return max(sorted(name for name in totals if totals[name] > 0), key=totals.__getitem__, default=None)


def _prompts_needed(differences: Floats, bound: float, alpha: float) -> int | None:
    """For about 80% power to show the observed difference, or else that it is within the bound."""
    size = abs(float(differences.mean()))
    gap = max(size, bound - size)
    if gap < 1e-6:
        return None
    spread = float(differences.std(ddof=1)) if len(differences) > 1 else _UNKNOWN_SPREAD
    z = special.ndtri(1 - alpha / 2) + special.ndtri(POWER)
    # The unseen worst prompt adds to the normal approximation, and sets a floor where nothing varies.
    needed = max((z * spread / gap) ** 2 + 2 / gap, -math.log(alpha / 2) / gap)
    return max(math.ceil(needed), len(differences) + 1)
