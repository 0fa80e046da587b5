"""What a step's function is given."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import polars as pl

from driftbench_assets.engine.partitions import Node, Partition
from driftbench_assets.engine.staleness import State
from driftbench_assets.engine.step import Step, Steps, writers_of
from driftbench_assets.engine.tables import Tables
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.event_loop import run_coroutine
from driftbench_assets.llm.replay import Asker
from driftbench_assets.storage.declaration import Table
from driftbench_assets.storage.partitions import Receipt

T = TypeVar("T")


@dataclass(frozen=True)
class Work:
    workspace: Workspace
    steps: Steps
    step: Step
    partition: Partition
    upstream: Mapping[Node, State]
    """The partitions of the steps in `needs`. Unless the step is partial, all are fresh."""

    @property
    def receipts(self) -> list[Receipt]:
        return [state.receipt for state in self.upstream.values() if state.receipt]

    @cached_property
    def tables(self) -> Tables:
        """The upstream rows of each table, by name."""
        return Tables(self.workspace, self.upstream, self._require_edge)

    def read(self, table: Table) -> pl.DataFrame:
        return self.tables[table.name]

    def replay(self, ask: Callable[["Work", Asker], Awaitable[T]]) -> T:
        """What `ask` returns when the ledger answers every call."""
        return run_coroutine(ask(self, self.workspace.replay()))

    def _require_edge(self, table: Table) -> None:
        """Otherwise the table would lack rows, and the graph would lack an edge."""
        for writer in writers_of(self.steps.values(), table):
            if writer not in self.step.needs:
                raise LookupError(f"{self.step.name} reads {table.name}, but {writer} is not in its `needs`.")
