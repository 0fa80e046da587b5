"""The files that a path stands for: itself, those in a folder, or those that a glob matches."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from driftbench_assets.errors import InputError
from driftbench_assets.inputs import limits

_TEMPORARY = re.compile(
    r".*(~|\.(tmp|temp|part|partial|crdownload|inprogress|swp|bak))|#.*#|~\$.*"
    r"|_success|_temporary|__macosx|__pycache__|thumbs\.db|desktop\.ini",
    re.IGNORECASE | re.DOTALL,
)


def files_at(path: Path) -> list[Path]:
    """In natural order, so `2` is before `10`. A path that exists is never a glob."""
    base = existing_part(path)
    pattern = str(path.relative_to(base))
    if not (path.is_dir() or re.search(r"[*?[]", pattern)):
        return [path]
    # `Path.glob` would match hidden files.
    names = [""] if path.is_dir() else glob.glob(pattern, root_dir=base, recursive=True)  # noqa: PTH207
    matched = [base / name for name in names if not any(map(_TEMPORARY.fullmatch, Path(name).parts))]
    seen: set[Path] = set()
    files = [file for each in sorted(matched, key=_natural) for file in _walk(each, seen)]
    if not files:
        raise InputError(
            f"{path} {'holds' if path.is_dir() else 'matches'} no file, but for any that are hidden or "
            "temporary. Check the path."
        )
    return sorted(files, key=_natural)


def existing_part(path: Path) -> Path:
    """The path itself, or the folder in which its glob starts."""
    with limits.file_errors(path):
        return next(each for each in (path, *path.parents) if each.exists())


def _walk(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links, and gives each file once."""
    with limits.file_errors(path):
        path.stat()  # A link may lead nowhere.
        if (real := path.resolve()) in seen:
            return
        seen.add(real)
        if len(seen) > limits.MAX_FOLDER_ENTRIES:
            raise InputError(f"{path} is one of over {limits.MAX_FOLDER_ENTRIES:,} files. Name fewer.")
        if not path.is_dir():
            yield path
            return
        for each in sorted(path.iterdir(), key=lambda each: (each.is_symlink(), _natural(each))):
            if not (each.name.startswith(".") or _TEMPORARY.fullmatch(each.name)):
                yield from _walk(each, seen)


def _natural(path: Path) -> tuple[list[str], str]:
    """A file keeps its place when it is compressed."""
    parts = Path(str(path).removesuffix(".gz")).parts
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(30), part.lower()) for part in parts], str(path)
