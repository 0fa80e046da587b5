"""What a lock holds of the family of confirmatory scores."""

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.preregistration.lock_file import Items
from driftbench_assets.study.settings import StudySettings


def locked_items(workspace: Workspace) -> Items:
    return {}


def hypotheses(study: StudySettings) -> list[str]:
    return []
