"""Which weights an embedder's id stands for on this machine. Uses neither torch nor the network."""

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
