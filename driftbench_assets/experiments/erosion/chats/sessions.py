"""Holds the scripted chats of one cell, after its variance pre-flight."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from driftbench_assets.experiments.erosion.chats.arms import (
    Arm,
    arm_named,
    conversation,
    script_order,
    user_message,
)
from driftbench_assets.experiments.erosion.chats.materials import Materials
from driftbench_assets.gate import Gate
from driftbench_assets.inputs.reply_text import lacks_opening_tag
from driftbench_assets.llm.caller import Caller
from driftbench_assets.llm.reply_checks import history_was_cut
from driftbench_assets.llm.types import Call, Reply, Request
from driftbench_assets.study.cells import ErosionCell
from driftbench_assets.study.settings import Erosion

PREFLIGHT_SAMPLES = 4
Recorded = Callable[[Call], Reply | None]


@dataclass(frozen=True)
class Chats:
    """Everything that decides what a cell's chats send."""

    cell: ErosionCell
    erosion: Erosion
    materials: Materials
    seed: int
    cut_history_blocks: bool = True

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
    """Empty if the pre-flight failed. A chat ends early if a cut history blocks the cell."""


def _among(reply: Reply, others: Sequence[Reply]) -> Reply:
    """Where the template opens the reasoning, a reply that was cut off before any tag is all reasoning."""
    if (
        reply.status == "cut_off"
        and not reply.reasoning
        and any(lacks_opening_tag(r.reasoning) for r in others)
    ):
        return replace(reply, text="", reasoning=reply.text)
    return reply


def variance_gate(preflight: Sequence[Reply]) -> Gate:
    """Goes by the replies alone, since reasoning is not scored."""
    distinct = len({reply.text.strip() for reply in preflight})
    detail = f"gave {distinct} distinct replies." if distinct >= 2 else _why_alike(preflight)
    return Gate(
        "variance_preflight", distinct >= 2, distinct, 2, f"{len(preflight)} samples of one prompt {detail}"
    )


def _why_alike(preflight: Sequence[Reply]) -> str:
    reasoned = [reply for reply in preflight if reply.reasoning]
    if preflight[0].text.strip():
        return (
            f"all gave the same reply{', reasoning aside' if reasoned else ''}, so the sessions would be "
            "copies of each other. Raise the temperature or max_tokens."
        )
    if cut_off := sum(reply.status == "cut_off" for reply in reasoned):
        return (
            f"gave no reply: {cut_off} were cut off at `max_tokens` while the model was still reasoning. "
            "Raise `max_tokens`, or have the model reason less with `reasoning_effort` or `request`."
        )
    if reasoned:
        return (
            "gave reasoning and no reply. The server may leave the answer in `reasoning_content`: check its "
            "reasoning parser, or have the model reason less with `reasoning_effort` or `request`."
        )
    statuses = ", ".join(sorted({f"`{reply.status}`" for reply in preflight}))
    return f"gave no text, with the status {statuses}. Check the model and the script, or raise `max_tokens`."


async def hold_chats(chats: Chats, caller: Caller) -> CellReplies:
    samples = await caller.ask_many(chats.preflight_calls())
    preflight = [_among(reply, samples) for reply in samples]
    if not variance_gate(preflight).passed:
        return CellReplies(preflight, [])
    stops_if_cut = chats.arm.keeps_history and chats.cut_history_blocks

    async def hold(session: int) -> list[Reply]:
        prompts = chats.prompts(chats.items(session))
        replies: list[Reply] = []
        for _ in prompts:
            reply = await caller.ask(chats.next_call(session, prompts, [r.text for r in replies]))
            replies.append(_among(reply, [*preflight, *replies]))
            if stops_if_cut and len(replies) > 1 and history_was_cut(*replies[-2:]):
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


def recorded_preflight(chats: Chats, recorded: Recorded) -> list[Reply]:
    samples = [reply for call in chats.preflight_calls() if (reply := recorded(call))]
    return [_among(reply, samples) for reply in samples]


def recorded_chat(chats: Chats, session: int, preflight: Sequence[Reply], recorded: Recorded) -> list[Reply]:
    """A chat's replies, up to the first that the ledger lacks."""
    prompts = chats.prompts(chats.items(session))
    replies: list[Reply] = []
    for _ in prompts:
        if (reply := recorded(chats.next_call(session, prompts, [r.text for r in replies]))) is None:
            break
        replies.append(_among(reply, [*preflight, *replies]))
    return replies


def calls_to_make(chats: Chats, recorded: Recorded) -> list[tuple[Call, int]]:
    """The calls that the ledger lacks, each with the number of unknown replies in its history."""
    needed = [(call, 0) for call in chats.preflight_calls() if recorded(call) is None]
    preflight = recorded_preflight(chats, recorded)
    for session in chats.sessions:
        prompts = chats.prompts(chats.items(session))
        texts = [reply.text for reply in recorded_chat(chats, session, preflight, recorded)]
        for unknown in range(len(prompts) - len(texts)):
            call = chats.next_call(session, prompts, texts + [""] * unknown)
            if chats.arm.keeps_history:
                needed.append((call, unknown))
            elif recorded(call) is None:
                needed.append((call, 0))
    return needed
