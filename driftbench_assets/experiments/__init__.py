"""The experiments. Each folder holds all of one, and none imports another.

A new one is a folder and an entry in `BUILT_IN`, or a file that a study names under `experiments`.
"""

from pathlib import Path

from driftbench_assets.engine.project import read_project
from driftbench_assets.engine.workspace import Project
from driftbench_assets.experiments.erosion.experiment import ErosionExperiment
from driftbench_assets.experiments.schema.experiment import SchemaExperiment
from driftbench_assets.study.locating import find_study

BUILT_IN = (ErosionExperiment(), SchemaExperiment())


def open_project(
    study: str | None = None,
    warehouse: Path | None = None,
    fallback: str | None = None,
    is_draft: bool = False,
) -> Project:
    return read_project(find_study(study, fallback), warehouse, BUILT_IN, is_draft)
