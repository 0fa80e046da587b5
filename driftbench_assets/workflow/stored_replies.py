"""Finds what was stored while inline reasoning and invisible characters still counted as a reply."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import polars as pl

from driftbench_assets.experiments.erosion.chats.sessions import (
    Chats,
    recorded_chat,
    recorded_preflight,
    variance_gate,
)
from driftbench_assets.experiments.erosion.tables import EROSION_TURNS
from driftbench_assets.experiments.schema.sampling import is_fenced
from driftbench_assets.experiments.schema.tables import SCHEMA_SAMPLES
from driftbench_assets.inputs.reply_text import (
    is_blank,
    lacks_opening_tag,
    split_reasoning,
    without_invisible,
)
from driftbench_assets.llm import entries
from driftbench_assets.llm.caller import Caller
from driftbench_assets.llm.providers.registry import make_provider
from driftbench_assets.llm.types import Reply
from driftbench_assets.storage.partitions import Receipt
from driftbench_assets.study.cells import erosion_cells
from driftbench_assets.workflow.calls import chats_of
from driftbench_assets.workflow.steps import Partition
from driftbench_assets.workflow.workspace import Workspace

_LOOKUP_SIZE = 500


def _reads_differently(text: str, status: str) -> bool:
    return without_invisible(split_reasoning(text)[1]) != text or (status == "ok" and is_blank(text))


# A file's name holds the hash of its content, so what is found in it can be kept.
@lru_cache(maxsize=4096)
def _scan_turns(path: Path) -> tuple[bool, bool]:
    """Whether any reply reads differently today, and whether any was cut off."""
    turns = pl.read_parquet(path.read_bytes(), columns=["reply", "status"])
    return any(_reads_differently(*row) for row in turns.iter_rows()), "cut_off" in turns["status"]


@lru_cache(maxsize=4096)
def _scan_samples(path: Path) -> tuple[bool, str, list[str]]:
    """Whether any output reads differently today, the model, and the calls that gave no text."""
    samples = pl.read_parquet(path.read_bytes(), columns=["model", "call_id", "output", "status", "valid"])
    invalid = samples.filter(~pl.col("valid"))
    changed = any(
        _reads_differently(text, status) or (status == "ok" and is_fenced(text))
        for text, status in invalid.select("output", "status").unique().iter_rows()
    )
    textless = invalid.filter(pl.col("output").str.strip_chars() == "", pl.col("status") != "refused")
    return changed, samples["model"][0], textless["call_id"].to_list()


def turns_still_right(workspace: Workspace, receipt: Receipt) -> bool:
    if EROSION_TURNS.name not in receipt.files:
        return False
    changed, any_cut_off = _scan_turns(workspace.store.path(receipt, EROSION_TURNS.name))
    if changed or not any_cut_off or not workspace.has_ledger:
        return not changed
    # A reply that was cut off before any tag is known for reasoning only by the pre-flight.
    cell = next(cell for cell in erosion_cells(workspace.study) if cell.key == receipt.key)
    if cell.recorded:
        return True
    preflight = recorded_preflight(
        chats_of(workspace, cell), Caller(workspace.study, workspace.ledger).recorded
    )
    return not any(lacks_opening_tag(reply.reasoning) for reply in preflight)


def samples_still_right(workspace: Workspace, receipt: Receipt) -> bool:
    if SCHEMA_SAMPLES.name not in receipt.files:
        return False
    changed, model, textless = _scan_samples(workspace.store.path(receipt, SCHEMA_SAMPLES.name))
    if changed or not textless or not workspace.has_ledger:
        return not changed
    return not any(reply.reasoning for reply in _replies_to(workspace, model, textless))


def _replies_to(workspace: Workspace, model: str, call_ids: Sequence[str]) -> Iterator[Reply]:
    provider = make_provider(workspace.study.models[model])
    for start in range(0, len(call_ids), _LOOKUP_SIZE):
        for row in workspace.ledger.stored(call_ids[start : start + _LOOKUP_SIZE]).values():
            yield entries.to_reply(row, provider)


def history_notices(workspace: Workspace, partition: Partition) -> list[str]:
    """Says how many recorded replies answer a history that the cell's chats do not send."""
    cell = partition.erosion_cell
    if cell.recorded or not workspace.has_ledger:
        return []
    chats, caller = chats_of(workspace, cell), Caller(workspace.study, workspace.ledger)
    preflight = recorded_preflight(chats, caller.recorded)
    if not chats.arm.keeps_history or not preflight or not variance_gate(preflight).passed:
        return []
    unusable = []
    for session in chats.sessions:
        usable = recorded_chat(chats, session, preflight, caller.recorded)
        if len(usable) < chats.erosion.turns and any(reply.reasoning or not reply.text for reply in usable):
            unusable.append(max(_turns_with_raw_history(workspace, chats, session, caller) - len(usable), 0))
    if not any(unusable):
        return []
    return [
        f"{cell.key} needs {sum(unusable):,} calls again. In {sum(map(bool, unusable)):,} of its stored "
        "chats, inline reasoning or a reply of invisible characters was sent back as history. The history "
        "leaves those out, so the turns after them are new requests. The old replies stay in the ledger."
    ]


def _turns_with_raw_history(workspace: Workspace, chats: Chats, session: int, caller: Caller) -> int:
    provider = make_provider(workspace.study.models[chats.cell.model])
    prompts = chats.prompts(chats.items(session))
    texts: list[str] = []
    while len(texts) < len(prompts) and (reply := caller.recorded(chats.next_call(session, prompts, texts))):
        if reply.reasoning or (not reply.text and reply.status != "refused"):
            raw = json.loads(workspace.ledger.stored([reply.call_id])[reply.call_id]["response"])
            texts.append(provider.parse(raw).text)
        else:
            texts.append(reply.text)
    return len(texts)
