"""Starts Dagster's web server and daemon for one study, on loopback."""

import os
import socket
import sys
from typing import NoReturn

import dagster as dg
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus

from driftbench_assets.engine.project import Project
from driftbench_assets.errors import InputError
from driftbench_assets.orchestration.home import dagster_home, is_own
from driftbench_assets.orchestration.instance import open_instance

_HOST = "127.0.0.1"
# Its successor, `dg dev`, is another package and wants a project folder.
_NO_SUPERSEDED_WARNING = ("-W", "ignore:Function `dev_command` is superseded")


def _check_port(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"The UI cannot use port {port} ({cause}). Choose another with --port.") from None


def cancel_leftovers(instance: dg.DagsterInstance) -> int:
    """A new daemon would launch what the last one left queued, and that can cost money."""
    backfills = instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED]))
    for backfill in backfills:
        instance.update_backfill(backfill._replace(status=BulkActionStatus.CANCELED))
    runs = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED]))
    for run in runs:
        instance.report_run_canceled(run)
    return len(backfills) + len(runs)


def serve(project: Project, port: int) -> NoReturn:
    """Becomes `dagster dev`, in the same folder, since a bundled study keeps its ledger there."""
    _check_port(port)
    with open_instance(project) as instance:
        if is_own(project, dagster_home(project)) and (left := cancel_leftovers(instance)):
            print(f"Canceled {left} runs or backfills that were left waiting. Launch them again if needed.")
    environment = os.environ | {
        "DAGSTER_HOME": str(dagster_home(project)),
        "DRIFTBENCH_STUDY": str(project.file),
        "DRIFTBENCH_WAREHOUSE": str(project.warehouse),
    }
    options = ["-m", f"{__package__}.location", "--host", _HOST, "--port", str(port), "--log-level", "error"]
    print(f"The UI will be at http://{_HOST}:{port} in a few seconds. Ctrl-C stops it.", flush=True)
    command = [sys.executable, *_NO_SUPERSEDED_WARNING, "-m", "dagster", "dev", *options]
    os.execve(sys.executable, command, environment)
