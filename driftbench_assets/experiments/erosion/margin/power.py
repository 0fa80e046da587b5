"""What the erosion experiment's design can detect, for `plan`."""

from collections.abc import Iterator

from driftbench_assets.experiments.erosion.cells import erosion_cells
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.report.text_tables import render
from driftbench_assets.stats.power import minimum_detectable_effect, t_test_power
from driftbench_assets.study.settings import StudySettings

_LARGE_EFFECT = 0.9
"""Hedges' g of the level effect that DriftBench-SE reports."""


def describe_power(study: StudySettings) -> Iterator[str]:
    """For the last-turn contrast of each cohort that has both control and treatment, before Holm."""
    sizes: dict[str, list[int]] = {}
    for cell in erosion_cells(study):
        if cell.arm in ("control", "treatment"):
            sizes.setdefault(cell.cohort, []).append(cell.sessions)
    paired, unit_chats = erosion_of(study).shares_orders, erosion_of(study).unit_chats
    groups, unit = (1, "SDs of the paired difference") if paired else (2, "SDs")
    unit += " between mirrored pairs' means" if unit_chats > 1 else ""

    def power(sessions: int) -> list[str]:
        if (n := sessions // unit_chats) < 2:
            return ["none", "none"]
        detectable = minimum_detectable_effect(n, study.alpha, 0.8, groups)
        return [f"{t_test_power(_LARGE_EFFECT, n, study.alpha, groups):.0%}", f"{detectable:.2f}"]

    if rows := [[cohort, min(ns), *power(min(ns))] for cohort, ns in sizes.items() if len(ns) == 2]:
        yield f"\nPower of the last-turn test before Holm, with effects in {unit}:"
        yield render(
            ["cohort", "sessions", f"power at {_LARGE_EFFECT}", "detectable with 80% power"], rows, "table"
        )
