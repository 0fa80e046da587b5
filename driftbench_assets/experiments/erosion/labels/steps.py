"""The step that reads people's labels."""

from collections.abc import Sequence

from driftbench_assets.engine.step import Step
from driftbench_assets.study.settings import StudySettings


def steps(study: StudySettings, earlier: Sequence[Step]) -> list[Step]:
    return []
