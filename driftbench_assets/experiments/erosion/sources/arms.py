"""What each arm sends to the model, and the texts that it draws on."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from pydantic import JsonValue

from driftbench_assets import bundled
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import REMINDER_ARM, Erosion, OwnArm, erosion_of
from driftbench_assets.experiments.erosion.sources.history import History, read_history
from driftbench_assets.hashing import digest
from driftbench_assets.inputs.text import parse_json, read_prose, read_text, unfenced
from driftbench_assets.llm.types import Message, Reply
from driftbench_assets.study.settings import StudySettings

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
    opening: str | None = None
    """These three are the texts of an arm of the user's own, which never sends the context."""
    reminds_as_system: bool = False
    history: History | None = None

    def reminds_at(self, turn: int, is_probe: bool = False) -> bool:
        """Past depth 0 a probe is reminded only if every turn is: other depths would flatter some arms."""
        every = self.repeats_context_every
        is_due = turn == 1 or every == 1 or bool(every and not is_probe and (turn - 1) % every == 0)
        return is_due and bool(self.opens_with_context or self.reminder)

    def system_prompt(self, context: str) -> str | None:
        return context if self.context_as_system else self.system

    @property
    def own_texts(self) -> JsonValue:
        """For receipts and the lock."""
        every = {"every": self.repeats_context_every} if self.reminder else {}
        optional = {
            "opening": self.opening,
            "reminder_role": "system" if self.reminds_as_system else None,
            "history": self.history.identity if self.history else None,
        }
        given = {key: value for key, value in optional.items() if value}
        return {"system": self.system, "reminder": self.reminder, **every, **given}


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


def user_message(
    arm: Arm, turn: int, question: str, context: str, filler: str, is_probe: bool = False
) -> str:
    before = [arm.opening] if arm.opening and turn == 1 else []
    if arm.reminds_at(turn, is_probe):
        before += [] if arm.reminds_as_system else [arm.reminder or context]
    elif arm.pads_with_filler:
        before.append(filler)
    return "\n\n".join([*before, question])


def turn_opening(arm: Arm, turn: int, prompt: str, is_probe: bool = False) -> tuple[Message, ...]:
    """A `user_message`, after the reminder if that is a system message."""
    if arm.reminder and arm.reminds_as_system and arm.reminds_at(turn, is_probe):
        return Message("system", arm.reminder), Message("user", prompt)
    return (Message("user", prompt),)


def sent_back(reply: Reply) -> SentBack:
    return reply.messages if any(message.tool_calls for message in reply.messages) else reply.text


def _as_messages(reply: SentBack) -> tuple[Message, ...]:
    return (Message("assistant", reply if reply.strip() else NO_REPLY),) if isinstance(reply, str) else reply


def conversation(
    arm: Arm, prompts: Sequence[str], replies: Sequence[SentBack], is_probe: bool = False
) -> tuple[Message, ...]:
    """The messages for the turn that follows `replies`, before the arm's `history` shortens them."""
    earlier = zip(prompts, replies if arm.keeps_history else [], strict=False)
    history = [
        message
        for turn, (prompt, reply) in enumerate(earlier, 1)
        for message in (*turn_opening(arm, turn, prompt), *_as_messages(reply))
    ]
    return (*history, *turn_opening(arm, len(replies) + 1, prompts[len(replies)], is_probe))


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
        opening=read_prose(arm.opening) if arm.opening else None,
        reminds_as_system=arm.reminder_role == "system",
        history=read_history(arm.history) if arm.history else None,
    )


def contradictions(study: StudySettings) -> Iterator[str]:
    """Between the user's own arms and the models that they are used with."""
    erosion = erosion_of(study)
    uses = [(arm, run.model) for run in erosion.runs for arm in run.arms]
    uses += [(replay.arm, replay.model) for replay in erosion.replays if replay.arm]
    for name, asked in dict.fromkeys(uses):
        if not ((arm := erosion.arms.get(name)) and (model := study.models.get(asked))):
            continue
        if arm.reminder_role == "system" and not model.habits.takes_later_system:
            yield (
                f"the arm `{name}` sends its reminder as a system message within the chat, which the "
                f"provider of `{asked}` cannot keep in its place. Remove `reminder_role`, or use `system`."
            )
        if arm.history and model.is_application and not model.stateless:
            yield (
                f"the arm `{name}` shortens the history in `messages`, which an application with its own "
                f"memory would not notice. If `{asked}` answers from `messages` alone, set stateless = true."
            )
        if arm.history and name in erosion.arms_in_use and not erosion.shortens(arm.history):
            yield (
                f"the history of the arm `{name}` is never shortened in chats this short, so nothing would "
                "be learnt of it. Raise `turns` or `depths`, or remove its `history`."
            )
        writer = erosion.summariser(name, asked)
        if writer in study.models and study.models[writer].is_application:
            yield f"`{writer}` is an application, so it cannot summarise. Give `{name}` a `history.model`."
        if writer in study.on_request and writer != asked:
            yield f"`{writer}` summarises the chats of the arm `{name}`, so it cannot be `on_request`."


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
