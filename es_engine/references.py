"""Finding a user's own object from text such as `module:name` or `path/to/file.py:name`."""

import contextlib
import hashlib
import importlib
import importlib.util
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from es_engine.errors import UsageError, unknown
from es_engine.user_code import call_user_code
from es_engine.user_modules import (
    discard_old_bytecode,
    file_of,
    is_edited,
    is_users,
    module_files,
    users_modules,
    with_imports,
)

T = TypeVar("T")

_imported: dict[
    str, str
] = {}  # the user's modules that were imported from here, each with the folder that was searched


def load_reference(reference: str) -> Any:
    """Import the module, from the current folder too, and return the named object in it."""
    location, _, name = reference.rpartition(":")
    if not location or not name:
        raise UsageError(f"expected module:name or path/to/file.py:name, got {reference!r}")
    found: Any = load_module(location)
    for part in name.split("."):
        if not hasattr(found, part):
            public = [key for key, value in vars(found).items() if callable(value) and not key.startswith("_")]
            raise unknown(f"name in {location}", part, public)
        found = getattr(found, part)
    return found


def load_module(location: str) -> ModuleType:
    """Import a dotted module name or a Python file."""
    module: ModuleType = call_user_code(lambda: f"the import of {location}", _import, location)
    return module


def _import(location: str) -> ModuleType:
    if location.endswith(".py"):
        return _load_file(Path(location).expanduser().resolve())
    if not all(part.isidentifier() for part in location.split(".")):
        raise UsageError(f"{location!r} is neither a module name nor a path that ends in .py")
    folder = os.getcwd()
    if location in sys.modules and not _is_namesake(location, folder):
        return importlib.import_module(location)
    try:
        with _importing_from(folder):
            discard_old_bytecode(with_imports(module_files(location, [])))
            return importlib.import_module(location)
    except ModuleNotFoundError as error:
        is_this_module_missing = f"{location}.".startswith(f"{error.name}.")
        if not is_this_module_missing:  # it exists, and one of its own imports is missing
            raise
        raise unknown("module", location, _modules_beside(str(error.name))) from None


def search_in(
    folders: Sequence[str],
    load: Callable[[Any], T],
    reference: Any,
    not_found: tuple[type[Exception], ...] = (UsageError,),
) -> T:
    """Load in the first of `folders` where that works, or else in the current folder.

    The user's code may have changed the current folder, or be another project's, so that folder comes last.
    """
    errors = []
    for folder in dict.fromkeys([*folders, _current_folder()]):
        if folder is not None and os.access(folder, os.X_OK):
            try:
                with _inside(folder):
                    return load(reference)
            except not_found as error:
                errors.append(error)
    if errors:
        raise errors[0]
    return load(reference)


def forget_edited_modules() -> None:
    """Have a module imported again if its file has been edited, as it may be between two cells of a notebook.

    Call this only as a command or a function of the API begins: a run keeps the code with which it started.
    """
    _forget({folder for name, folder in _imported.items() if is_edited(name)})


def reference_to(thing: Any) -> str:
    """The name of a function or class. That of any other object is its type's, in angle brackets."""
    if hasattr(thing, "__qualname__"):
        return f"{thing.__module__}:{thing.__qualname__}"
    return f"{type(thing).__module__}:<{type(thing).__name__}>"


def is_loadable(reference: str) -> bool:
    """False for the name of a lambda, a local function, or anything else that another process cannot import."""
    return not reference.startswith("__main__:") and "<" not in reference.rpartition(":")[2]


def _current_folder() -> str | None:
    """None if it has been removed, as a simulator's scratch folder may be."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


@contextlib.contextmanager
def _inside(folder: str) -> Iterator[None]:
    """A module may open files or import its neighbours as it loads, so it needs its own folder as the current one."""
    left = _current_folder()
    if left == folder:
        yield
        return
    os.chdir(folder)
    entered = os.getcwd()
    leading = sys.path[: _after_libraries()]
    position = leading.index(left) if left in leading else None  # a script's folder must not supply the neighbours
    if position is not None:
        sys.path.append(sys.path.pop(position))
    try:
        yield
    finally:
        if left is not None and position is not None:
            _put_on_import_path(left, position)
        if left is not None and _current_folder() == entered:  # if the user's code has moved on, it needs to be there
            os.chdir(left)


def _modules_beside(missing: str) -> list[str]:
    """The modules in the same package as a missing one, or in the current folder."""
    package = missing.rpartition(".")[0]
    if not package:
        return [module.name for module in pkgutil.iter_modules([os.getcwd()])]
    folders = getattr(sys.modules.get(package), "__path__", [])
    return [module.name for module in pkgutil.iter_modules(folders, f"{package}.")]


def _load_file(path: Path) -> ModuleType:
    path_hash = hashlib.sha256(bytes(path)).hexdigest()[:8]
    name = f"{path.stem}_{path_hash}"  # files of one name in two folders are two modules
    if not path.is_file():
        raise unknown("Python file", path, [str(other) for other in path.parent.glob("*.py")])
    if name not in sys.modules:
        with _importing_from(str(path.parent)):  # as for a script, its neighbours can be imported
            discard_old_bytecode(with_imports([path]))
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec is not None
            assert spec.loader is not None
            sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(sys.modules[name])
            except BaseException:
                del sys.modules[name]
                raise
    return sys.modules[name]


@contextlib.contextmanager
def _importing_from(folder: str) -> Iterator[None]:
    """Make the folder's modules importable, and note which of the user's modules the block imports."""
    _forget({searched for name, searched in _imported.items() if _is_namesake(name, folder)})
    position = _after_libraries()  # a stray file must not shadow an installed package
    if folder not in sys.path[:position]:
        _put_on_import_path(folder, position)
    importlib.invalidate_caches()
    before = set(sys.modules)
    try:
        yield
    finally:
        for name in users_modules().keys() - before:
            _imported[name] = folder
            is_edited(name)  # notes the file as it is now


def _after_libraries() -> int:
    """The first position in `sys.path` behind all installed libraries."""
    return max((position for position, entry in enumerate(sys.path, 1) if not is_users(Path(entry))), default=0)


def _put_on_import_path(folder: str, position: int) -> None:
    if folder in sys.path:
        sys.path.remove(folder)
    sys.path.insert(position, folder)


def _is_namesake(name: str, folder: str) -> bool:
    """Whether `name` was imported from another project's folder, and this folder has a module of that name too."""
    package = name.partition(".")[0]
    other_folder = _imported.get(name, folder)
    file = file_of(sys.modules.get(name))
    if other_folder == folder or file is None or not file.is_relative_to(other_folder):
        return False
    spec = PathFinder.find_spec(package, [folder])
    return spec is not None and spec.origin not in (None, getattr(sys.modules.get(package), "__file__", None))


def _forget(folders: set[str]) -> None:
    """A folder's modules go together, because each may hold objects of the others."""
    for name in [name for name, folder in _imported.items() if folder in folders]:
        del _imported[name]
        sys.modules.pop(name, None)
        package, _, child = name.rpartition(".")
        if package in sys.modules:  # otherwise `from package import child` would find the old one
            vars(sys.modules[package]).pop(child, None)
