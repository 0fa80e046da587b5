"""One look at a study: its inputs as they are now, its ledger, its lock and its stored partitions."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import duckdb

from driftbench_assets.embedding.embed import embed_texts
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.scores.corpora import Vectors
from driftbench_assets.llm.ledger.database import Ledger
from driftbench_assets.preregistration.enforcement import Preregistration
from driftbench_assets.storage.partitions import PartitionStore
from driftbench_assets.storage.publishing import Connect
from driftbench_assets.study.loading import Project
from driftbench_assets.workflow.inputs import Inputs

if TYPE_CHECKING:
    from driftbench_assets.workflow.steps import Node


class Workspace:
    def __init__(self, project: Project, offline: bool = False) -> None:
        self.project, self.study, self.offline = project, project.study, offline
        self.inputs = Inputs(project, offline)
        self.store = PartitionStore(project.warehouse)
        self.preregistration = Preregistration(project, self.inputs, lambda: self.ledger)
        self.connect: Connect = duckdb.connect
        self.started: list[Node] = []
        self.collected: dict[Node, object] = {}
        """Replies that `run` gathered for all cells at once, until each cell's asset takes them."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "ledger" in vars(self):
            self.ledger.close()

    @property
    def has_ledger(self) -> bool:
        """Lets commands that only read avoid making a ledger file."""
        return "://" in self.project.ledger or Path(self.project.ledger).exists()

    @cached_property
    def ledger(self) -> Ledger:
        if Path(self.project.ledger).is_dir():
            raise InputError(f"The ledger {self.project.ledger} is a folder. Set `ledger` to a file's path.")
        return Ledger(self.project.ledger)

    def embed(self, embedder: str, texts: Sequence[str]) -> Vectors:
        return embed_texts(self.study.embedders[embedder], texts, self.project.warehouse / "embeddings")
