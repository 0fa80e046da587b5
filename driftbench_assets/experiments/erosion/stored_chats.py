"""Finds chats that were stored while inline reasoning and invisible characters still counted as a reply."""

import json
from functools import lru_cache
from pathlib import Path

import polars as pl

from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell, erosion_cells
from driftbench_assets.experiments.erosion.chats.sessions import Chats, expected_chat, recorded_preflight
from driftbench_assets.experiments.erosion.inputs import chats_of
from driftbench_assets.inputs.reply_text import lacks_opening_tag, reads_differently
from driftbench_assets.llm.providers.registry import make_provider
from driftbench_assets.llm.replay import Replay
from driftbench_assets.storage.partitions import Receipt


# A file's name holds the hash of its content, so what is found in it can be kept.
@lru_cache(maxsize=4096)
def _scan_turns(path: Path) -> tuple[bool, bool]:
    """Whether any reply reads differently today, and whether any was cut off."""
    turns = pl.read_parquet(path.read_bytes(), columns=["reply", "status"])
    return any(reads_differently(*row) for row in turns.iter_rows()), "cut_off" in turns["status"]


def turns_still_right(workspace: Workspace, receipt: Receipt) -> bool:
    if t.EROSION_TURNS.name not in receipt.files:
        return False
    changed, any_cut_off = _scan_turns(workspace.store.path(receipt, t.EROSION_TURNS.name))
    if changed or not any_cut_off or not workspace.has_ledger:
        return not changed
    # A reply that was cut off before any tag is known for reasoning only by the pre-flight.
    cell = next(cell for cell in erosion_cells(workspace.study) if cell.key == receipt.key)
    if cell.recorded:
        return True
    preflight = recorded_preflight(chats_of(workspace, cell), workspace.replay().recorded)
    return not any(lacks_opening_tag(reply.reasoning) for reply in preflight)


def history_notices(workspace: Workspace, partition: Partition) -> list[str]:
    """Says how many recorded replies answer a history that the cell's chats do not send."""
    cell = partition.cell_as(ErosionCell)
    # No release that sent such a history had a simulated user.
    if cell.recorded or cell.user or not workspace.has_ledger:
        return []
    chats, replay = chats_of(workspace, cell), workspace.replay()
    preflight = recorded_preflight(chats, replay.recorded)
    if chats.is_application or not (chats.arm.keeps_history and preflight and chats.may_start(preflight)):
        return []
    unusable = []
    for session in chats.sessions:
        chat = expected_chat(chats, session, preflight, replay.recorded)
        usable = [exchange.reply for exchange in chat.held]
        if len(usable) < chats.erosion.turns and any(reply.reasoning or not reply.text for reply in usable):
            stored = _turns_with_raw_history(workspace, chats, session, chat.prompts, replay)
            unusable.append(max(stored - len(usable), 0))
    if not any(unusable):
        return []
    return [
        f"{cell.key} needs {sum(unusable):,} calls again. In {sum(map(bool, unusable)):,} of its stored "
        "chats, inline reasoning or a reply of invisible characters was sent back as history. The history "
        "leaves those out, so the turns after them are new requests. The old replies stay in the ledger."
    ]


def _turns_with_raw_history(
    workspace: Workspace, chats: Chats, session: int, prompts: list[str], replay: Replay
) -> int:
    provider = make_provider(workspace.study.models[chats.cell.model])
    texts: list[str] = []
    while len(texts) < len(prompts) and (reply := replay.recorded(chats.next_call(session, prompts, texts))):
        if reply.reasoning or (not reply.text and reply.status != "refused"):
            raw = json.loads(workspace.ledger.stored([reply.call_id])[reply.call_id]["response"])
            texts.append(provider.parse(raw).text)
        else:
            texts.append(reply.text)
    return len(texts)
