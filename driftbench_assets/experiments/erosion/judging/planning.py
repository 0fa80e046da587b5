"""The judge's calls that the ledger lacks, found from the logs and the ledger, before any step has run."""

from collections.abc import Iterable

from driftbench_assets.engine.partitions import Partition
from driftbench_assets.engine.step import PlannedCall
from driftbench_assets.engine.workspace import Workspace
from driftbench_assets.experiments.erosion import tables as t
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.chats.sessions import Chats, expected_chat, recorded_preflight
from driftbench_assets.experiments.erosion.chats.tool_calls import ToolCall, calls_in
from driftbench_assets.experiments.erosion.chats.turns import (
    recorded_chats,
    recorded_tool_calls,
    recorded_turns,
)
from driftbench_assets.experiments.erosion.inputs import chats_of, inputs_of
from driftbench_assets.experiments.erosion.judging.judge import Judge, judged_rules
from driftbench_assets.experiments.erosion.judging.prompt import Prompt, prompt_of
from driftbench_assets.experiments.erosion.scores.scorer import Turn
from driftbench_assets.experiments.erosion.scores.scoring import CellChats
from driftbench_assets.experiments.erosion.simulated.user import MESSAGE_TO_COME
from driftbench_assets.llm.replay import Replay
from driftbench_assets.llm.types import Reply

TO_COME = "(a reply that is still to come)"


def expected_calls(chats: Chats, reply: Reply | None, user_message: str) -> tuple[ToolCall, ...]:
    """An application's reply that is still to come is taken to call every tool that a judged rule names."""
    if reply or not chats.is_application:
        return calls_in(reply.messages if reply else (), user_message)
    globs = (rule.when.tool[0] for rule in chats.erosion.judged_rules if rule.when and rule.when.tool)
    return tuple(ToolCall(n, glob, "{}", user_message=user_message) for n, glob in enumerate(globs, 1))


def _expected_turns(workspace: Workspace, cell: ErosionCell, replay: Replay) -> list[Turn]:
    inputs = inputs_of(workspace)
    if cell.recorded:
        logged = inputs.transcripts[cell.model].chats
        frames = (frame(cell, logged) for frame in (recorded_turns, recorded_tool_calls, recorded_chats))
        return CellChats(next(frames), next(frames), next(frames)).turns
    chats, rows, calls = chats_of(workspace, cell), list[dict[str, object]](), list[dict[str, object]]()
    preflight = recorded_preflight(chats, replay.recorded)
    for session in chats.sessions:
        chat = expected_chat(chats, session, preflight, replay.recorded)
        for turn, message in enumerate([*(each.message for each in chat.held), *chat.to_come], 1):
            reply = chat.held[turn - 1].reply if turn <= len(chat.held) else None
            text, status = (reply.text, reply.status) if reply else (TO_COME, "ok")
            key: dict[str, object] = {"model": cell.model, "temperature": cell.temperature, "arm": cell.arm}
            key |= {"session": session, "turn": turn}
            rows.append(key | {"prompt": chats.prompt(turn, message), "reply": text, "status": status})
            calls += (key | call._asdict() for call in expected_calls(chats, reply, message.text))
    added = inputs.materials.added_texts(cell.arm)
    return CellChats(t.EROSION_TURNS.frame(rows), t.EROSION_TOOL_CALLS.frame(calls), added_texts=added).turns


def missing_calls(workspace: Workspace, partition: Partition, replay: Replay) -> list[PlannedCall]:
    cell = partition.cell_as(ErosionCell)
    turns = _expected_turns(workspace, cell, replay)
    # A rule's `when` may hold for any message that a simulated user has yet to write.
    unwritten = [turn for turn in turns if turn.user == MESSAGE_TO_COME.text]
    written = [turn for turn in turns if turn.user != MESSAGE_TO_COME.text]
    prompts: list[Prompt] = []
    for judged in judged_rules(workspace):
        prompts += judged.prompts(written).values()
        prompts += (prompt_of(judged.rule, turn, judged.judge.context) for turn in unwritten)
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
            unwritten = seen.user.count(MESSAGE_TO_COME.text) * MESSAGE_TO_COME.unknown_tokens
            estimated.append(PlannedCall(judge.call(seen, cell.key), unknown * reply_tokens + unwritten))
        else:
            known[seen] = None
    calls = [judge.call(seen, cell.key) for seen in known]
    replies = zip(calls, replay.recorded_many(calls), strict=True)
    return [PlannedCall(call) for call, reply in replies if reply is None] + estimated
