"""Decides whether a wording changes the answers, whether it is more accurate, and which one to ship."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy import special
from scipy.interpolate import BSpline
from scipy.optimize import brentq

from driftbench_assets.experiments.schema.analysis.comparison import AnswerComparison
from driftbench_assets.experiments.schema.model import (
    Change,
    Choice,
    Confirmation,
    Gain,
    GainVerdict,
    Statistic,
)
from driftbench_assets.experiments.schema.settings import Schema
from driftbench_assets.stats.estimates import Floats, holm

FEWEST_PROMPTS = 10
"""Below this, an interval over prompts is no ground for saying that there is no effect."""
VALIDITY_GAP = 0.05
POWER = 0.8
_UNKNOWN_SPREAD = 0.5

Pair = tuple[Floats, Floats]
"""The baseline's and another wording's share of right answers to each prompt."""


def decide(is_shown: bool, is_ruled_out: bool) -> Literal["effect", "no_effect", "inconclusive"]:
    """A difference that is shown is an effect, however small. A failure to show one is no all-clear."""
    if is_shown:
        return "effect"
    return "no_effect" if is_ruled_out else "inconclusive"


def judge_change(
    variant: str,
    field: str,
    excess: Statistic,
    comparison: AnswerComparison,
    validity: tuple[float, float],
    spec: Schema,
    alpha: float,
    family: int,
) -> Change:
    """`excess` is `js_excess` after Holm; `validity` is the baseline's and the variant's."""
    bound = spec.equivalence
    change = Change(
        variant=variant,
        field=field,
        verdict="not_applicable",
        reason=comparison.untestable or "",
        caveat=_caveat(validity, spec.min_validity, comparison),
        estimate=excess.estimate,
        ci_low=excess.ci_low,
        ci_high=excess.ci_high,
        p_adjusted=excess.p_adjusted,
        bound=bound,
        n=excess.n,
    )
    if excess.p_adjusted is None:
        return change
    small = excess.ci_high is not None and excess.ci_high < bound
    if min(validity) < spec.min_validity:
        obstacle = "Too many outputs are invalid to rule out an effect."
    elif comparison.samples_wanted:
        obstacle = (
            f"Ruling out an effect takes at least {comparison.samples_wanted} valid samples per prompt."
        )
    elif not small:
        obstacle = f"The data neither show an effect nor rule out one of {bound:g} bits."
    elif excess.n < FEWEST_PROMPTS:
        obstacle = f"Ruling out an effect takes at least {FEWEST_PROMPTS} prompts."
    else:
        obstacle = None

    verdict, needed = decide(excess.p_adjusted <= alpha, obstacle is None), None
    if verdict == "effect":
        reason = f"The answers differ from the baseline's by {excess.estimate:.3f} bits"
        reason += f", more than the bound of {bound:g}" if comparison.exact else " beyond noise"
        reason += f", which is less than the bound of {bound:g}." if small else "."
    elif verdict == "no_effect":
        reason = f"On these prompts, any difference from the baseline is smaller than {bound:g} bits."
    else:
        needed = _prompts_needed(comparison, bound, alpha / family)
        reason = f"{obstacle} A new study would need about {needed:,} prompts."
    return replace(change, verdict=verdict, reason=reason, prompts_needed=needed)


def _caveat(validity: tuple[float, float], least: float, comparison: AnswerComparison) -> str | None:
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


def _prompts_needed(comparison: AnswerComparison, bound: float, alpha: float) -> int:
    """For 80% power to settle the question, if a new study varies as much from prompt to prompt."""
    excess = comparison.excess
    estimate = float(excess.mean())
    if comparison.exact:
        # An estimate that sits on the bound could never be told from it.
        gap = max(estimate - bound - comparison.noise_allowance, bound - estimate, bound / 4)
    else:
        gap = max(estimate, bound - max(estimate, 0))
    spread = float(excess.std(ddof=1)) if len(excess) > 1 else 0.0
    z = special.ndtri(1 - min(alpha, 0.025)) + special.ndtri(POWER)
    return max(math.ceil((z * spread / gap) ** 2), FEWEST_PROMPTS, len(excess) + 1)


def compare_accuracy(pairs: Sequence[Pair], bound: float, alpha: float) -> list[Gain]:
    """The gain in each pair. Together they are one family for Holm's adjustment."""
    differences = [np.clip(other - baseline, -1, 1) for baseline, other in pairs]
    tests = [PairedGain(difference) for difference in differences]
    p_values = [test.p_value for test in tests]
    adjusted = holm(p_values)
    settled = sum(p < alpha for p in adjusted)
    gains = []
    for (baseline, other), difference, test, p, p_adjusted in zip(
        pairs, differences, tests, p_values, adjusted, strict=True
    ):
        # The level at which Holm's procedure judged this pair, so that the interval agrees with the verdict.
        level = alpha / (len(pairs) - min(settled, sum(each < p for each in p_values)))
        estimate, (low, high) = float(difference.mean()), test.interval(level)
        names: dict[str, GainVerdict] = {
            "effect": "better" if estimate > 0 else "worse",
            "no_effect": "same",
            "inconclusive": "inconclusive",
        }
        verdict = names[decide(p_adjusted < alpha, -bound < low and high < bound)]
        gains.append(
            Gain(
                verdict=verdict,
                estimate=estimate,
                ci_low=low,
                ci_high=high,
                p_value=p,
                p_adjusted=p_adjusted,
                accuracy=float(other.mean()),
                baseline_accuracy=float(baseline.mean()),
                bound=bound,
                n=len(difference),
                prompts_needed=_labels_needed(difference, bound, level)
                if verdict == "inconclusive"
                else None,
            )
        )
    return gains


def confirm(
    overall: Pair, parts: Mapping[tuple[str, str], Pair], bound: float, alpha: float, earlier: int
) -> Confirmation:
    """Tests `tune`'s winner overall, and on each model and field as a second family."""
    (whole,), each = (compare_accuracy(pairs, bound, alpha) for pairs in ([overall], list(parts.values())))
    return Confirmation(whole, dict(zip(parts, each, strict=True)), earlier)


def choose(scores: Mapping[str, Mapping[str, Floats]], bound: float, alpha: float) -> list[Choice]:
    """`scores[field][variant]` is the share of right answers to each labelled prompt, in one order."""
    places = [(field, variant) for field in scores for variant in scores[field] if variant != "baseline"]
    gains = compare_accuracy([(scores[f]["baseline"], scores[f][v]) for f, v in places], bound, alpha)
    choices = [Choice(field=f, variant=v, **vars(gain)) for (f, v), gain in zip(places, gains, strict=True)]
    best = _best(choices)
    return [replace(choice, recommended=choice.variant == best) for choice in choices]


def _best(choices: Sequence[Choice]) -> str | None:
    """Of the variants that are better on a field and worse on none, the one that gains most in all."""
    better, worse = ({each.variant for each in choices if each.verdict == v} for v in ("better", "worse"))
    totals = {name: sum(each.estimate for each in choices if each.variant == name) for name in better - worse}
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
    """Gaffke's test and interval for a mean of differences between -1 and 1, computed without resampling.

    Each end allows for one more prompt at the worst value. On right-or-wrong answers it is McNemar's test.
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
