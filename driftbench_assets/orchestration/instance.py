"""The Dagster instance that `run` and `ui` share, so that each sees the other's work."""

import os
from pathlib import Path

import dagster as dg
from filelock import FileLock

from driftbench_assets import bundled
from driftbench_assets.storage.files import write_atomically
from driftbench_assets.study.loading import Project

DRIVER_TAG = "driftbench/driver"
_UNFINISHED = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]


def dagster_home(project: Project) -> Path:
    home = Path(os.environ.get("DAGSTER_HOME") or project.warehouse / "dagster").expanduser().resolve()
    if not (home / "dagster.yaml").exists():
        write_atomically(home / "dagster.yaml", (bundled.ROOT / "dagster.yaml").read_bytes())
    return home


def open_instance(project: Project) -> dg.DagsterInstance:
    home = dagster_home(project)
    # Two processes that create Dagster's SQLite files at once would collide.
    with FileLock(home / ".instance.guard"):
        instance = dg.DagsterInstance.from_config(str(home))
        _close_orphans(instance, home)
    return instance


def driver_guard(home: Path, driver: str) -> FileLock:
    """Held for as long as that `driftbench run` lives."""
    return FileLock(home / f".driver-{driver}.guard", blocking=False)


def _close_orphans(instance: dg.DagsterInstance, home: Path) -> None:
    """A killed `run` leaves its Dagster run in progress, and automation would wait for it for ever."""
    for run in instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED)):
        if driver := run.tags.get(DRIVER_TAG):
            try:
                with driver_guard(home, driver):
                    instance.report_run_failed(run, "The `driftbench run` that drove this run was stopped.")
            except TimeoutError:
                continue
