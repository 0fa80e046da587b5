"""Decides whether a wording changes the answers, whether it is more accurate, and which one to ship."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import special
from scipy.interpolate import BSpline
from scipy.optimize import brentq

from driftbench_assets.experiments.schema.analysis.comparison import Comparison
from driftbench_assets.experiments.schema.settings import Schema
from driftbench_assets.experiments.schema.tables import SCHEMA_TUNING
from driftbench_assets.llm.types import Json
from driftbench_assets.stats.estimates import Floats, holm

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
        needed = _labels_needed(difference, bound, level) if verdict == "inconclusive" else None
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


def _labels_needed(differences: Floats, bound: float, alpha: float) -> int | None:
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


class PairedGain:
    """Each end allows for one more prompt at the worst value. On right-or-wrong answers it is McNemar's test.

    A t test would call a wording better that helps most prompts a little and ruins a few that were not drawn.
    """

    def __init__(self, differences: Floats) -> None:
        self._gain, self._loss = _weighted_mean_cdf(differences), _weighted_mean_cdf(-differences)

    @property
    def p_value(self) -> float:
        return min(1.0, 2 * float(self._gain(0.0)), 2 * float(self._loss(0.0)))

    def interval(self, alpha: float) -> tuple[float, float]:
        """It leaves out zero exactly when the p-value is under `alpha`."""
        return _quantile(self._gain, alpha / 2), -_quantile(self._loss, alpha / 2)


def _weighted_mean_cdf(values: Floats) -> BSpline:
    """Under flat Dirichlet weights, the mean of the values and -1 has a B-spline density on those knots."""
    size = len(values) + 1
    knots = np.concatenate([np.full(size, -2.0), np.sort(np.append(values, -1)), np.full(size, 2.0)])
    return BSpline(knots, np.repeat([0.0, 1.0], size), size - 1)


def _quantile(cdf: BSpline, share: float) -> float:
    if cdf(-1.0) >= share:
        return -1.0
    return float(brentq(lambda mean: float(cdf(mean)) - share, -1, 1.001, xtol=1e-10))


Pair = tuple[Floats, Floats]
"""The baseline's and the winner's share of right answers to each prompt."""


def confirmation_rows(
    overall: Pair, parts: Mapping[tuple[str, str], Pair], bound: float, alpha: float, earlier: int
) -> list[Json]:
    """Only the overall row can recommend. A part, which is one model and field, can only forbid it."""

    def judged(pairs: Sequence[Pair]) -> list[Json]:
        scores = {str(i): {"baseline": before, "tuned": after} for i, (before, after) in enumerate(pairs)}
        rows = choice_rows(scores, bound, alpha)
        return [{key: value for key, value in row.items() if key in SCHEMA_TUNING.schema} for row in rows]

    whole = judged([overall])[0] | {"field": None}
    found = zip(parts, judged(list(parts.values())), strict=True)
    each = [row | {"model": model, "field": field} for (model, field), row in found]
    is_better = whole["verdict"] == "better" and all(row["verdict"] != "worse" for row in each)
    shared = {"recommended": is_better and not earlier, "earlier_tests": earlier}
    return [row | shared for row in (whole, *each)]
