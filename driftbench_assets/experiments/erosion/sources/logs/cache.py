"""What was read of a log, kept so that only new files are read again."""

import hashlib
import io
import json
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from driftbench_assets.atomic import write_atomically
from driftbench_assets.errors import DriftBenchError
from driftbench_assets.hashing import digest

_PACKAGE = Path(__file__).parents[4]
_READING_CODE = (
    "experiments/erosion/*.py",
    "experiments/erosion/sources/**/*.py",
    "inputs/*.py",
    "masking.py",
)
_LAST_USED = "last_used.json"


@cache
def _code_version() -> list[str]:
    files = sorted(file for pattern in _READING_CODE for file in _PACKAGE.glob(pattern))
    return [pl.__version__, hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()]


def as_file(frame: pl.DataFrame) -> tuple[str, bytes]:
    """Its name holds the hash of its content."""
    frame.write_parquet(buffer := io.BytesIO(), compression="lz4", statistics=False)
    return f"{hashlib.sha256(content := buffer.getvalue()).hexdigest()[:32]}.parquet", content


class LogCache:
    """Entries are JSON, and may own files. With no folder it is all held in memory."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._held = folder, dict[str, bytes]()
        self._used: set[str] = set()

    def _read(self, name: str) -> bytes:
        return (self._folder / name).read_bytes() if self._folder else self._held[name]

    def _write(self, name: str, content: bytes) -> None:
        if self._folder:
            write_atomically(self._folder / name, content)
        else:
            self._held[name] = content

    def _size(self, name: str) -> int:
        return (self._folder / name).stat().st_size if self._folder else len(self._held[name])

    @staticmethod
    def _name(key: object) -> str:
        return f"{digest([_code_version(), key])[:32]}.json"

    def get(self, key: object) -> Any:
        """None unless the entry and all its files are there."""
        with suppress(OSError, LookupError, ValueError, TypeError):
            value, sizes = json.loads(self._read(name := self._name(key)))
            if all(self._size(file) == size for file, size in sizes.items()):
                self._used |= {name, *sizes}
                return value
        return None

    def put(self, key: object, value: Any, files: dict[str, bytes], needs: Collection[str] = ()) -> Any:
        """`needs` are other entries' files, without which this one is of no use."""
        for name, content in files.items():
            self._write(name, content)
        sizes = {name: self._size(name) for name in (*files, *needs)}
        self._write(name := self._name(key), content := json.dumps([value, sizes]).encode())
        self._used |= {name, *sizes}
        return json.loads(content)[0]

    def once(self, key: object, make: Callable[[], Any]) -> Any:
        return found if (found := self.get(key)) is not None else self.put(key, make(), {})

    def frame(self, name: str) -> pl.DataFrame:
        with suppress(OSError):
            if hashlib.sha256(content := self._read(name)).hexdigest().startswith(Path(name).stem):
                return pl.read_parquet(content)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        raise DriftBenchError(f"What was read of a log, in {self._folder}, is gone or damaged. Run again.")

    def remove_unused(self) -> None:
        """What was used the time before stays too, since another process may be reading it."""
        if not self._folder:
            return
        kept = {_LAST_USED, *self._used}
        with suppress(OSError, ValueError, TypeError):
            kept |= set(json.loads(self._read(_LAST_USED)))
        for path in self._folder.glob("[!.]*"):
            if path.name not in kept:
                path.unlink(missing_ok=True)
        self._write(_LAST_USED, json.dumps(sorted(self._used)).encode())
