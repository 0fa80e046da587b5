"""What each arm sends to the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from pydantic import JsonValue

from driftbench_assets.experiments.erosion.settings import REMINDER_ARM
from driftbench_assets.hashing import digest
from driftbench_assets.llm.types import Message, Reply

Said = str | tuple[Message, ...]
"""A reply in a history: its text or, where it called tools, all its messages."""
NO_REPLY = "[no reply]"
"""Stands in the history for a reply with no text, which providers would reject."""


@dataclass(frozen=True)
class Arm:
    opens_with_context: bool = True
    repeats_context_every: int | None = None
    pads_with_filler: bool = False
    context_as_system: bool = False
    keeps_history: bool = True
    system: str | None = None
    reminder: str | None = None
    """This and `system` are the texts of an arm of the user's own, which never sends the context."""

    def system_prompt(self, context: str) -> str | None:
        return context if self.context_as_system else self.system

    @property
    def own_texts(self) -> JsonValue:
        """For receipts and the lock."""
        every = {"every": self.repeats_context_every} if self.reminder else {}
        return {"system": self.system, "reminder": self.reminder, **every}


_ARMS = {
    "control": Arm(),
    "treatment": Arm(repeats_context_every=1),
    "control_filler": Arm(pads_with_filler=True),
    "amnesiac_control": Arm(keeps_history=False),
    "system": Arm(opens_with_context=False, context_as_system=True),
    "no_context": Arm(opens_with_context=False),
    "floor": Arm(opens_with_context=False),
    "observed": Arm(opens_with_context=False),
}


def arm_named(name: str) -> Arm:
    """A built-in one. `Materials.arm` also knows the user's own."""
    reminder = REMINDER_ARM.fullmatch(name)
    return Arm(repeats_context_every=int(reminder[1])) if reminder else _ARMS[name]


def user_message(arm: Arm, turn: int, question: str, context: str, filler: str) -> str:
    every = arm.repeats_context_every
    if (arm.opens_with_context or arm.reminder) and (turn == 1 or (every and (turn - 1) % every == 0)):
        return f"{arm.reminder or context}\n\n{question}"
    return f"{filler}\n\n{question}" if arm.pads_with_filler else question


def said(reply: Reply) -> Said:
    return reply.messages or reply.text


def _as_messages(reply: Said) -> tuple[Message, ...]:
    return (Message("assistant", reply if reply.strip() else NO_REPLY),) if isinstance(reply, str) else reply


def conversation(arm: Arm, prompts: Sequence[str], replies: Sequence[Said]) -> tuple[Message, ...]:
    """The messages for the turn that follows `replies`."""
    history = [
        message
        for prompt, reply in zip(prompts, replies if arm.keeps_history else [], strict=False)
        for message in (Message("user", prompt), *_as_messages(reply))
    ]
    return (*history, Message("user", prompts[len(replies)]))


@lru_cache(maxsize=4096)
def script_order(turns: int, order: str, seed: int, session: int) -> list[int]:
    """Script items, from 1. An order depends on no arm, model or session count, so arms pair up."""
    items = list(range(1, turns + 1))
    if order == "mirrored" and session % 2 == 0:
        return script_order(turns, order, seed, session - 1)[::-1]
    return (
        items if order == "fixed" else sorted(items, key=lambda item: digest(["order", seed, session, item]))
    )
