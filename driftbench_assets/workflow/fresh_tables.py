"""Tables for a reader who must not mistake left-out rows for absent ones."""

from collections.abc import Collection

import polars as pl

from driftbench_assets.errors import InputError
from driftbench_assets.workflow.freshness import Survey
from driftbench_assets.workflow.steps import Node
from driftbench_assets.workflow.tables import Tables


class FreshTables(Tables):
    """Reading a table fails unless it is fresh for the given cells, on the primary embedder."""

    def __init__(self, survey: Survey, cells: Collection[str]) -> None:
        super().__init__(survey.workspace, survey.states(tuple(survey.steps)))
        self._survey, self._cells = survey, cells

    def __getitem__(self, name: str) -> pl.DataFrame:
        survey = self._survey
        embedders = (None, *list(survey.workspace.study.embedders)[:1])
        for step in (step for step in survey.steps.values() if name in (t.name for t in step.tables)):
            for partition in survey.partitions(step):
                wanted = partition.cell in (None, *self._cells) and partition.embedder in embedders
                if wanted and not (state := survey.state(step, partition)).fresh:
                    raise InputError(
                        f"{Node(step.name, partition.key)} is {state.name} ({state.reason}). "
                        "Run `driftbench run`, then compare again."
                    )
        return super().__getitem__(name)
