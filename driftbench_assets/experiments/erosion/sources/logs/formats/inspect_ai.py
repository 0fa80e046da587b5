"""Inspect AI's logs. Each sample of each epoch is a chat."""

import io
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.sources.logs.fields import objects
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.text import parse_json

EXAMPLE = "inspect.few_shot"
"""The key that this reader gives a message of the sample's own history."""

_CHUNK = re.compile(r"(samples/.+_epoch_\d+/(?:messages|events|attachments))/(\d+)\.json")


def matches(value: dict[str, Any]) -> bool:
    return len(value.keys() & {"version", "eval", "samples"}) > 1 and "messages" not in value


def chats(log: dict[str, Any], where: str) -> list[dict[str, Any]]:
    samples = log.get("samples")
    if not samples or not isinstance(samples, list) or not all(isinstance(one, dict) for one in samples):
        raise InputError(f"{where}: this Inspect log has no samples. Run the task with samples logged.")
    several = any(sample.get("epoch", 1) != 1 for sample in samples)
    return [_chat(sample, several) for sample in samples]


def read_archive(path: Path) -> dict[str, Any]:
    """An .eval file as the JSON log of the same run would have it."""
    samples = sorted(_samples(path), key=lambda one: (one.get("epoch", 1), str(one.get("id")).zfill(20)))
    return {"eval": {}, "samples": samples}


def _samples(path: Path) -> Iterator[dict[str, Any]]:
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile  # Inspect compresses with Zstandard.

    with limits.parser_errors(path, "Inspect log"):
        archive = zipfile.ZipFile(io.BytesIO(limits.read_bytes(path, limits.MAX_LOG_BYTES)))

        def read(name: str) -> Any:
            limits.check_bytes(f"{path}, {name},", archive.getinfo(name).file_size, limits.MAX_FILE_BYTES)
            return parse_json(archive.read(name).decode(), path / name)

        # A sample that was logged again is in the archive twice, and the later one counts.
        names = dict.fromkeys(archive.namelist())
        starts = defaultdict(list)
        for chunk in filter(None, map(_CHUNK.fullmatch, names)):
            starts[chunk[1]].append(int(chunk[2]))
            if (shell := f"{chunk[1].rpartition('/')[0]}/sample.json") not in names:
                raise InputError(f"{path} lacks {shell}. Copy the log again.")

        def sequence(folder: str) -> Iterator[Any]:
            count = 0
            for start in sorted(starts[folder]):
                if start != count:
                    raise InputError(f"{path} lacks {folder}/{count}.json. Copy the log again.")
                count += len(items := read(f"{folder}/{start}.json"))
                yield from items

        for name in (name for name in names if name.startswith("samples/") and name.endswith(".json")):
            folder = name.rpartition("/")[0]
            if not re.search(r"_epoch_\d+(/|$)", folder):
                sample = read(name)
                yield sample | {"events": _first_offer(objects(sample.get("events")))}
            elif name.endswith("/sample.json"):
                metadata = read(f"{folder}/metadata.json") if f"{folder}/metadata.json" in names else {}
                yield _whole(read(name) | {"metadata": metadata}, folder, sequence, path)


def _whole(
    shell: dict[str, Any], folder: str, sequence: Callable[[str], Iterator[Any]], path: Path
) -> dict[str, Any]:
    """A chunked sample, which names its messages by ranges in a pool, and its attachments by number."""
    pool, ranges = list(sequence(f"{folder}/messages")), shell.get("message_refs")
    if ranges is None or any(end > len(pool) for _, end in ranges):
        raise InputError(f"{path} lacks some messages of {folder}. Copy the log again.")
    return shell | {
        "messages": [message for start, end in ranges for message in pool[start:end]],
        "attachments": {str(number): text for number, text in enumerate(sequence(f"{folder}/attachments"))},
        "events": _first_offer(sequence(f"{folder}/events")),
    }


def _first_offer(events: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """The first model call with tools, as the only event. Later ones may be another agent's or a scorer's."""
    tools = next((one["tools"] for one in events if one.get("event") == "model" and one.get("tools")), None)
    return [{"event": "model", "tools": tools}]


def _chat(sample: dict[str, Any], several_epochs: bool) -> dict[str, Any]:
    name = sample.get("id")
    name = f"{name}, epoch {sample.get('epoch')}" if several_epochs else name
    messages, attachments = sample.get("messages"), sample.get("attachments")
    if isinstance(messages, list) and len(objects(messages)) == len(messages):
        messages = _with_examples([_with_error(message) for message in messages], sample.get("input"))
    tools = _first_offer(objects(sample.get("events")))[0]["tools"]
    kept = {key: sample[key] for key in ("epoch", "target", "metadata", "scores") if key in sample}
    return {"chat_id": name, **_resolved({"messages": messages, "tools": tools}, attachments), **kept}


def _with_examples(messages: list[dict[str, Any]], given: object) -> list[dict[str, Any]]:
    """Marks the replies that came with the sample, and the questions that they answer."""
    replies = [index for index, message in enumerate(messages) if message.get("role") == "assistant"]
    examples = list(takewhile(lambda index: messages[index].get("source") == "input", replies))
    if given is not None:  # An agent that is handed a running chat calls all of it input.
        examples = examples[: sum(message.get("role") == "assistant" for message in objects(given))]
    if not examples:
        return messages
    first_reply = next(iter(replies[len(examples) :]), len(messages))
    question = max((i for i in range(first_reply) if messages[i].get("role") == "user"), default=0)
    # A reply after the last question is the start that the model was given to continue.
    last = max((index for index in examples if index < question), default=-1)
    # Without such a start, a result after the question belongs to the model's own turn.
    for index, message in enumerate(messages[: first_reply if examples[-1] > question else question]):
        if message.get("role") != "system" and (message.get("role") != "user" or index < last):
            messages[index] = message | {EXAMPLE: True}
    return messages


def _with_error(message: Any) -> Any:
    if isinstance(message, dict) and message.get("role") == "tool" and isinstance(message.get("error"), dict):
        return message | {"content": message.get("content") or message["error"].get("message")}
    return message


def _resolved(value: Any, attachments: Any) -> Any:
    """A long text may be stored once, and named elsewhere by its hash."""
    if isinstance(value, str) and value.startswith("attachment://") and isinstance(attachments, dict):
        return attachments.get(value.removeprefix("attachment://"), value)
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    return value
