"""Starts Dagster's web server and daemon for one study, on loopback."""

import os
import socket
import sys
from typing import NoReturn

from driftbench_assets.errors import InputError
from driftbench_assets.orchestration.instance import dagster_home, open_instance
from driftbench_assets.study.loading import Project

_HOST = "127.0.0.1"
# Its successor, `dg dev`, is another package and wants a project folder.
_NO_SUPERSEDED_WARNING = ("-W", "ignore:Function `dev_command` is superseded")


def _check_port(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"The UI cannot use port {port} ({cause}). Choose another with --port.") from None


def serve(project: Project, port: int) -> NoReturn:
    """Becomes `dagster dev`, in the same folder, since a bundled study keeps its ledger there."""
    _check_port(port)
    open_instance(project).dispose()
    environment = os.environ | {
        "DAGSTER_HOME": str(dagster_home(project)),
        "DRIFTBENCH_STUDY": str(project.file),
        "DRIFTBENCH_WAREHOUSE": str(project.warehouse),
    }
    options = ["-m", f"{__package__}.location", "--host", _HOST, "--port", str(port), "--log-level", "error"]
    print(f"The UI will be at http://{_HOST}:{port} in a few seconds. Ctrl-C stops it.", flush=True)
    command = [sys.executable, *_NO_SUPERSEDED_WARNING, "-m", "dagster", "dev", *options]
    os.execve(sys.executable, command, environment)
