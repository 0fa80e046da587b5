"""Writes a study to start from, with its inputs and the JSON Schema that lets an editor check it."""

import json
import os
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from driftbench_assets import bundled
from driftbench_assets.errors import InputError

EDITOR_SCHEMA = "study.schema.json"
_NAME_LENGTH = 60
_IGNORED = (".env", "warehouse/")
_NAME = re.compile(r"""^(name\s*=\s*)(?:"[^"\n]*"|'[^'\n]*')""", re.MULTILINE)
# A quoted path from data/studies/ up into data/, as far as any `:Class`.
_BUNDLED_PATH = re.compile(r"""(?<=["'])\.\./([^"':\n]+)""")


def write_study(folder: Path, template: str | None) -> list[Path]:
    """The files written, study.toml first. If any cannot be written, none is left behind."""
    text, inputs = _starter() if template is None else _template(template)
    files = {Path("study.toml"): f"#:schema ./{EDITOR_SCHEMA}\n\n{_renamed(text, folder)}".encode()}
    inputs[Path(EDITOR_SCHEMA)] = bundled.DATA / EDITOR_SCHEMA
    files |= {place: source.read_bytes() for place, source in inputs.items()}
    # A whole folder clashes, since the user's own files in it would join the example corpus.
    entries = dict.fromkeys(folder / place.parts[0] for place in files)
    if clashes := [entry.name for entry in entries if os.path.lexists(entry)]:
        raise InputError(
            f"{folder} already holds {', '.join(clashes)}, so nothing was written. "
            "Choose another folder, or move what is in the way."
        )
    try:
        with ExitStack() as undo:
            for place, content in files.items():
                _create(folder / place, content, undo)
            ignored = _ignore_secrets_and_output(folder / ".gitignore", undo)
            undo.pop_all()
    except OSError as error:
        raise InputError(
            f"Could not write {error.filename or folder}: {error.strerror}. Nothing was written. "
            "Choose a folder that you can write to."
        ) from None
    return [*(folder / place for place in files), *ignored]


def _starter() -> tuple[str, dict[Path, Path]]:
    root = bundled.DATA / "starter"
    inputs = {file.relative_to(root): file for file in _files_at(root)}
    return inputs.pop(Path("study.toml")).read_text("utf-8"), inputs


def _template(name: str) -> tuple[str, dict[Path, Path]]:
    """An input that only a commented-out line names comes too, so that the line works once it is used."""
    if name not in bundled.STUDIES:
        raise InputError(f"There is no bundled study `{name}`. Choose from {', '.join(bundled.STUDIES)}.")
    text = (bundled.DATA / "studies" / f"{name}.toml").read_text("utf-8")
    files = [file for path in _BUNDLED_PATH.findall(text) for file in _files_at(bundled.DATA / path)]
    return _BUNDLED_PATH.sub(r"\1", text), {file.relative_to(bundled.DATA): file for file in files}


def _files_at(path: Path) -> list[Path]:
    # Installers compile the bundled schemas, which leaves caches among the inputs.
    return [f for f in (path, *sorted(path.rglob("*"))) if f.is_file() and f.parent.name != "__pycache__"]


def _renamed(text: str, folder: Path) -> str:
    name = "".join(filter(str.isprintable, Path(os.path.realpath(folder)).name))[:_NAME_LENGTH].strip()
    return _NAME.sub(lambda match: match[1] + json.dumps(name or "study", ensure_ascii=False), text, count=1)


def _quietly(remove: Callable[[], None]) -> None:
    with suppress(OSError):
        remove()


def _create(file: Path, content: bytes, undo: ExitStack) -> None:
    """A new file with the user's default permissions, whatever the bundle's are."""
    for parent in reversed(file.parents):
        if not parent.exists():
            parent.mkdir()
            undo.callback(_quietly, parent.rmdir)
    with file.open("xb") as stream:
        undo.callback(_quietly, file.unlink)
        stream.write(content)


def _ignore_secrets_and_output(file: Path, undo: ExitStack) -> list[Path]:
    """An existing .gitignore keeps its lines, and gains those that it lacks."""
    if not file.exists():
        _create(file, b"", undo)
    before = file.read_bytes()
    missing = b"".join(f"{line}\n".encode() for line in _IGNORED if line.encode() not in before.splitlines())
    if not missing:
        return []
    with file.open("ab") as stream:
        stream.write(missing if not before or before.endswith(b"\n") else b"\n" + missing)
    return [file]
