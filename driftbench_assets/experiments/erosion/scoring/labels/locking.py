"""What a lock holds of the draws: their sizes, and not people's answers."""

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.scoring.labels.draws import read_draws
from driftbench_assets.experiments.erosion.settings import erosion_of
from driftbench_assets.preregistration.lock_file import Items


def locked_items(workspace: Workspace) -> Items:
    """One item for all draws, so that the first adds it and any later one amends it."""
    draws = read_draws(workspace.project) if erosion_of(workspace.study).judged_rules else []
    return {"erosion.label_draws": [len(draw.ids) for draw in draws]} if draws else {}
