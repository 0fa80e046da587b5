"""The study's tables as they stand: the rows of fresh partitions, and what the ledger and the lock say."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import polars as pl

from driftbench_assets.hashing import digest
from driftbench_assets.storage.common_tables import LLM_CALLS, PARTITIONS, STUDY_FACTS
from driftbench_assets.storage.publishing import Source
from driftbench_assets.storage.tables.catalogue import TABLES
from driftbench_assets.workflow.facts import study_facts
from driftbench_assets.workflow.steps import Node, State
from driftbench_assets.workflow.workspace import Workspace


def ledger_state(workspace: Workspace) -> list[object]:
    return (
        [workspace.ledger.count(), round(workspace.ledger.spent_usd(), 9)]
        if workspace.has_ledger
        else [0, 0.0]
    )


class Tables(Mapping[str, pl.DataFrame]):
    """Every declared table by name, each loaded on first use."""

    def __init__(self, workspace: Workspace, states: Mapping[Node, State]) -> None:
        self._workspace, self._states = workspace, states
        self._loaded: dict[str, pl.DataFrame] = {}
        self._live: dict[str, Callable[[], pl.DataFrame]] = {
            LLM_CALLS.name: lambda: workspace.ledger.calls() if workspace.has_ledger else LLM_CALLS.frame(),
            STUDY_FACTS.name: lambda: STUDY_FACTS.frame(
                {"fact": fact, "value": value} for fact, value in study_facts(workspace).items()
            ),
            PARTITIONS.name: lambda: PARTITIONS.frame(
                {"asset": node.asset, "partition_key": node.key, "state": state.name, "reason": state.reason}
                for node, state in states.items()
            ),
        }

    def __iter__(self) -> Iterator[str]:
        return iter(TABLES)

    def __len__(self) -> int:
        return len(TABLES)

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name not in self._loaded:
            if name in self._live:
                self._loaded[name] = self._live[name]()
            else:
                frames = [pl.read_parquet(path.read_bytes()) for path in self._files(name)]
                self._loaded[name] = pl.concat(frames) if frames else TABLES[name].frame()
        return self._loaded[name]

    def _files(self, name: str) -> list[Path]:
        receipts = [state.receipt for state in self._states.values() if state.receipt]
        return [self._workspace.store.path(receipt, name) for receipt in receipts if name in receipt.files]

    def sources(self) -> list[Source]:
        sources = []
        for name, table in TABLES.items():
            declared = repr(table)
            if name == LLM_CALLS.name:
                sources.append(
                    Source(table, digest([declared, ledger_state(self._workspace)]), self._live[name])
                )
            elif name in self._live:
                sources.append(
                    Source(table, digest([declared, self[name].rows()]), partial(self.__getitem__, name))
                )
            elif table.published:
                files = self._files(name)
                sources.append(Source(table, digest([declared, [path.name for path in files]]), files.copy))
        return sources
