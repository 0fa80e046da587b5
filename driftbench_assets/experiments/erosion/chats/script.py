"""The user's side of a scripted chat."""

import re
from pathlib import Path

from driftbench_assets.errors import InputError
from driftbench_assets.inputs.text import parse_json, read_text, unfenced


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
