"""The cells that are probed: every arm that a model holds chats in, and each cohort's floor."""

from dataclasses import replace

from driftbench_assets.engine.partitions import Axis
from driftbench_assets.experiments.erosion.cells import ErosionCell, erosion_cells
from driftbench_assets.study.settings import StudySettings

FLOOR = "floor"
"""The arm of the probes asked with no context. It has no chats."""


def probe_cells(study: StudySettings) -> list[ErosionCell]:
    cells = [cell for cell in erosion_cells(study) if not cell.recorded]
    largest = {cell.cohort: cell for cell in sorted(cells, key=lambda cell: cell.sessions)}
    # An application's own context cannot be taken away.
    applications = {name for name, model in study.models.items() if model.is_application}
    cohorts = dict.fromkeys(cell.cohort for cell in cells if cell.model not in applications)
    return [*cells, *(replace(largest[cohort], arm=FLOOR, confirmatory=False) for cohort in cohorts)]


BY_PROBE_CELL = Axis(probe_cells, "cell")
BY_PROBE_CELL_AND_EMBEDDER = Axis(probe_cells, "cell", by_embedder=True)
