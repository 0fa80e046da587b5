"""The user's side of a scripted chat."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from driftbench_assets import bundled
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.settings import Erosion, OwnArm
from driftbench_assets.experiments.erosion.sources.arms import Arm, arm_named
from driftbench_assets.inputs.text import parse_json, read_prose, read_text, unfenced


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
