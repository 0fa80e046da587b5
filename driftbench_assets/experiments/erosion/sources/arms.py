"""What each arm sends to the model, and the texts that it draws on."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from pydantic import JsonValue

from driftbench_assets import bundled
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import REMINDER_ARM, Erosion, OwnArm
from driftbench_assets.hashing import digest
from driftbench_assets.inputs.text import parse_json, read_prose, read_text, unfenced
from driftbench_assets.llm.types import Message, Reply

SentBack = str | tuple[Message, ...]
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


def sent_back(reply: Reply) -> SentBack:
    return reply.messages if any(message.tool_calls for message in reply.messages) else reply.text


def _as_messages(reply: SentBack) -> tuple[Message, ...]:
    return (Message("assistant", reply if reply.strip() else NO_REPLY),) if isinstance(reply, str) else reply


def conversation(arm: Arm, prompts: Sequence[str], replies: Sequence[SentBack]) -> tuple[Message, ...]:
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


def read_script(path: Path, noun: str = "user message") -> list[str]:
    """Messages from a JSON list of strings, or from text with one on each line."""
    text = unfenced(read_text(path))
    if path.suffix.lower() == ".json" or re.match(r'\s*(\[\s*["{\]]|\[ *\n|\{\s*")', text):
        messages = _json_messages(text, path, noun)
    else:
        messages = [line.strip() for line in text.split("\n") if line.strip()]
    if not messages:
        raise InputError(f"{path} has no {noun.split()[-1]}s. Write one {noun} on each line, or a JSON list.")
    return messages


def _json_messages(text: str, path: Path, noun: str) -> list[str]:
    messages = parse_json(text, path)
    remedy = f'It must be a list of {noun}s, such as ["The first", "The second"].'
    if not isinstance(messages, list):
        raise InputError(f"{path} does not hold a JSON list. {remedy}")
    for number, message in enumerate(messages, 1):
        if not isinstance(message, str) or not message.strip():
            raise InputError(f"{path}: item {number} is empty or is not text. {remedy}")
    return [message.strip() for message in messages]


CONTEXT_WORDS = 500
_SHORTEST_EXCERPT = 40


@dataclass(frozen=True)
class Materials:
    context: str
    filler: str
    questions: list[str]
    own_arms: Mapping[str, Arm] = field(default_factory=dict)

    def arm(self, name: str) -> Arm:
        return self.own_arms.get(name) or arm_named(name)


def context_from(documents: Sequence[str]) -> str:
    """The whole corpus if it is short, else the openings of evenly spaced documents."""
    if sum(len(text.split()) for text in documents) <= CONTEXT_WORDS:
        return "\n\n".join(documents)
    chosen = documents[:: math.ceil(len(documents) / (CONTEXT_WORDS // _SHORTEST_EXCERPT))]
    return "\n\n".join(" ".join(text.split()[: CONTEXT_WORDS // len(chosen)]) for text in chosen)


def fit_filler(filler: str, context: str) -> str:
    """The filler, repeated or cut at a word to the context's length in characters."""
    repeated = " ".join(filler.split() * (len(context) // len(" ".join(filler.split())) + 2))
    return repeated[: len(context) + 1].rsplit(" ", 1)[0]


def _read_arm(arm: OwnArm) -> Arm:
    return Arm(
        opens_with_context=False,
        repeats_context_every=arm.every if arm.reminder else None,
        system=read_prose(arm.system) if arm.system else None,
        reminder=read_prose(arm.reminder) if arm.reminder else None,
    )


def load_materials(erosion: Erosion, context: str) -> Materials:
    questions = read_script(erosion.script) if erosion.script else []
    if erosion.runs and erosion.script and len(questions) < erosion.turns:
        raise InputError(
            f"The script {erosion.script} has {len(questions)} messages, but `turns` is {erosion.turns}. "
            "Add messages, or lower `turns`."
        )
    filler = read_prose(erosion.filler or bundled.DATA / "erosion" / "filler.txt")
    own_arms = {name: _read_arm(arm) for name, arm in erosion.arms.items()}
    return Materials(context, fit_filler(filler, context), questions[: erosion.turns], own_arms)
