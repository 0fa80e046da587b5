"""What a lock holds of the judge."""

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.judging.judge import Judge
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.preregistration.lock_file import Items


def locked_items(workspace: Workspace) -> Items:
    """Its model's settings are under `models`, and a rule's own window is with the rule."""
    if not erosion_of(workspace.study).uses_judge:
        return {}
    return {"erosion.judge": workspace.once(Judge).identity()}
