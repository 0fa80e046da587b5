"""The vocabulary of the graph. A `Step` declares one asset without importing Dagster."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, NamedTuple

import polars as pl

from driftbench_assets.gate import Gate
from driftbench_assets.llm.caller import Caller
from driftbench_assets.preregistration.deviations import Cell
from driftbench_assets.storage.declaration import Table
from driftbench_assets.storage.partitions import Receipt
from driftbench_assets.study.cells import ErosionCell, SchemaCell, erosion_cells, make_key, schema_cells
from driftbench_assets.study.settings import Study
from driftbench_assets.workflow.workspace import Workspace

Settings = Mapping[str, object]


class Node(NamedTuple):
    """One partition of one asset."""

    asset: str
    key: str

    def __str__(self) -> str:
        return f"{self.asset} {self.key}".strip()


@dataclass(frozen=True)
class Partition:
    cells: tuple[Cell, ...] = ()
    """One cell, or all those of a cohort."""
    cell: str | None = None
    cohort: str | None = None
    embedder: str | None = None

    @property
    def key(self) -> str:
        """As Dagster writes it."""
        return "|".join(filter(None, [self.cell or self.cohort, self.embedder and make_key(self.embedder)]))

    @property
    def model(self) -> str | None:
        return self.cells[0].model if self.cells else None

    def overlaps(self, other: "Partition") -> bool:
        pairs = ((self.cell, other.cell), (self.cohort, other.cohort), (self.embedder, other.embedder))
        return all(ours is None or theirs is None or ours == theirs for ours, theirs in pairs)

    @property
    def erosion_cell(self) -> ErosionCell:
        assert isinstance(self.cells[0], ErosionCell)
        return self.cells[0]

    @property
    def schema_cell(self) -> SchemaCell:
        assert isinstance(self.cells[0], SchemaCell)
        return self.cells[0]

    @property
    def embedder_name(self) -> str:
        assert self.embedder is not None
        return self.embedder


class Axis(Enum):
    """How an asset is partitioned: experiment, unit, and whether by embedder too."""

    NONE = (None, None, False)
    EMBEDDER = (None, None, True)
    EROSION_CELL = ("erosion", "cell", False)
    EROSION_CELL_EMBEDDER = ("erosion", "cell", True)
    EROSION_COHORT_EMBEDDER = ("erosion", "cohort", True)
    SCHEMA_CELL = ("schema", "cell", False)
    SCHEMA_COHORT = ("schema", "cohort", False)

    def __init__(self, experiment: str | None, unit: str | None, by_embedder: bool) -> None:
        self.experiment, self.unit, self.by_embedder = experiment, unit, by_embedder

    def partitions(self, study: Study) -> list[Partition]:
        cells: Sequence[Cell] = erosion_cells(study) if self.experiment == "erosion" else schema_cells(study)
        units: dict[tuple[str | None, str | None], list[Cell]] = {} if self.unit else {(None, None): []}
        for cell in cells if self.unit else []:
            units.setdefault((cell.key if self.unit == "cell" else None, cell.cohort), []).append(cell)
        embedders: Sequence[str | None] = list(study.embedders) if self.by_embedder else [None]
        # By embedder first, so that a run works through one embedding model at a time.
        return [
            Partition(tuple(found), *keys, embedder)
            for embedder in embedders
            for keys, found in units.items()
        ]


@dataclass(frozen=True)
class State:
    name: Literal["fresh", "stale", "missing", "refused"]
    reason: str | None = None
    receipt: Receipt | None = None
    """Set if the partition was made from today's inputs: it is fresh, or a gate refused it."""

    @property
    def fresh(self) -> bool:
        return self.name == "fresh"


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    blocking: bool = True


@dataclass(frozen=True)
class Result:
    frames: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    gates: Sequence[Gate] = ()
    outputs: Mapping[str, bytes] = field(default_factory=dict)
    """Files for people, by their path within the warehouse."""
    notes: Sequence[str] = ()
    gates_key: str | None = None
    """The `partition_key` of the gates, where it is not the partition's own."""


@dataclass(frozen=True)
class Work:
    """What a step's function is given. Unless the step is partial, everything upstream is fresh."""

    workspace: Workspace
    partition: Partition
    upstream: Mapping[Node, State]
    replies: Any = None
    """What the step's `ask` returned."""

    @property
    def receipts(self) -> list[Receipt]:
        return [state.receipt for state in self.upstream.values() if state.receipt]

    def read(self, table: Table) -> pl.DataFrame:
        """The table's rows from every upstream partition."""
        store = self.workspace.store
        frames = [store.read(receipt, table.name) for receipt in self.receipts if table.name in receipt.files]
        return pl.concat(frames) if frames else table.frame()


@dataclass(frozen=True)
class Step:
    name: str
    group: str
    description: str
    compute: Callable[[Work], Result]
    axis: Axis = Axis.NONE
    tables: tuple[Table, ...] = ()
    checks: tuple[Check, ...] = ()
    needs: tuple[str, ...] = ()
    """The steps whose output this one reads."""
    gated_by: tuple[str, ...] = ()
    """The steps that must have passed, for today's inputs, before this one starts."""
    after: tuple[str, ...] = ()
    """The steps that only come first."""
    partial: bool = False
    """Works on those upstream partitions that are fresh, where other steps need them all."""
    settings: Callable[[Workspace], Settings] = lambda workspace: {}
    """What all partitions depend on, besides upstream data. A change makes them stale."""
    partition_settings: Callable[[Workspace, Partition], Settings] = lambda workspace, partition: {}
    ask: Callable[[Workspace, Partition, Caller], Awaitable[Any]] | None = None
    """Makes the model calls. A step that has it can cost money, and never starts by itself."""
    keeps: tuple[str, ...] = ()
    """Files in the warehouse that the step writes itself."""
    is_intact: Callable[[Workspace], bool] = lambda workspace: True
    """Whether those files are still usable."""
    version: int = 1
    """Raise it when a change to the code changes the output."""
    still_right: Callable[[Workspace, Receipt], bool] = lambda workspace, receipt: False
    """Whether a partition that an earlier `version` made is what this one would make."""
    notices: Callable[[Workspace, Partition], Sequence[str]] = lambda workspace, partition: ()
    """What `plan` and `run` say before paying for a partition that is not fresh."""
    kinds: tuple[str, ...] = ("python", "parquet")

    @property
    def required(self) -> tuple[str, ...]:
        """The steps that must be fresh before this one starts."""
        return self.gated_by if self.partial else self.gated_by + self.needs
