"""Did the wording change a field's answers? One of three answers, or the reason why there is none."""

import math

from scipy import special

from driftbench_assets.experiments.schema.analysis.comparison import Comparison
from driftbench_assets.experiments.schema.settings import Schema
from driftbench_assets.llm.types import Json

FEWEST_PROMPTS = 10
"""Below this, an interval over prompts is no ground for saying that there is no effect."""
VALIDITY_GAP = 0.05
POWER = 0.8


def verdict(
    excess: Json,
    comparison: Comparison,
    validity: tuple[float, float],
    spec: Schema,
    alpha: float,
    family: int,
) -> Json:
    """`excess` is the `js_excess` row after Holm; `validity` is the baseline's and the variant's."""
    bound = spec.equivalence
    shared = (
        "model",
        "temperature",
        "method",
        "variant",
        "field",
        "estimate",
        "ci_low",
        "ci_high",
        "n",
        "role",
    )
    row = {name: excess.get(name) for name in (*shared, "p_adjusted")}
    row |= {"bound": bound, "caveat": _caveat(validity, spec.min_validity, comparison)}
    if comparison.p_value is None:
        return {**row, "verdict": "not_applicable", "reason": comparison.untestable}
    exact, estimate = excess["method"] == "exact", excess["estimate"]
    small = excess["ci_high"] is not None and excess["ci_high"] < bound
    if excess["p_adjusted"] <= alpha:
        reason = f"The answers differ from the baseline's by {estimate:.3f} bits"
        reason += f", more than the bound of {bound:g}" if exact else " beyond noise"
        reason += f", which is less than the bound of {bound:g}." if small else "."
        return {**row, "verdict": "effect", "reason": reason}
    if min(validity) < spec.min_validity:
        obstacle = "Too many outputs are invalid to rule out an effect."
    elif comparison.samples_wanted:
        obstacle = (
            f"Ruling out an effect takes at least {comparison.samples_wanted} valid samples per prompt."
        )
    elif not small:
        obstacle = f"The data neither show an effect nor rule out one of {bound:g} bits."
    elif excess["n"] < FEWEST_PROMPTS:
        obstacle = f"Ruling out an effect takes at least {FEWEST_PROMPTS} prompts."
    else:
        reason = f"On these prompts, any difference from the baseline is smaller than {bound:g} bits."
        return {**row, "verdict": "no_effect", "reason": reason}
    needed = _prompts_needed(comparison, exact, bound, alpha / family)
    reason = f"{obstacle} A new study would need about {needed:,} prompts."
    return {**row, "verdict": "inconclusive", "reason": reason, "prompts_needed": needed}


def _caveat(validity: tuple[float, float], least: float, comparison: Comparison) -> str | None:
    shares = f"{validity[0]:.0%} of the baseline's outputs are valid and {validity[1]:.0%} of the variant's"
    caveats = []
    if min(validity) < least:
        caveats.append(f"{shares}, and {least:.0%} is required: leaving out the rest may bias the verdict.")
    elif round(abs(validity[0] - validity[1]), 9) > VALIDITY_GAP:
        caveats.append(f"{shares}: this difference may bias the verdict.")
    if comparison.noise_allowance:
        caveats.append(
            "The fields before this one were sampled, so the test allows for "
            f"{comparison.noise_allowance:.3f} bits of noise."
        )
    return " ".join(caveats) or None


def _prompts_needed(comparison: Comparison, exact: bool, bound: float, alpha: float) -> int:
    """For 80% power to settle the question, if a new study varies as much from prompt to prompt."""
    excess = comparison.excess
    estimate = float(excess.mean())
    if exact:
        # An estimate that sits on the bound could never be told from it.
        gap = max(estimate - bound - comparison.noise_allowance, bound - estimate, bound / 4)
    else:
        gap = max(estimate, bound - max(estimate, 0))
    spread = float(excess.std(ddof=1)) if len(excess) > 1 else 0.0
    z = special.ndtri(1 - min(alpha, 0.025)) + special.ndtri(POWER)
    return max(math.ceil((z * spread / gap) ** 2), FEWEST_PROMPTS, len(excess) + 1)
