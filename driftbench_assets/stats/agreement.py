"""Agreement between two labellings of the same items."""

from collections.abc import Sequence


def cohen_kappa(first: Sequence[str], second: Sequence[str]) -> float | None:
    """Unweighted. None where chance alone would agree on every item, which leaves kappa undefined."""
    from statsmodels.stats.inter_rater import cohens_kappa, to_table

    if len({*first, *second}) < 2:
        return None
    return float(cohens_kappa(to_table(list(zip(first, second, strict=True)))[0], return_results=False))
