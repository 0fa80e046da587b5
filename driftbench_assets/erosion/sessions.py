"""Holds the scripted chats of one cell, after its variance pre-flight."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from driftbench_assets.erosion.arms import Arm, arm_named, conversation, script_order, user_message
from driftbench_assets.erosion.materials import Materials
from driftbench_assets.llm.caller import Caller
from driftbench_assets.llm.delivery import history_was_cut
from driftbench_assets.llm.types import Call, Reply, Request
from driftbench_assets.study.cells import ErosionCell
from driftbench_assets.study.gates import Gate
from driftbench_assets.study.spec import Erosion

PREFLIGHT_SAMPLES = 4


@dataclass(frozen=True)
class Chats:
    """Everything that decides what a cell's chats send."""

    cell: ErosionCell
    erosion: Erosion
    materials: Materials
    seed: int

    @property
    def arm(self) -> Arm:
        return arm_named(self.cell.arm)

    @property
    def sessions(self) -> range:
        return range(1, self.cell.sessions + 1)

    def items(self, session: int) -> list[int]:
        return script_order(self.erosion.turns, self.erosion.order == "counterbalanced", self.seed, session)

    def prompts(self, items: Sequence[int]) -> list[str]:
        texts = self.materials
        return [
            user_message(self.arm, turn, texts.questions[item - 1], texts.context, texts.filler)
            for turn, item in enumerate(items, 1)
        ]

    def _call(self, replicate: str, prompts: Sequence[str], replies: Sequence[str]) -> Call:
        request = Request(
            messages=conversation(self.arm, prompts, replies),
            temperature=self.cell.temperature or 0.0,
            max_tokens=self.erosion.max_tokens,
            system=self.materials.context if self.arm.context_as_system else None,
        )
        return Call(self.cell.model, self.cell.key, self.cell.arm, replicate, request)

    def next_call(self, session: int, prompts: Sequence[str], replies: Sequence[str]) -> Call:
        return self._call(f"session {session} turn {len(replies) + 1}", prompts, replies)

    def preflight_calls(self) -> list[Call]:
        return [self._call(f"pre-flight {n}", self.prompts([1]), []) for n in range(1, PREFLIGHT_SAMPLES + 1)]


@dataclass(frozen=True)
class CellReplies:
    preflight: list[Reply]
    sessions: list[list[Reply]]
    """Empty if the pre-flight failed. A chat ends early if the server cut its history."""


def variance_gate(preflight: Sequence[Reply]) -> Gate:
    distinct = len({reply.text.strip() for reply in preflight})
    detail = f"{len(preflight)} samples of one prompt gave {distinct} distinct replies."
    if distinct < 2:
        detail = (
            f"{len(preflight)} samples of one prompt all gave the same reply, so the sessions would be "
            "copies of each other. Raise the temperature or max_tokens."
        )
    return Gate("variance_preflight", distinct >= 2, distinct, 2, detail)


async def hold_chats(chats: Chats, caller: Caller) -> CellReplies:
    preflight = await caller.ask_many(chats.preflight_calls())
    if not variance_gate(preflight).passed:
        return CellReplies(preflight, [])

    async def hold(session: int) -> list[Reply]:
        prompts = chats.prompts(chats.items(session))
        replies: list[Reply] = []
        for _ in prompts:
            replies.append(await caller.ask(chats.next_call(session, prompts, [r.text for r in replies])))
            if chats.arm.keeps_history and len(replies) > 1 and history_was_cut(*replies[-2:]):
                break
        return replies

    # Every chat ends before an error leaves, so that no task outlives the caller.
    outcomes = await asyncio.gather(*map(hold, chats.sessions), return_exceptions=True)
    sessions = []
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
        sessions.append(outcome)
    return CellReplies(preflight, sessions)


def calls_to_make(chats: Chats, recorded: Callable[[Call], Reply | None]) -> list[tuple[Call, int]]:
    """The calls that the ledger lacks, each with the number of unknown replies in its history."""
    needed = [(call, 0) for call in chats.preflight_calls() if recorded(call) is None]
    for session in chats.sessions:
        prompts = chats.prompts(chats.items(session))
        texts: list[str] = []
        unknown = 0
        for _ in prompts:
            call = chats.next_call(session, prompts, texts)
            reply = None if unknown else recorded(call)
            if reply is None:
                needed.append((call, unknown))
                unknown += chats.arm.keeps_history
            texts.append(reply.text if reply else "")
    return needed
