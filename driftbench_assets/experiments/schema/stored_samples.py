"""Finds samples that were stored while inline reasoning and invisible characters still counted as a reply."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import polars as pl

from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.schema import tables as t
from driftbench_assets.experiments.schema.sampling import is_fenced
from driftbench_assets.inputs.reply_text import reads_differently
from driftbench_assets.llm import entries
from driftbench_assets.llm.providers.registry import make_provider
from driftbench_assets.llm.types import Reply
from driftbench_assets.storage.partitions import Receipt

_LOOKUP_SIZE = 500


# A file's name holds the hash of its content, so what is found in it can be kept.
@lru_cache(maxsize=4096)
def _scan_samples(path: Path) -> tuple[bool, str, list[str]]:
    """Whether any output reads differently today, the model, and the calls that gave no text."""
    samples = pl.read_parquet(path.read_bytes(), columns=["model", "call_id", "output", "status", "valid"])
    invalid = samples.filter(~pl.col("valid"))
    changed = any(
        reads_differently(text, status) or (status == "ok" and is_fenced(text))
        for text, status in invalid.select("output", "status").unique().iter_rows()
    )
    textless = invalid.filter(pl.col("output").str.strip_chars() == "", pl.col("status") != "refused")
    return changed, samples["model"][0], textless["call_id"].to_list()


def samples_still_right(workspace: Workspace, receipt: Receipt) -> bool:
    if t.SCHEMA_SAMPLES.name not in receipt.files:
        return False
    changed, model, textless = _scan_samples(workspace.store.path(receipt, t.SCHEMA_SAMPLES.name))
    if changed or not textless or not workspace.has_ledger:
        return not changed
    return not any(reply.reasoning for reply in _replies_to(workspace, model, textless))


def _replies_to(workspace: Workspace, model: str, call_ids: Sequence[str]) -> Iterator[Reply]:
    provider = make_provider(workspace.study.models[model])
    for start in range(0, len(call_ids), _LOOKUP_SIZE):
        for row in workspace.ledger.stored(call_ids[start : start + _LOOKUP_SIZE]).values():
            yield entries.to_reply(row, provider)
