"""Agreement between two labellings of the same items."""

from collections import Counter
from collections.abc import Hashable, Sequence


def cohen_kappa(first: Sequence[Hashable], second: Sequence[Hashable]) -> float | None:
    """Unweighted. None where chance alone would agree on every item, which leaves kappa undefined."""
    items = len(first)
    agreeing = sum(a == b for a, b in zip(first, second, strict=True))
    second_counts = Counter(second)
    by_chance = sum(count * second_counts[label] for label, count in Counter(first).items())
    return None if by_chance == items**2 else (items * agreeing - by_chance) / (items**2 - by_chance)
