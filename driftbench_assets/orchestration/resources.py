"""The study as a resource, and the IO manager that stores its partitions."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import dagster as dg

from driftbench_assets.engine.execution import Outcome
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments import open_project
from driftbench_assets.storage.partitions import PartitionStore


class StudyResource(dg.ConfigurableResource[Workspace]):
    """Reads the study afresh for every run, so that gates and the lock judge today's inputs."""

    study: str
    warehouse: str
    offline: bool = False

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Workspace]:
        with Workspace(open_project(self.study, Path(self.warehouse)), self.offline) as workspace:
            yield workspace


class PartitionIOManager(dg.ConfigurableIOManager):
    """Writes each partition as Parquet files and a receipt, atomically."""

    warehouse: str

    def handle_output(self, context: dg.OutputContext, obj: Outcome) -> None:
        PartitionStore(Path(self.warehouse)).write(obj.receipt, obj.contents)

    def load_input(self, context: dg.InputContext) -> NoReturn:
        raise dg.Failure("Steps read their inputs through receipts. Query the published database instead.")
