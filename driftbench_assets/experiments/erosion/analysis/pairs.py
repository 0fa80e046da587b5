"""Which arms are contrasted, besides treatment and control."""

from collections.abc import Sequence

from driftbench_assets.experiments.erosion.analysis.panel import CONTROL, TREATMENT

_FLOOR = "no_context"


def further_pairs(arms: Sequence[str]) -> list[tuple[str, str]]:
    """Each further arm against control and treatment, and every arm against the floor."""
    further = [arm for arm in arms if arm not in (CONTROL, TREATMENT, _FLOOR)]
    references = [arm for arm in (CONTROL, TREATMENT) if arm in arms] or further[:1]
    pairs = [(arm, reference) for arm in further for reference in references if arm != reference]
    return pairs + [(arm, _FLOOR) for arm in arms if arm != _FLOOR and _FLOOR in arms]
