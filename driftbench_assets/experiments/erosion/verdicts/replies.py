"""One arm's replies under one score, as arrays, corrected by people's labels where there are any."""

from dataclasses import dataclass, replace

import numpy as np

from driftbench_assets.stats.estimates import Floats
from driftbench_assets.stats.prediction_powered import corrected
from driftbench_assets.stats.regression import Labels


@dataclass(frozen=True)
class Correction:
    drawn: np.ndarray
    """Whether a person labelled each reply."""
    noise: float
    """The variance that labelling only a sample adds to each reply's value."""
    uncorrected: "Replies"


@dataclass(frozen=True)
class Replies:
    """The mean score of any of these replies is their sum of `value` over their sum of `applies`."""

    unit: Labels
    """The independent unit, such as the chat, numbered from 0."""
    time: Floats
    value: Floats
    applies: Floats
    """1, unless labels have corrected it."""
    spans: Floats
    """For each number of a unit, the time from its first reply to its last, scored or not."""
    correction: Correction | None = None

    @property
    def labels(self) -> int:
        return int(self.correction.drawn.sum()) if self.correction else 0

    def by_unit(self, values: Floats) -> Floats:
        return np.bincount(self.unit, values, len(self.spans)).astype(np.float64)

    @property
    def present(self) -> np.ndarray:
        """Whether each unit has any of the replies."""
        return np.bincount(self.unit, minlength=len(self.spans)) > 0

    def where(self, chosen: np.ndarray) -> "Replies":
        correction = self.correction and replace(self.correction, drawn=self.correction.drawn[chosen])
        columns = self.unit[chosen], self.time[chosen], self.value[chosen], self.applies[chosen]
        return Replies(*columns, self.spans, correction)


def time_range(unit: Labels, time: Floats, units: int) -> tuple[Floats, Floats]:
    """Each unit's first and last time; infinite for one that has none."""
    first, last = np.full(units, np.inf), np.full(units, -np.inf)
    np.minimum.at(first, unit, time)
    np.maximum.at(last, unit, time)
    return first, last


def replies_of(unit: Labels, time: Floats, value: Floats) -> Replies:
    """`value` is NaN for a reply that has no score."""
    first, last = time_range(unit, time, int(unit.max(initial=-1)) + 1)
    every = Replies(unit, time, value, np.ones(len(value)), np.maximum(last - first, 0))
    return every.where(np.isfinite(value))


def corrected_replies(
    unit: Labels, time: Floats, value: Floats, judged: np.ndarray, label: Floats, probability: Floats
) -> Replies:
    """`probability` is NaN unless a reply was drawn, and `label` is NaN where the rule does not apply.

    "Applies" and "applies and is kept" are corrected apart. One chat's corrected count of replies can be
    negative, so they are divided only after pooling.
    """
    plain = replies_of(unit, time, value)
    value, label, probability = value[judged], label[judged], probability[judged]
    drawn = np.isfinite(probability)
    if not drawn.any():
        return plain
    (kept, kept_errors), (applies, applies_errors) = (
        corrected(judge.astype(np.float64), np.where(drawn, person, np.nan), probability)
        for judge, person in ((value == 1, label == 1), (np.isfinite(value), np.isfinite(label)))
    )
    share = kept.sum() / applies.sum() if applies.sum() > 0 else 0.0
    noise = float(np.mean((kept_errors - share * applies_errors) ** 2) * (1 / drawn.mean() - 1))
    return Replies(unit[judged], time[judged], kept, applies, plain.spans, Correction(drawn, noise, plain))
