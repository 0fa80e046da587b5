"""Whether the published database still answers for the study. Light to import, since `sql` asks."""

from pathlib import Path

from driftbench_assets.errors import DriftBenchError, InputError
from driftbench_assets.storage import database
from driftbench_assets.study import input_stamp
from driftbench_assets.study.locating import find_study

_LEFT_OUT = "SELECT count(*), min(asset) FROM partitions WHERE state != 'fresh'"


def database_warning(study: str | None, warehouse: Path) -> str | None:
    if change := _change_since_last_run(study, warehouse):
        return f"{change} These rows are from the last run; `driftbench run` brings them up to date."
    ((left_out, example),) = database.query(warehouse, _LEFT_OUT)[1]
    if left_out:
        return (
            f"The tables lack the rows of {left_out:,} partitions that were not up to date at the last run, "
            f"such as of {example}. The table `partitions` says which, and why."
        )
    return None


def _change_since_last_run(study: str | None, warehouse: Path) -> str | None:
    try:
        file = find_study(study)
    except InputError:  # A warehouse can be queried on its own.
        return None
    if input_stamp.is_untouched(warehouse, file):
        return None
    try:
        return _first_change(file, warehouse)
    except DriftBenchError as error:
        return f"The study may have changed since the last run, and cannot be checked: {error}"


def _first_change(file: Path, warehouse: Path) -> str | None:
    from driftbench_assets.embedding import files
    from driftbench_assets.study.loading import open_project
    from driftbench_assets.workflow.freshness import Survey
    from driftbench_assets.workflow.graph import build_graph
    from driftbench_assets.workflow.workspace import Workspace

    with Workspace(open_project(str(file), warehouse), offline=True) as workspace:
        for embedder in workspace.study.embedders.values():
            if files.version(embedder.id) is None:  # A query must not start a download.
                raise InputError(f"The embedder {embedder.id} is not on this machine.")
        survey = Survey(workspace, build_graph(workspace.study))
        states = survey.states(tuple(survey.steps))
        if all(state.fresh for state in survey.states(("warehouse",)).values()):
            return None
    stale = next((f" ({node}: {s.reason})" for node, s in states.items() if s.name == "stale"), "")
    return f"The study has changed since the last run{stale}."
