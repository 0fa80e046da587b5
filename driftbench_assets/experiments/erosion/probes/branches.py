"""The calls of the probes. Each is a branch off a chat, and nothing of it goes back into that chat."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from driftbench_assets.engine.step import PlannedCall
from driftbench_assets.experiments.erosion.chats.arms import Arm, Said, user_message
from driftbench_assets.experiments.erosion.chats.sessions import (
    Chats,
    ExpectedChat,
    all_of,
    expected_chat,
    recorded_preflight,
)
from driftbench_assets.experiments.erosion.probes.cells import FLOOR
from driftbench_assets.llm.replay import Asker, Replay
from driftbench_assets.llm.types import Call, Reply

Trunk = tuple[Sequence[str], Sequence[Said]]
"""A chat's prompts as sent, and its replies."""


class Branch(NamedTuple):
    session: int
    depth: int
    probe: str
    call: Call


def probe_prompt(chats: Chats, depth: int, ask: str) -> str:
    """Past depth 0 only an arm that reminds on every turn reminds here: other depths would flatter some."""
    arm, materials = chats.arm, chats.materials
    if depth and arm.repeats_context_every not in (None, 1):
        return ask
    return user_message(arm, depth + 1, ask, materials.context, materials.filler)


def turns_since_reminder(arm: Arm, depth: int) -> int | None:
    if not (arm.opens_with_context or arm.reminder) or (depth and not arm.keeps_history):
        return None
    every = arm.repeats_context_every
    if depth == 0 or every == 1:
        return 0
    return (depth - 1) % every + 1 if every else depth


def branches(chats: Chats, trunks: Mapping[int, Trunk]) -> list[Branch]:
    """Depth 0 and the floor are sampled anew for each session: one shared reply would fake a decay."""
    found = []
    for session in chats.sessions:
        prompts, replies = trunks.get(session, ((), ()))
        for depth in [0] if chats.cell.arm == FLOOR else chats.erosion.probe_depths:
            for probe in chats.erosion.probes if depth <= len(replies) else ():
                sent = [*prompts[:depth], probe_prompt(chats, depth, probe.ask)]
                call = chats.call(
                    f"session {session} depth {depth} probe {probe.name}", sent, replies[:depth]
                )
                found.append(Branch(session, depth, probe.name, call))
    return found


def expected_branches(chats: Chats, replay: Replay) -> list[tuple[Branch, Reply | None, ExpectedChat]]:
    """Each with its recorded reply and its chat, from the ledger alone."""
    preflight = recorded_preflight(chats, replay.recorded)
    trunks = {s: expected_chat(chats, s, preflight, replay.recorded) for s in chats.sessions}
    found = branches(chats, {session: (chat.prompts, chat.replies) for session, chat in trunks.items()})
    replies = replay.recorded_many([branch.call for branch in found])
    return [(branch, reply, trunks[branch.session]) for branch, reply in zip(found, replies, strict=True)]


def planned(chats: Chats, branch: Branch, chat: ExpectedChat) -> PlannedCall:
    sent = branch.depth if chats.arm.keeps_history else 0
    unknown = chat.unknown_tokens(sent, chats.erosion.max_tokens)
    return PlannedCall(branch.call, unknown, waits_for=max(sent - len(chat.held), 0))


async def ask_branches(found: Sequence[Branch], asker: Asker, one_first: bool) -> list[Reply]:
    """With `one_first`, a depth's first probe ends before the others go, so that they find it cached.

    The local engine shares a prefix between the calls that it holds at once, and so wants them together.
    """
    if not one_first:
        return await asker.ask_many(branch.call for branch in found)
    groups: dict[tuple[int, int], list[Call]] = {}
    for branch in found:
        groups.setdefault((branch.session, branch.depth), []).append(branch.call)

    async def ask_group(calls: list[Call]) -> list[Reply]:
        return [await asker.ask(calls[0]), *await all_of(map(asker.ask, calls[1:]))]

    return [reply for group in await all_of(map(ask_group, groups.values())) for reply in group]
