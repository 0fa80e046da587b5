"""Which study is meant, where its output goes, and whether an input was touched since the last run.

Light to import, so that `sql` starts fast.
"""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from driftbench_assets import bundled
from driftbench_assets.atomic import write_atomically
from driftbench_assets.errors import InputError
from driftbench_assets.hashing import digest
from driftbench_assets.inputs.folders import files_at
from driftbench_assets.inputs.text import read_text
from driftbench_assets.inputs.user_modules import UserModules
from driftbench_assets.masking import head

_BUNDLED_STUDIES = bundled.DATA / "studies"
_UNSAFE_IN_FILE_NAMES = re.compile(r'[<>:"/\\|?*%\x00-\x1f]|^\.')


def find_study(choice: str | None = None, fallback: str | None = None) -> Path:
    """The argument, else DRIFTBENCH_STUDY, else ./study.toml, else the bundled `fallback`."""
    choice = choice or os.environ.get("DRIFTBENCH_STUDY")
    if not choice:
        choice = fallback if fallback and not Path("study.toml").is_file() else "study.toml"
    path = Path(choice).expanduser()
    if choice in bundled.STUDIES and not path.is_file():
        return _BUNDLED_STUDIES / f"{choice}.toml"
    if path.is_dir():
        path /= "study.toml"
    if not path.is_file():
        raise InputError(
            f"There is no study file at {path}. Pass --study with a file or a bundled study "
            f"({', '.join(bundled.STUDIES)}), or start one with `driftbench init DIR`."
        )
    return path.resolve()


def read_study_file(file: Path) -> dict[str, Any]:
    text = read_text(file)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{file} is nested too deeply to be a study file.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file} is not valid TOML: {error}.{_syntax_hint(text, str(error))}") from None


def _syntax_hint(text: str, error: str) -> str:
    position = re.search(r"line (\d+)", error)
    if not position:
        return ""
    line = text.split("\n")[int(position[1]) - 1].strip()
    hints = {
        "[“”‘’]": 'Replace the curly quotes with straight ones (").',
        "[\u00a0\u200b\u202f]": "Replace the non-breaking or invisible spaces with plain ones.",
        r"\\": "Write paths with forward slashes, and put patterns in 'single quotes'.",
        r"=\s*\d+,\d": "Write decimals with a point.",
    }
    hint = next((hint for pattern, hint in hints.items() if re.search(pattern, line)), "")
    return f"\n  {head(line, 200)}\n{hint}".rstrip()


def home_folder(file: Path) -> Path:
    """Where the ledger, lock and warehouse lie. A bundled study counts as lying in the current folder."""
    return Path.cwd() if file.parent == _BUNDLED_STUDIES else file.parent


def file_stem(study_name: str) -> str:
    return _UNSAFE_IN_FILE_NAMES.sub(lambda match: f"%{ord(match[0]):02X}", study_name)


def chosen_warehouse(choice: Path | None) -> Path | None:
    chosen = choice or os.environ.get("DRIFTBENCH_WAREHOUSE")
    return Path(chosen).expanduser().resolve() if chosen else None


def default_warehouse(file: Path, study_name: str) -> Path:
    return home_folder(file) / "warehouse" / file_stem(study_name)


def find_warehouse(study: str | None, warehouse: Path | None) -> Path:
    """Reads only the study's name, so that a half-edited study does not block queries."""
    if chosen := chosen_warehouse(warehouse):
        return chosen
    file = find_study(study)
    name = read_study_file(file).get("name")
    if not isinstance(name, str):
        raise InputError(f'{file} has no name. Add a line such as name = "acme".')
    return default_warehouse(file, name)


_FILE = "last_run.json"
_PACKAGE = Path(__file__).resolve().parents[1]


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    yield from _PACKAGE.rglob("*.py")  # An upgrade can make results stale too.
    for path in paths:
        if ".py:" in path.name:  # `file.py:name`, which may import its neighbours.
            yield from path.parent.glob("*.py")
            file = path.with_name(path.name.rpartition(":")[0])
            yield from (file.parent / name for name in UserModules(file).hashes())
        else:
            yield from path.rglob("*") if path.is_dir() else ()
            with suppress(InputError):  # The run says what is wrong with the path.
                yield from files_at(path)


def stamp_of(paths: Iterable[Path]) -> str:
    found = ((str(file), file.stat()) for file in _files(paths) if file.is_file())
    return digest(sorted((name, status.st_size, status.st_ctime_ns) for name, status in found))


def record_stamp(warehouse: Path, paths: list[Path], stamp: str) -> None:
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
