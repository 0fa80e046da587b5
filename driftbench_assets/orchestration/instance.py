"""The Dagster instance that `run` and `ui` share, so that each sees the other's work."""

import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import sqlalchemy as sa
import yaml
from filelock import FileLock

from driftbench_assets.engine.project import Project
from driftbench_assets.errors import InputError
from driftbench_assets.orchestration.broker import broker_url, check_shared_services
from driftbench_assets.orchestration.home import dagster_home, damaged_database, set_history_aside

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
"""A run's settings for printing nothing. The UI still shows every event."""
_DRIVER_TAG = "driftbench/driver"
UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]


def open_instance(project: Project) -> dg.DagsterInstance:
    home = dagster_home(project)
    if broker_url():
        check_shared_services(project, home)
    # Two processes that create Dagster's tables at once would collide.
    with FileLock(home / ".instance.guard"):
        if damaged := damaged_database(home):
            set_history_aside(project, home, damaged.name)
        try:
            return _opened(home)
        except sa.exc.DatabaseError as error:  # Such as the log of a run that a power cut ended.
            if type(error.orig) is not sqlite3.DatabaseError:
                raise
            set_history_aside(project, home, error.orig)
            return _opened(home)


def _opened(home: Path) -> dg.DagsterInstance:
    try:
        instance = dg.DagsterInstance.from_config(str(home))
    except (yaml.YAMLError, dg.DagsterInvalidConfigError) as error:
        raise InputError(
            f"{home.resolve() / 'dagster.yaml'} cannot be used: {error}\n"
            "Mend it, or delete it for the defaults."
        ) from None
    close_orphans(instance, home)
    return instance


@contextmanager
def driving(project: Project) -> Iterator[tuple[dg.DagsterInstance, dict[str, str]]]:
    """The instance, and the tags that mark a Dagster run as belonging to this `driftbench run`."""
    home, driver = dagster_home(project), uuid.uuid4().hex
    with open_instance(project) as instance:
        try:
            with FileLock(_guard(home, driver)):
                yield instance, {_DRIVER_TAG: driver}
        finally:
            _guard(home, driver).unlink(missing_ok=True)
            close_orphans(instance, home)


def is_being_driven(home: Path) -> bool:
    return any(map(_is_held, home.glob(_guard(home, "*").name)))


def close_orphans(instance: dg.DagsterInstance, home: Path) -> None:
    """A killed `run` leaves its Dagster runs in progress, and automation would wait for them for ever."""
    for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED)):
        if is_orphan(run, home):
            instance.report_run_failed(run, "The `driftbench run` that drove this run was stopped.")


def is_orphan(run: dg.DagsterRun, home: Path) -> bool:
    driver = run.tags.get(_DRIVER_TAG)
    return driver is not None and not _is_held(_guard(home, driver))


def _guard(home: Path, driver: str) -> Path:
    """Locked for as long as that `driftbench run` lives."""
    return home / f".driver-{driver}.guard"


def _is_held(guard: Path) -> bool:
    if not guard.exists():
        return False
    try:
        with FileLock(guard, blocking=False):
            return False
    except TimeoutError:
        return True
