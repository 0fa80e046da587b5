"""Python files of the user's own, which a study names as `file.py:name`."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from driftbench_assets.errors import InputError
from driftbench_assets.failures import redact
from driftbench_assets.inputs.text import read_text
from driftbench_assets.inputs.user_modules import UserModules, put_away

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


def load_object(source: Path) -> tuple[object, UserModules]:
    """Runs the file afresh, with its own copy of whatever it imports from the user's project."""
    path, name = split_source(source)
    modules = UserModules(path)
    with _run(modules) as module:
        if not hasattr(module, name):
            raise InputError(f"{path} defines no `{name}`. Check the name after the colon.")
        return getattr(module, name), modules


def load_instance(source: Path, kind: type[T]) -> tuple[T, UserModules]:
    """An instance of `kind`, or a subclass that takes no arguments."""
    found, modules = load_object(source)
    try:
        instance = found() if isinstance(found, type) and issubclass(found, kind) else found
    except Exception as error:
        raise InputError(
            f"{source} cannot be made. {describe_error(error, split_source(source)[0])}"
        ) from None
    if not isinstance(instance, kind) or not isinstance(getattr(instance, "name", None), str):
        raise InputError(f"{source} must be a subclass of `{kind.__name__}` that has a `name`.")
    return instance, modules


def imports_identity(modules: UserModules) -> dict[str, Any]:
    """What a file's imports add to a receipt or a lock: nothing, if it has none in the project."""
    modules.is_sealed = True
    return {"imports": hashes} if (hashes := modules.hashes()) else {}


@contextmanager
def imported(path: Path) -> Iterator[ModuleType]:
    """For a file that is needed no longer than this."""
    try:
        with _run(UserModules(path)) as module:
            yield module
    finally:
        put_away()


@contextmanager
def _run(modules: UserModules) -> Iterator[ModuleType]:
    path = modules.file
    code = read_text(path)
    with modules.new_module() as module:
        try:
            exec(compile(code, path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{describe_error(error, path)}. The file could not be imported: fix it."
            ) from None
        yield module
