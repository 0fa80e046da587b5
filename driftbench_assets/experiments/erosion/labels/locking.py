"""What a lock holds of the draws."""

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.preregistration.lock_file import Items


def locked_items(workspace: Workspace) -> Items:
    return {}
