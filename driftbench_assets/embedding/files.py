"""Which weights an embedder's id stands for on this machine. Uses neither torch nor the network."""

import hashlib
import re
from pathlib import Path

from driftbench_assets.hashing import digest


def snapshot(model_id: str) -> Path | None:
    """The folder that holds the model, unless it has yet to be downloaded."""
    folder = Path(model_id).expanduser()
    if folder.is_dir():
        return folder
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
    if Path(model_id).expanduser().is_dir():
        return None
    folder = snapshot(model_id)
    return folder.name if folder else None


def version(model_id: str) -> str | None:
    """Changes when the weights do: the commit, or a fingerprint of a folder's files."""
    folder = Path(model_id).expanduser()
    if not folder.is_dir():
        return commit(model_id)
    found = sorted(path for path in folder.iterdir() if path.is_file())
    return digest([(path.name, path.stat().st_size, int(path.stat().st_mtime)) for path in found])[:40]


def weight_hashes(model_id: str) -> dict[str, str]:
    """Each weight file's SHA-256. Unlike `version`, it survives a copy and an edit to the model's card."""
    if (folder := snapshot(model_id)) is None:
        return {}
    hashes = {}
    for module in (folder, *sorted(folder.glob("[0-9]*_*"))):
        # The loader prefers safetensors too.
        for path in sorted(module.glob("*.safetensors")) or sorted(module.glob("pytorch_model*.bin")):
            hashes[path.relative_to(folder).as_posix()] = _sha256(path)
    return hashes


def _sha256(path: Path) -> str:
    # The hub's cache names a large file after its hash, which spares every command reading gigabytes.
    if re.fullmatch("[0-9a-f]{64}", name := path.resolve().name):
        return name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
