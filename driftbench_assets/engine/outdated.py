"""Why the published database does not answer for today's study, if it does not."""

from driftbench_assets.embedding import files
from driftbench_assets.engine.graph import staleness_now
from driftbench_assets.engine.output_steps import warehouse
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import InputError


def change_since_last_run(workspace: Workspace) -> str | None:
    for embedder in workspace.study.embedders.values():
        if files.version(embedder.id) is None:  # A query must not start a download.
            raise InputError(f"The embedder {embedder.id} is not on this machine.")
    staleness = staleness_now(workspace)
    if staleness.is_fresh(warehouse.name):
        return None
    states = staleness.states(staleness.steps)
    stale = next((f" ({node}: {s.reason})" for node, s in states.items() if s.name == "stale"), "")
    return f"The study has changed since the last run{stale}."
