"""What a lock holds of the replays. Their models, logs and arms have items of their own."""

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion.sources.replays.cells import replay_cells
from driftbench_assets.experiments.erosion.sources.replays.chats import replays_of
from driftbench_assets.preregistration.lock_file import Items


def locked_items(workspace: Workspace) -> Items:
    return {
        cell.lock_item: cell.replay.model_dump(
            include={"chats", "model", "sessions", "arm"}, exclude_none=True
        )
        | {"messages_and_tools": replays_of(workspace)[cell.model].identity}
        for cell in replay_cells(workspace.study)
    }
