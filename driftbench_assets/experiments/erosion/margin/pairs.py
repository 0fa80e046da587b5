"""Which arms are contrasted, besides treatment and control."""

from collections.abc import Sequence

from driftbench_assets.experiments.erosion.cells import NO_CONTEXT
from driftbench_assets.experiments.erosion.margin.panel import CONTROL, TREATMENT


def further_pairs(arms: Sequence[str]) -> list[tuple[str, str]]:
    """Each further arm against control and treatment, and every arm against `no_context`."""
    further = [arm for arm in arms if arm not in (CONTROL, TREATMENT, NO_CONTEXT)]
    references = [arm for arm in (CONTROL, TREATMENT) if arm in arms] or further[:1]
    pairs = [(arm, reference) for arm in further for reference in references if arm != reference]
    return pairs + [(arm, NO_CONTEXT) for arm in arms if arm != NO_CONTEXT and NO_CONTEXT in arms]
