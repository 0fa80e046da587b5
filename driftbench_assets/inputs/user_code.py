"""Python files of the user's own, which a study names as `file.py:name`."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from driftbench_assets.errors import InputError
from driftbench_assets.failures import redact
from driftbench_assets.hashing import text_digest
from driftbench_assets.inputs.text import read_text

T = TypeVar("T")


def split_source(source: Path) -> tuple[Path, str]:
    file, colon, name = source.name.rpartition(":")
    if not (colon and file.lower().endswith(".py")):
        raise InputError(f"{source}: name a Python file and something in it, as in `file.py:name`.")
    return source.with_name(file), name.strip()


def describe_error(error: BaseException, path: Path) -> str:
    """An exception from the user's code, with its last line in their file."""
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    return f"{path}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {redact(str(error))}"


def load_object(source: Path) -> object:
    path, name = split_source(source)
    # Its functions may import their neighbours when they are called.
    sys.path += [str(folder) for folder in _import_folders(path) if str(folder) not in sys.path]
    with imported(path) as module:
        if not hasattr(module, name):
            raise InputError(f"{path} defines no `{name}`. Check the name after the colon.")
        return getattr(module, name)


def load_instance(source: Path, kind: type[T]) -> T:
    """An instance of `kind`, or a subclass that takes no arguments."""
    found = load_object(source)
    try:
        instance = found() if isinstance(found, type) and issubclass(found, kind) else found
    except Exception as error:
        raise InputError(
            f"{source} cannot be made. {describe_error(error, split_source(source)[0])}"
        ) from None
    if not isinstance(instance, kind) or not isinstance(getattr(instance, "name", None), str):
        raise InputError(f"{source} must be a subclass of `{kind.__name__}` that has a `name`.")
    return instance


@contextmanager
def imported(path: Path) -> Iterator[ModuleType]:
    code = read_text(path)
    with _fresh_module(path) as module:
        try:
            exec(compile(code, path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{describe_error(error, path)}. The file could not be imported: fix it."
            ) from None
        yield module


def _import_folders(path: Path) -> list[Path]:
    """If the file is in a package, the folder that holds the outermost one; then the file's own folder."""
    root = next((folder for folder in path.parents if not (folder / "__init__.py").is_file()), path.parent)
    return list(dict.fromkeys([root, path.parent]))


@contextmanager
def _fresh_module(path: Path) -> Iterator[ModuleType]:
    """A module that can import its neighbours and leaves nothing behind, on disk or for the next load."""
    folders = _import_folders(path)
    package = path.parent.relative_to(folders[0]).parts
    module = ModuleType(".".join([*package, f"driftbench_user_{text_digest(str(path))[:12]}"]))
    module.__file__, module.__package__ = str(path), ".".join(package)
    loaded, bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.modules[module.__name__] = module
    sys.path += map(str, folders)
    sys.dont_write_bytecode = True
    try:
        yield module
    finally:
        sys.dont_write_bytecode = bytecode
        for folder in folders:
            del sys.path[-1 - sys.path[::-1].index(str(folder))]
        del sys.modules[module.__name__]
        for name in set(sys.modules) - loaded:
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            neighbours = [folder.joinpath(*name.split(".")) for folder in folders]
            if any(file in (each.with_suffix(".py"), each / "__init__.py") for each in neighbours):
                del sys.modules[name]
