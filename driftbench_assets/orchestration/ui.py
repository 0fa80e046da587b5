"""Starts Dagster's web server and daemon for one study, on loopback."""

import os
import sys
from typing import NoReturn

from driftbench_assets.orchestration.instance import dagster_home, open_instance
from driftbench_assets.study.loading import Project


def serve(project: Project, port: int) -> NoReturn:
    open_instance(project).dispose()
    environment = os.environ | {
        "DAGSTER_HOME": str(dagster_home(project)),
        "DRIFTBENCH_STUDY": str(project.file),
        "DRIFTBENCH_WAREHOUSE": str(project.warehouse),
    }
    location = f"{__package__}.location"
    command = [
        sys.executable,
        "-m",
        "dagster",
        "dev",
        "-m",
        location,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    os.execve(sys.executable, command, environment)
