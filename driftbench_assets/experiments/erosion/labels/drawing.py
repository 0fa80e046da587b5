"""`label`: draws judged turns at random, as a sheet for people to fill in."""

from driftbench_assets.engine.workspace import Workspace


def draw_sheet(workspace: Workspace, count: int) -> str:
    """Says what was written, and what to do next."""
    raise NotImplementedError
