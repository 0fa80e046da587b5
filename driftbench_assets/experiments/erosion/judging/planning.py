"""The judge's calls that the ledger lacks, found from the logs and the ledger, before any step has run."""

from collections.abc import Iterable

from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.step import PlannedCall
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.chats.sessions import recorded_chat, recorded_preflight
from driftbench_assets.experiments.erosion.chats.turns import (
    recorded_chats,
    recorded_tool_calls,
    recorded_turns,
)
from driftbench_assets.experiments.erosion.inputs import chats_of, inputs_of
from driftbench_assets.experiments.erosion.judging.judge import Judge, judged_rules
from driftbench_assets.experiments.erosion.judging.prompt import Prompt
from driftbench_assets.experiments.erosion.scores.scorer import Turn
from driftbench_assets.experiments.erosion.scores.scoring import CellChats
from driftbench_assets.llm.replay import Replay

TO_COME = "(a reply that is still to come)"


def _expected_turns(workspace: Workspace, cell: ErosionCell, replay: Replay) -> list[Turn]:
    inputs = inputs_of(workspace)
    if cell.recorded:
        logged = inputs.transcripts[cell.model].chats
        frames = (frame(cell, logged) for frame in (recorded_turns, recorded_tool_calls, recorded_chats))
        return CellChats(next(frames), next(frames), next(frames)).turns
    chats, rows = chats_of(workspace, cell), list[dict[str, object]]()
    preflight = recorded_preflight(chats, replay.recorded)
    for session in chats.sessions:
        known = [(r.text, r.status) for r in recorded_chat(chats, session, preflight, replay.recorded)]
        for turn, prompt in enumerate(chats.expected_prompts(session), 1):
            reply, status = known[turn - 1] if turn <= len(known) else (TO_COME, "ok")
            rows.append(
                {"model": cell.model, "temperature": cell.temperature, "arm": cell.arm, "session": session}
                | {"turn": turn, "prompt": prompt, "reply": reply, "status": status}
            )
    return CellChats(t.EROSION_TURNS.frame(rows), added_texts=inputs.materials.added_texts(cell.arm)).turns


def missing_calls(workspace: Workspace, partition: Partition, replay: Replay) -> list[PlannedCall]:
    cell = partition.cell_as(ErosionCell)
    turns = _expected_turns(workspace, cell, replay)
    prompts = (seen for rule in judged_rules(workspace) for seen in rule.prompts(turns).values())
    return unrecorded_calls(workspace, cell, prompts, replay)


def unrecorded_calls(
    workspace: Workspace, cell: ErosionCell, prompts: Iterable[Prompt], replay: Replay
) -> list[PlannedCall]:
    """A reply that is still to come is taken to differ from all others, and to run to `max_tokens`."""
    judge, reply_tokens = workspace.once(Judge), inputs_of(workspace).erosion.max_tokens
    known: dict[Prompt, None] = {}
    estimated = []
    for seen in prompts:
        if not cell.recorded and (unknown := seen.user.count(TO_COME)):
            estimated.append(PlannedCall(judge.call(seen, cell.key), unknown * reply_tokens))
        else:
            known[seen] = None
    calls = [judge.call(seen, cell.key) for seen in known]
    replies = zip(calls, replay.recorded_many(calls), strict=True)
    return [PlannedCall(call) for call, reply in replies if reply is None] + estimated
