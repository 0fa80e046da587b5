"""Which files an embedder's id stands for on this machine. Uses neither torch nor the network."""

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from driftbench_assets.hashing import digest

# Only what the loader reads, in its order of preference: other files differ between downloads of one model.
_SETTINGS = (
    "modules.json",
    "config.json",
    "config_sentence_transformers.json",
    "sentence_*_config.json",
    "router_config.json",
    "tokenizer_config.json",
)


def is_folder(model_id: str) -> bool:
    return Path(model_id).expanduser().is_dir()


def snapshot(model_id: str) -> Path | None:
    """The folder that holds the model, unless it has yet to be downloaded."""
    if is_folder(model_id):
        return Path(model_id).expanduser()
    from huggingface_hub import try_to_load_from_cache

    # sentence-transformers reads a bare name as one of its own models.
    for repository in (model_id, f"sentence-transformers/{model_id}"):
        for name in ("modules.json", "config.json"):
            try:
                found = try_to_load_from_cache(repository, name)
            except ValueError:
                return None
            if isinstance(found, str):
                return Path(found).parent
    return None


def commit(model_id: str) -> str | None:
    if is_folder(model_id):
        return None
    folder = snapshot(model_id)
    return folder.name if folder else None


def version(model_id: str) -> str | None:
    """Changes when the model does: the commit, or a digest of a folder's files."""
    return digest(file_hashes(model_id))[:40] if is_folder(model_id) else commit(model_id)


def file_hashes(model_id: str) -> dict[str, str]:
    """The SHA-256 of each file that shapes the vectors. Empty while there are no weights."""
    if (folder := snapshot(model_id)) is None:
        return {}
    modules = list(_modules(folder))
    if not any(_weights(module) for module in modules):
        return {}
    paths = sorted(path for module in modules for path in (*_weights(module), *_settings(module)))
    return {path.relative_to(folder).as_posix(): _sha256(path) for path in paths}


def tokenizer_file(model_id: str) -> Path | None:
    folder = snapshot(model_id)
    found = [path for module in _modules(folder) for path in module.glob("tokenizer.json")] if folder else []
    return min(found, default=None)


def _modules(folder: Path) -> Iterator[Path]:
    """Such as `1_Pooling` and a router's `query_0_Transformer`, but no export or training checkpoint."""
    yield folder
    for child in folder.iterdir():
        if child.is_dir() and re.search(r"(^|_)\d+_", child.name):
            yield from _modules(child)


def _matching(module: Path, *patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in module.glob(pattern)]


def _weights(module: Path) -> list[Path]:
    return _matching(module, "*.safetensors") or _matching(module, "pytorch_model*.bin")


def _settings(module: Path) -> list[Path]:
    tokenizer = _matching(module, "tokenizer.json") or _matching(module, "vocab.*", "merges.txt", "*.model")
    return _matching(module, *_SETTINGS) + tokenizer


def _sha256(path: Path) -> str:
    if path.suffix in (".json", ".txt"):
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    # The hub's cache names a large file after its hash, which spares every command reading gigabytes.
    if re.fullmatch("[0-9a-f]{64}", name := path.resolve().name):
        return name
    status = path.stat()
    return _read_sha256(path.resolve(), status.st_size, status.st_ctime_ns)


@cache
def _read_sha256(path: Path, size: int, changed_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
