"""A quick way to tell that no input has been touched since the last run, so that `sql` starts fast."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from driftbench_assets.atomic import write_atomically
from driftbench_assets.hashing import digest
from driftbench_assets.inputs.user_modules import UserModules

_FILE = "last_run.json"
_PACKAGE = Path(__file__).resolve().parents[1]


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    yield from _PACKAGE.rglob("*.py")  # An upgrade can make results stale too.
    for path in paths:
        if path.is_dir():
            yield from path.rglob("*")
        elif ".py:" in path.name:  # `file.py:name`, which may import its neighbours.
            yield from path.parent.glob("*.py")
            file = path.with_name(path.name.rpartition(":")[0])
            yield from (file.parent / name for name in UserModules(file).hashes())
        else:
            yield path


def stamp_of(paths: Iterable[Path]) -> str:
    found = ((str(file), file.stat()) for file in _files(paths) if file.is_file())
    return digest(sorted((name, status.st_size, status.st_ctime_ns) for name, status in found))


def record(warehouse: Path, paths: list[Path], stamp: str) -> None:
    """`paths` begin with the study file, and `stamp` was taken before they were read."""
    content = {"paths": list(map(str, paths)), "stamp": stamp}
    if not is_untouched(warehouse, paths[0]):
        write_atomically(warehouse / _FILE, json.dumps(content).encode())


def is_untouched(warehouse: Path, study_file: Path) -> bool:
    try:
        content = json.loads((warehouse / _FILE).read_bytes())
        paths = list(map(Path, content["paths"]))
        return paths[0] == study_file and stamp_of(paths) == str(content["stamp"])
    except (OSError, ValueError, LookupError, TypeError):
        return False
