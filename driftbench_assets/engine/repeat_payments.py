"""Guards against paying again for replies that the study has had before."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from driftbench_assets import bundled
from driftbench_assets.engine.graph import build_graph
from driftbench_assets.engine.step import PlannedCall
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.errors import InputError, RefusedError
from driftbench_assets.llm.ledger.queries import call_ids
from driftbench_assets.llm.renamed import renamed_models
from driftbench_assets.storage import database
from driftbench_assets.study.locating import file_stem, read_study_file

_LEDGER_SUFFIX = ".ledger.sqlite"


def _calls_in_warehouse(workspace: Workspace) -> set[str]:
    store, calls = workspace.store, set[str]()
    for step in (step for step in build_graph(workspace.project).values() if step.calls):
        for receipt in store.receipts(step.name):
            if receipt.passed and store.is_whole(receipt):
                for table in (
                    t.name for t in step.tables if "call_id" in t.schema and t.name in receipt.files
                ):
                    rows = pl.read_parquet(store.path(receipt, table).read_bytes(), columns=["call_id"])
                    calls.update(rows["call_id"].drop_nulls())
    # The database also knows the calls of unfinished and dropped cells. It may be missing or damaged.
    with suppress(InputError):
        calls.update(row[0] for row in database.query(store.warehouse, "SELECT call_id FROM llm_calls")[1])
    return calls


def require_whole_ledger(workspace: Workspace) -> None:
    """A ledger that was deleted, emptied or put back to an older copy would also reset the spend."""
    calls = _calls_in_warehouse(workspace)
    lost = len(calls - call_ids(workspace.ledger) if calls and workspace.has_ledger else calls)
    if lost:
        ledger = workspace.ledger.label if workspace.has_ledger else workspace.project.ledger
        raise RefusedError(
            f"The ledger {ledger} lacks {lost:,} of the {len(calls):,} replies that the warehouse knows, so "
            "they would be paid for again and the budget would forget them. Restore the ledger, or point "
            f"`ledger` at it. To start afresh on purpose, delete or move {workspace.project.warehouse}."
        )


def _renamed_study_warnings(workspace: Workspace) -> list[str]:
    """The ledger's file is named after the study, so a new name leaves it behind."""
    if workspace.study.ledger or (workspace.has_ledger and workspace.ledger.count()):
        return []
    home, names = workspace.project.home, {workspace.study.name, *bundled.STUDIES}
    for file in home.glob("*.toml"):
        with suppress(InputError):
            names.add(str(read_study_file(file).get("name")))
    owned = {file_stem(name) + _LEDGER_SUFFIX for name in names}
    return [
        f"No study file here is named after the ledger {path.name}. If you renamed this study, its replies "
        f"would be paid for again: put the old name back, or rename the ledger and the lock with it."
        for path in sorted(home.glob(f"*{_LEDGER_SUFFIX}"))
        if path.name not in owned
    ]


def repeat_warnings(workspace: Workspace, calls: Sequence[PlannedCall]) -> list[str]:
    if not calls:
        return []
    missing = (planned.call for planned in calls)
    renamed = renamed_models(workspace.study, workspace.ledger, missing) if workspace.has_ledger else []
    again = Counter((each.call.cell, each.why_again) for each in calls if each.why_again)
    reworded = [f"{cell} needs {count:,} calls again. {why}" for (cell, why), count in again.items()]
    return [*renamed, *reworded, *_renamed_study_warnings(workspace)]
