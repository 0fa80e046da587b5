"""The modules that a user's file imports from their project: which they are, and a fresh set for each file.

Python keeps one module of a name, but `v1/app.py` and `v2/app.py` may each have a `prompt`. So `sys.modules`
holds one file's modules at a time, and every import by the user's code first puts that file's own there.
"""

import ast
import builtins
import hashlib
import importlib
import importlib.util
import os
import re
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from driftbench_assets.errors import InputError
from driftbench_assets.hashing import text_digest

_DRIFTBENCH = Path(__file__).parents[1]
_OWNER = "__driftbench_modules__"
_plain_import_module = importlib.import_module

_turn = threading.Condition()
_importing: list[tuple[int, "UserModules"]] = []
"""The imports under way, each with its thread."""
_current: "UserModules | None" = None


class UserModules:
    """The project is whatever Python source is neither an installed package nor the standard library."""

    def __init__(self, file: Path) -> None:
        self.file = file
        root = next((each for each in file.parents if not (each / "__init__.py").is_file()), file.parent)
        self._folders = list(dict.fromkeys([str(root), str(file.parent)]))
        self._package = ".".join(file.parent.relative_to(root).parts)
        self._added: list[str] = []  # What the user's code has put on `sys.path`.
        self._names: set[str] = set()  # Of the project's top-level modules.
        self._sources: dict[Path, bytes] = {}
        self._modules: dict[str, ModuleType] = {}
        self._displaced: dict[str, ModuleType] = {}
        self._path_before: list[str] = []
        self.is_sealed = False
        """Whether `hashes` has been recorded for good, so that no other file may be imported."""
        self.builtins = vars(builtins) | {"__import__": self._import, _OWNER: self}
        importlib.invalidate_caches()
        self._scan()

    def hashes(self) -> dict[str, str]:
        """Of the files that it imports, as they were when first read, by their paths from its folder."""
        return {
            Path(os.path.relpath(path, self.file.parent)).as_posix(): _hash(source)
            for path, source in sorted(self._sources.copy().items())
            if path != self.file
        }

    @contextmanager
    def new_module(self) -> Iterator[ModuleType]:
        """An empty module, in which to run the file."""
        name = f"{self._package}.driftbench_user_{text_digest(str(self.file))[:12]}".lstrip(".")
        module = self._modules[name] = ModuleType(name)
        vars(module).update(__file__=str(self.file), __package__=self._package, __builtins__=self.builtins)
        self._names.add(name.partition(".")[0])
        importlib.import_module = _import_module
        with self.in_place():
            yield module
            self._scan()  # Again, since the file may have added to `sys.path`.

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """For the length of an import. They then stay in `sys.modules` until another file's are needed."""
        entry = (thread := threading.get_ident(), self)
        with _turn:
            _turn.wait_for(lambda: _current is self or all(each == thread for each, _ in _importing))
            _switch_to(self)
            _importing.append(entry)
        try:
            yield
        finally:
            with _turn:
                _importing.remove(entry)
                if _importing:
                    _switch_to(_importing[-1][1])
                _turn.notify_all()

    def put_in_place(self) -> None:
        """For libraries that look a module up by its name, as `multiprocessing` does."""
        with self.in_place():
            pass

    def _import(self, name: str, *arguments: Any, **keywords: Any) -> ModuleType:
        with self.in_place():
            return builtins.__import__(name, *arguments, **keywords)

    def _put_in(self) -> None:
        self._displaced, self._path_before = self._take_modules(), list(sys.path)
        sys.modules.update(self._modules)
        sys.path = [*self._added, *sys.path, *(each for each in self._folders if each not in sys.path)]
        sys.meta_path = [self, *sys.meta_path]  # New lists, since another thread may be reading the old.

    def _take_out(self) -> None:
        self._modules, self._added = self._take_modules(), self._added_paths()
        sys.modules.update(self._displaced)
        own = {*self._added, *self._folders} - {*self._path_before}
        sys.path = [each for each in sys.path if each not in own]
        sys.meta_path = [each for each in sys.meta_path if each is not self]

    def _take_modules(self) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._names]
        return {name: sys.modules.pop(name) for name in names}

    def _added_paths(self) -> list[str]:
        if _current is not self:
            return self._added
        known = (*self._path_before, *self._folders)
        return [each for each in sys.path if each not in known and not _holds_libraries(Path(each))]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """For `sys.meta_path`."""
        if _importer() is not self or (path and name.partition(".")[0] not in self._names):
            return None
        spec = PathFinder.find_spec(name, path) if path else self._top_level(name)
        if spec and spec.origin and spec.origin.endswith(".py"):
            if self.is_sealed and _absolute(spec.origin) not in self._sources:
                raise InputError(
                    f"an edit to {spec.origin} would go unseen. Import it at the top of {self.file}"
                )
            source = self._sources.setdefault(_absolute(spec.origin), Path(spec.origin).read_bytes())
            spec.loader = _Loader(name, spec.origin, source, self)
        return spec

    def _top_level(self, name: str) -> ModuleSpec | None:
        """None unless it is the project's. The file's own folder goes first."""
        if name in sys.stdlib_module_names or name == "__main__":
            return None
        finders = (each for each in sys.meta_path if not isinstance(each, UserModules))
        found = next(filter(None, (each.find_spec(name, None) for each in finders)), None)
        if found and _is_library(found):
            # As when Python runs the file, so an installed copy of the project stands in for no release.
            spec = PathFinder.find_spec(name, [*self._added_paths(), self._folders[0]])
            if not spec or spec.origin in (None, str(self.file)) or _is_library(spec) or name in _needed():
                return None
        else:
            own = PathFinder.find_spec(name, [*self._added_paths(), *self._folders])
            spec = own if own and (own.origin or not (found and found.origin)) else found
        if spec:
            self._names.add(name)
            if spec.submodule_search_locations:  # A namespace package's would follow `sys.path`.
                spec.submodule_search_locations = list(spec.submodule_search_locations)
        return spec

    def _scan(self) -> None:
        """Reads the source, so that an import inside a function counts before it has run."""
        with _turn:
            if not _importing:
                _switch_to(None)  # Or another file's folders would be searched.
            waiting, seen = [(self.file, self._package)], set()
            while waiting:
                file, package = waiting.pop()
                if file not in seen:
                    seen.add(file)
                    with suppress(OSError, SyntaxError, ValueError):  # Importing it will report these.
                        source = self._sources.setdefault(file, file.read_bytes())
                        for name in set(_imported_names(ast.parse(source), package)):
                            waiting += self._files_of(name)

    def _files_of(self, name: str) -> Iterator[tuple[Path, str]]:
        """Each file that importing `name` runs, with its package. A last part of `?` is any module below."""
        parts, folders = name.split("."), [Path(each) for each in self._folders]
        for depth, part in enumerate(parts):
            parent, own = ".".join(parts[:depth]), ".".join(parts[: depth + 1])
            if part == "?":
                for each in (each for folder in folders for each in folder.glob("[!.]*")):
                    inner = f"{parent}.{each.stem}".lstrip(".")
                    if each.suffix == ".py" or (each / "__init__.py").is_file():
                        yield from self._files_of(inner)
                    if each.name.isidentifier() and not each.is_symlink() and any(each.rglob("*.py")):
                        yield from self._files_of(f"{inner}.?")
                return
            if depth:
                files = [each for f in folders for each in (f / part / "__init__.py", f / f"{part}.py")]
                folders = [each / part for each in folders]
            elif spec := self._top_level(part):
                files = [Path(spec.origin or "")]
                folders = [Path(each) for each in spec.submodule_search_locations or ()]
            else:
                return
            if file := next((each for each in files if each.suffix == ".py" and each.is_file()), None):
                yield _absolute(file), own if file.stem == "__init__" else parent


class _Loader(SourceFileLoader):
    """Runs the text that was hashed. Cached bytecode can miss an edit made within the same second."""

    def __init__(self, name: str, path: str, source: bytes, owner: UserModules) -> None:
        super().__init__(name, path)
        self._source, self._owner = source, owner

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._owner.builtins
        super().exec_module(module)


def put_away() -> None:
    """Gives `sys.modules` and `sys.path` back to the program that called DriftBench."""
    with _turn:
        if not _importing:
            _switch_to(None)


def hashes_now(file: Path, names: Iterable[str]) -> dict[str, str]:
    """Today's values for keys of `UserModules.hashes`, and for any other file that it now imports."""
    paths = {name: _absolute(file.parent / name) for name in names}
    known = {name: _hash(path.read_bytes()) if path.is_file() else "gone" for name, path in paths.items()}
    return known | UserModules(file).hashes()


def _switch_to(modules: UserModules | None) -> None:
    global _current
    if modules is not _current:
        if _current:
            _current._take_out()
        if _current := modules:
            _current._put_in()


def _importer() -> UserModules | None:
    """Whose code this thread is running."""
    frames = traceback.walk_stack(sys._getframe())
    return next((frame.f_builtins[_OWNER] for frame, _ in frames if _OWNER in frame.f_builtins), None)


def _import_module(name: str, package: str | None = None) -> ModuleType:
    """Stands in for `importlib.import_module`, which does not go through a module's `__import__`."""
    if owner := _importer():
        with owner.in_place():
            return _plain_import_module(name, package)
    return _plain_import_module(name, package)


def _imported_names(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                names = [each.name for each in node.names]
            case ast.ImportFrom():
                start = "." * node.level + (f"{node.module}." if node.module else "")
                names = [start + each.name.replace("*", "?") for each in node.names]
            case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=[first, *_]) if (
                called in ("import_module", "__import__")
            ):
                names = [_name_in(first)]
            case ast.FunctionDef() | ast.AsyncFunctionDef() if "sys.path" in ast.unparse(node):
                names = ["?"]  # Where it will look is not known until it runs.
            case _:
                continue
        for name in names:
            with suppress(ImportError):  # A relative import outside a package.
                yield importlib.util.resolve_name(name, package)


def _name_in(argument: ast.expr) -> str:
    """A name that is computed may be any module of the package that it starts with."""
    match argument:
        case ast.Constant(value=str(name)):
            return name
        case (
            ast.JoinedStr(values=[ast.Constant(value=str(start)), *_])
            | ast.BinOp(left=ast.Constant(value=str(start)))
        ):
            return start[: start.rfind(".") + 1] + "?"
    return "?"


@cache
def _needed() -> set[str]:
    """The top-level modules of DriftBench and of its requirements, which it may import at any time."""
    from importlib import metadata

    waiting, seen = ["driftbench"], set()
    while waiting:
        with suppress(metadata.PackageNotFoundError):
            package = metadata.distribution(re.split(r"[^\w.-]", waiting.pop())[0])
            if package.name not in seen:
                seen.add(package.name)
                waiting += (each for each in package.requires or () if "extra ==" not in each)
    owners = metadata.packages_distributions()
    return {_DRIFTBENCH.name, *(name for name in owners if seen.intersection(owners[name]))}


def _is_library(spec: ModuleSpec) -> bool:
    if spec.origin and not spec.has_location:
        return True
    places = [Path(each) for each in spec.submodule_search_locations or [spec.origin or ""]]
    return any(
        each.is_relative_to(_DRIFTBENCH) or _holds_libraries(each) or _in_record(each) for each in places
    )


def _holds_libraries(folder: Path) -> bool:
    is_named = bool({"site-packages", "dist-packages"} & {*folder.parts})
    return is_named or folder.is_relative_to(sysconfig.get_path("stdlib"))


def _in_record(module: Path) -> bool:
    """`pip install --target` puts libraries in any folder, even among the project's own modules."""
    lines = (line for each in module.parent.glob("*.dist-info/RECORD") for line in each.read_bytes().split())
    return any(re.split(rb"[/,]", line)[0] == os.fsencode(module.name) for line in lines)


def _absolute(path: str | Path) -> Path:
    return Path(os.path.normpath(Path(path).absolute()))  # Links stay, since one may be pointed elsewhere.


def _hash(source: bytes) -> str:
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()[:12]
