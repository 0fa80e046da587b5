"""Writing files so that a kill or a full disk leaves the old version or the new, never half."""

import os
import re
import uuid
from pathlib import Path

from driftbench_assets.hashing import text_digest


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary.write_bytes(content)
        sync(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    sync(path.parent)


def safe_name(text: str) -> str:
    """A readable file name for any text. The hash keeps names apart, also where letter case is ignored."""
    return f"{re.sub(r'[^A-Za-z0-9_.~-]+', '_', text)[:80].lstrip('.') or 'all'}-{text_digest(text)[:8]}"
