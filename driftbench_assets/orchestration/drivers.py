"""Where `run` has its work done: on the Celery workers if there is a broker, else in this process."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from driftbench_assets.engine.run import Phase
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.orchestration.broker import broker_url
from driftbench_assets.orchestration.in_process import in_process_driver
from driftbench_assets.orchestration.worker_driver import worker_driver


def open_driver(workspace: Workspace) -> AbstractContextManager[Callable[[Phase], None]]:
    return (worker_driver if broker_url() else in_process_driver)(workspace)
