"""Another path to a folder, since Dagster reads some characters of a path as syntax."""

import os
import re
from contextlib import suppress
from pathlib import Path

from driftbench_assets.errors import InputError
from driftbench_assets.hashing import text_digest

# Dagster reads its home as a glob pattern and as part of a URL.
_SYNTAX = re.compile(r"[][*?%#]")


def plain_path(folder: Path) -> Path:
    """The folder itself if its path is plain, else a link to it in the user's cache."""
    if not _SYNTAX.search(str(folder)):
        return folder
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    link = cache / "driftbench" / text_digest(str(folder))[:16]
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(folder)
    if _SYNTAX.search(str(link)) or link.resolve() != folder.resolve():
        raise InputError(f"{folder} cannot be used. Choose a path without [ ] * ? % or #.")
    return link
