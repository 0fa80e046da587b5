"""Holds the chats of one cell, after its variance pre-flight."""

import asyncio
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from driftbench_assets.engine.step import PlannedCall
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.chats.arms import Arm, Said, conversation, said, user_message
from driftbench_assets.experiments.erosion.chats.materials import Materials
from driftbench_assets.experiments.erosion.chats.preflight import (
    PREFLIGHT_SAMPLES,
    application_gate,
    variance_gate,
)
from driftbench_assets.experiments.erosion.chats.users import Exchange, Recorded, User, UserMessage
from driftbench_assets.experiments.erosion.settings import Erosion
from driftbench_assets.gate import Gate
from driftbench_assets.inputs.reply_text import lacks_opening_tag
from driftbench_assets.llm.replay import Asker
from driftbench_assets.llm.reply_checks import history_was_cut
from driftbench_assets.llm.types import Call, Reply, Request

T = TypeVar("T")


@dataclass(frozen=True)
class Chats:
    """Everything that decides what a cell's chats send."""

    cell: ErosionCell
    erosion: Erosion
    materials: Materials
    user: User
    cut_history_blocks: bool = True
    is_application: bool = False
    offline: Recorded | None = None
    """The ledger, if no model may be called."""

    @property
    def arm(self) -> Arm:
        return self.materials.arm(self.cell.arm)

    @property
    def sessions(self) -> range:
        return range(1, self.cell.sessions + 1)

    def prompt(self, turn: int, message: UserMessage) -> str:
        return user_message(self.arm, turn, message.text, self.materials.context, self.materials.filler)

    def call(self, replicate: str, prompts: Sequence[str], replies: Sequence[Said]) -> Call:
        request = Request(
            messages=conversation(self.arm, prompts, replies),
            temperature=self.cell.temperature or 0.0,
            max_tokens=self.erosion.max_tokens,
            system=self.arm.system_prompt(self.materials.context),
        )
        return Call(self.cell.model, self.cell.key, self.cell.arm, replicate, request)

    def next_call(self, session: int, prompts: Sequence[str], replies: Sequence[Said]) -> Call:
        call = self.call(f"session {session} turn {len(replies) + 1}", prompts, replies)
        return replace(call, chat=f"session {session}") if self.arm.keeps_history else call

    def variance_gate(self, preflight: Sequence[Reply]) -> Gate:
        if not self.is_application:
            return variance_gate(preflight, self.user.varies)
        # Two orders may be the same by chance, so it is the design that counts, and not the draw.
        drawn = self.erosion.shares_orders and self.erosion.turns > 1
        return application_gate(preflight, self.user.varies or drawn)

    def may_start(self, preflight: Sequence[Reply]) -> bool:
        gate = self.variance_gate(preflight)
        return gate.passed or not gate.blocking

    def preflight_calls(self) -> list[Call]:
        prompts = [self.prompt(1, self.user.preflight_message)]
        return [self.call(f"pre-flight {n}", prompts, []) for n in range(1, PREFLIGHT_SAMPLES + 1)]


@dataclass(frozen=True)
class CellReplies:
    preflight: list[Reply]
    sessions: list[list[Exchange]]
    """Empty if the pre-flight failed. A chat ends early if a cut history blocks the cell."""


def with_unopened_reasoning(reply: Reply, others: Sequence[Reply]) -> Reply:
    """Where the template opens the reasoning, a reply that was cut off before any tag is all reasoning."""
    if (
        reply.status == "cut_off"
        and not reply.reasoning
        and any(lacks_opening_tag(r.reasoning) for r in others)
    ):
        return replace(reply, text="", reasoning=reply.text)
    return reply


async def _hold_chat(chats: Chats, session: int, preflight: Sequence[Reply], asker: Asker) -> list[Exchange]:
    stops_if_cut = chats.arm.keeps_history and chats.cut_history_blocks
    held: list[Exchange] = []
    while len(held) < chats.erosion.turns and (
        message := await chats.user.next_message(session, held, asker)
    ):
        prompt, earlier = chats.prompt(len(held) + 1, message), [exchange.reply for exchange in held]
        prompts = [*(exchange.prompt for exchange in held), prompt]
        call = chats.next_call(session, prompts, [said(each) for each in earlier])
        if message.is_last and chats.offline and chats.offline(call) is None:
            break  # A ledger may hold a chat without this reply. It stands as recorded.
        reply = await asker.ask(call)
        held.append(Exchange(message, prompt, with_unopened_reasoning(reply, [*preflight, *earlier])))
        if stops_if_cut and earlier and history_was_cut(earlier[-1], reply):
            break
    return held


async def all_of(works: Iterable[Awaitable[T]]) -> list[T]:
    """Every one ends before an error leaves, so that no task outlives the caller."""
    results = []
    for outcome in await asyncio.gather(*works, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


async def hold_chats(chats: Chats, asker: Asker) -> CellReplies:
    samples = await all_of(map(asker.ask, chats.preflight_calls()))
    preflight = [with_unopened_reasoning(reply, samples) for reply in samples]
    if not chats.may_start(preflight):
        return CellReplies(preflight, [])
    sessions = await all_of(_hold_chat(chats, session, preflight, asker) for session in chats.sessions)
    if all(reply.status == "refused" for reply in preflight):
        # As one set, which stops the model if its provider refused nearly all of the chats as well.
        await asker.ask_many([*chats.preflight_calls(), *_calls_of(chats, sessions)])
    return CellReplies(preflight, sessions)


def _calls_of(chats: Chats, sessions: Sequence[Sequence[Exchange]]) -> Iterator[Call]:
    for session, held in enumerate(sessions, 1):
        prompts, texts = [each.prompt for each in held], [said(each.reply) for each in held]
        yield from (chats.next_call(session, prompts, texts[:turn]) for turn in range(len(held)))


def recorded_preflight(chats: Chats, recorded: Recorded) -> list[Reply]:
    samples = [reply for call in chats.preflight_calls() if (reply := recorded(call))]
    return [with_unopened_reasoning(reply, samples) for reply in samples]


@dataclass(frozen=True)
class ExpectedChat:
    """A chat as far as the ledger has it, and the most that can follow."""

    held: list[Exchange]
    to_come: Sequence[UserMessage]
    prompts: list[str]
    """Of both."""

    @property
    def replies(self) -> list[Said]:
        """One for each prompt, with a full stop for one that is still to come."""
        return [*(said(exchange.reply) for exchange in self.held), *["."] * len(self.to_come)]

    def unknown_tokens(self, turns: int, reply_tokens: int) -> int:
        """The most that what is still to come can add to the first `turns` turns."""
        unheld = self.to_come[: max(turns - len(self.held), 0)]
        return sum(message.unknown_tokens + reply_tokens for message in unheld)


def expected_chat(chats: Chats, session: int, preflight: Sequence[Reply], recorded: Recorded) -> ExpectedChat:
    held: list[Exchange] = []
    while to_come := chats.user.expected_messages(session, held, recorded):
        prompt, earlier = chats.prompt(len(held) + 1, to_come[0]), [exchange.reply for exchange in held]
        prompts = [*(exchange.prompt for exchange in held), prompt]
        if (reply := recorded(chats.next_call(session, prompts, [said(each) for each in earlier]))) is None:
            break
        held.append(Exchange(to_come[0], prompt, with_unopened_reasoning(reply, [*preflight, *earlier])))
    later = [chats.prompt(turn, message) for turn, message in enumerate(to_come, len(held) + 1)]
    return ExpectedChat(held, to_come, [*(exchange.prompt for exchange in held), *later])


def calls_to_make(chats: Chats, recorded: Recorded) -> list[PlannedCall]:
    needed = [PlannedCall(call) for call in chats.preflight_calls() if recorded(call) is None]
    preflight = recorded_preflight(chats, recorded)
    for session in chats.sessions:
        chat = expected_chat(chats, session, preflight, recorded)
        for ahead, message in enumerate(chat.to_come):
            before = len(chat.held) + ahead
            call = chats.next_call(session, chat.prompts, chat.replies[:before])
            if chats.arm.keeps_history:
                unknown = chat.unknown_tokens(before, chats.erosion.max_tokens) + message.unknown_tokens
                needed.append(PlannedCall(call, unknown, waits_for=ahead))
            elif recorded(call) is None:
                needed.append(PlannedCall(call, message.unknown_tokens))
        needed += chats.user.calls_to_make(session, chat.held, recorded)
    return needed
