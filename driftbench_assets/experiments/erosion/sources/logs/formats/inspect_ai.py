"""Inspect AI's logs. Each sample of each epoch is a chat."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.text import parse_json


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
        # A sample that was logged again is in the archive twice, and the later one counts.
        for name in dict.fromkeys(archive.namelist()):
            if name.startswith("samples/") and name.endswith(".json"):
                limits.check_bytes(f"{path}, {name},", archive.getinfo(name).file_size, limits.MAX_FILE_BYTES)
                sample = parse_json(archive.read(name).decode(), path / name)
                yield {key: value for key, value in sample.items() if key != "events"}


def _chat(sample: dict[str, Any], several_epochs: bool) -> dict[str, Any]:
    name = sample.get("id")
    name = f"{name}, epoch {sample.get('epoch')}" if several_epochs else name
    messages, attachments = sample.get("messages"), sample.get("attachments")
    if isinstance(messages, list):
        messages = [_with_error(message) for message in messages]
    kept = {key: sample[key] for key in ("epoch", "target", "metadata", "scores") if key in sample}
    return {"chat_id": name, "messages": _resolved(messages, attachments)} | kept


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
