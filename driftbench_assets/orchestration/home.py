"""The folder of Dagster's settings and history."""

import os
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

from driftbench_assets import bundled
from driftbench_assets.atomic import write_atomically
from driftbench_assets.engine.project import Project
from driftbench_assets.errors import InputError
from driftbench_assets.orchestration.broker import broker_url
from driftbench_assets.orchestration.plain_paths import plain_path

_DATABASES = ("history/runs.db", "history/runs/index.db", "schedules/schedules.db")


def dagster_home(project: Project) -> Path:
    """By a path that Dagster reads rightly."""
    home = Path(os.environ.get("DAGSTER_HOME") or project.warehouse / "dagster").expanduser().resolve()
    if not (home / "dagster.yaml").exists():
        write_atomically(home / "dagster.yaml", (bundled.ROOT / "dagster.yaml").read_bytes())
    if broker_url() and plain_path(home) != home:  # Other machines would not have the link.
        raise InputError(f"Workers cannot use {home}. Set DAGSTER_HOME to a path without [ ] * ? % or #.")
    return plain_path(home)


def is_own(project: Project, home: Path) -> bool:
    """Another DAGSTER_HOME may hold other projects' work."""
    return home.resolve().is_relative_to(project.warehouse.resolve())


def _is_damaged(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            return bool(connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok")
    except sqlite3.OperationalError:  # Busy or unreadable, which Dagster reports itself.
        return False
    except sqlite3.DatabaseError:
        return True


def damaged_database(home: Path) -> Path | None:
    return next((path for name in _DATABASES if (path := home / name).exists() and _is_damaged(path)), None)


def set_history_aside(project: Project, home: Path, damaged: object) -> None:
    """The history is only a log: results and replies are stored elsewhere."""
    if not is_own(project, home):
        raise InputError(
            f"Dagster's history in {home.resolve()} is damaged ({damaged}). Move its `history` and "
            "`schedules` folders away, and run again. No result or reply is lost."
        )
    aside = home / f"damaged-{time.time_ns()}"
    aside.mkdir()
    for name in ("history", "schedules"):
        if (home / name).exists():
            (home / name).rename(aside / name)
    print(
        f"Dagster's history was damaged. It starts anew; the old one is in {aside.resolve()}.",
        file=sys.stderr,
    )
