"""The study as a resource, and the IO manager that stores its partitions."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import dagster as dg
import duckdb
import polars as pl
from dagster_duckdb import DuckDBResource

from driftbench_assets.storage.partitions import PartitionStore
from driftbench_assets.study.loading import open_project
from driftbench_assets.workflow.execution import Outcome
from driftbench_assets.workflow.workspace import Workspace


@contextmanager
def connect_for_publishing(database: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    # The old storage format lets older DuckDB clients open the file.
    resource = DuckDBResource(
        database=str(database), connection_config={"storage_compatibility_version": "v1.0.0"}
    )
    with resource.get_connection() as connection, closing(connection):
        yield connection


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

    def load_input(self, context: dg.InputContext) -> pl.DataFrame:
        """The asset's first table, for users' own downstream assets."""
        store, asset = PartitionStore(Path(self.warehouse)), context.asset_key.to_user_string()
        frames = []
        for key in context.asset_partition_keys if context.has_asset_partitions else [""]:
            receipt = store.receipt(asset, key)
            if receipt is None or not receipt.passed or not receipt.files:
                raise dg.Failure(f"{asset} {key} has no stored table. Materialize it first.")
            frames.append(store.read(receipt, next(iter(receipt.files))))
        return pl.concat(frames)
