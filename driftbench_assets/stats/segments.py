"""In which of many overlapping segments are breaks more common? Each is set against the shuffles' maximum."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from driftbench_assets.stats.estimates import Floats

FEWEST_CHATS = 20
_TOP_BAND = 5
_BATCH = 100
_TINY = 1e-9


def _deviance(seen: Floats, due: Floats, total: Floats) -> Floats:
    """Of more breaks in a segment than are due to it, out of `total`."""
    inside = special.xlogy(seen, seen / np.maximum(due, _TINY))
    outside = special.xlogy(total - seen, (total - seen) / np.maximum(total - due, _TINY))
    return np.where(seen > due, inside + outside, 0)


def worse_segments(
    segments: NDArray[np.int64],
    applied: NDArray[np.int64],
    broken: NDArray[np.bool_],
    unknown: NDArray[np.bool_],
    alpha: float,
    rng: np.random.Generator,
) -> Floats:
    """Each segment's p-value, adjusted for all the others; NaN if it, or the rest, has too few chats.

    `segments` has a row for each of some independent chats, and a column for each field. It holds the
    number of the chat's segment, which no other field uses, or -1. `applied` is how often the rule applied
    in the chat. A longer chat has more room for a break, so breaks are shuffled among chats of like length.
    """
    bands = np.minimum(np.log2(applied).astype(np.int64), _TOP_BAND)
    # Chats that are alike in every field and in their band are one cell, so a large log costs no more.
    cell = bands
    for column in segments.T:
        _, first, cell = np.unique(cell * (column.max() + 2) + column + 1, True, True)
    rows, fields = np.nonzero(segments[first] >= 0)
    shape = len(first), segments.max() + 1
    member = sparse.csr_array((np.ones(len(rows)), (rows, segments[first][rows, fields])), shape)
    in_band = bands[first] == np.unique(bands)[:, None]
    known, breaks, unseen = (np.bincount(cell, each).astype(float) for each in (~unknown, broken, unknown))

    sizes = known @ member
    is_tested = np.minimum(sizes, known.sum() - sizes) >= FEWEST_CHATS
    p_values = np.where(is_tested, 1.0, np.nan)
    if not (is_tested.any() and breaks.any()):
        return p_values
    member = member[:, np.flatnonzero(is_tested)]

    def due(chats: Floats, band_breaks: Floats) -> Floats:
        shares = (in_band * chats) @ member / np.maximum(in_band @ chats, 1)[:, None]
        return np.asarray((shares * band_breaks).sum(0))

    seen, expected = breaks @ member, due(known, (in_band @ breaks)[:, None])
    # It must also hold if each unknown chat is kept within the segment, and broken outside it.
    at_worst = (in_band @ (breaks + unseen))[:, None] - (in_band * unseen) @ member
    found = np.minimum(
        _deviance(seen, expected, breaks.sum()),
        _deviance(seen, due(known + unseen, at_worst), at_worst.sum(0)),
    )
    batches, as_large = math.ceil(max(10 / alpha, 500) / _BATCH), np.zeros(len(found))
    for batch in range(1, batches + 1):
        shuffled = np.zeros((_BATCH, len(first)))
        for own in in_band:
            colours, drawn = known[own].astype(np.int64), int(breaks[own].sum())
            shuffled[:, own] = rng.multivariate_hypergeometric(
                colours, drawn, _BATCH, "count" if drawn < 5 * len(colours) else "marginals"
            )
        largest = _deviance(shuffled @ member, expected, breaks.sum()).max(1)
        as_large += (largest[:, None] >= found - _TINY).sum(0)
        p_values[is_tested] = (as_large + 1) / (batch * _BATCH + 1)
        if as_large.min() > alpha * batches * _BATCH:  # None can be named any more.
            break
    return p_values
