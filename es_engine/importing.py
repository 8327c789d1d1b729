"""Importing the user's modules, so that each comes from the right folder and is as its file is today."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from es_engine.user_modules import is_edited, is_users, users_modules

_imported: dict[str, str] = {}  # the user's modules that the engine has imported, each with the folder that it searched


@contextlib.contextmanager
def importing_from(folder: str) -> Iterator[None]:
    """Make the folder's modules importable, and note which of the user's modules the block imports."""
    if any(is_from_other_project(name, folder) for name in _imported):
        _forget_imports()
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


def is_from_other_project(name: str, folder: str) -> bool:
    """Whether the engine imported `name` from another folder, and this folder has a module of that name too."""
    if _imported.get(name, folder) == folder:
        return False
    package = name.partition(".")[0]
    spec = PathFinder.find_spec(package, [folder])
    return spec is not None and spec.origin not in (None, getattr(sys.modules.get(package), "__file__", None))


def forget_edited_modules() -> None:
    """Have the modules imported again if one has been edited, as it may be between two cells of a notebook.

    Call this only as a command or a function of the API begins: a run keeps the code with which it started.
    """
    if any(map(is_edited, _imported)):
        _forget_imports()


def current_folder() -> str | None:
    """None if it has been removed, as a simulator's scratch folder may be."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


@contextlib.contextmanager
def inside(folder: str) -> Iterator[None]:
    """Run the user's code as if it had been started in `folder`, since it may open files by relative paths."""
    left = current_folder()
    if left == folder:
        yield
        return
    os.chdir(folder)
    entered = os.getcwd()
    leading = sys.path[: _after_libraries()]
    if left in leading:  # a script's folder must not supply the modules of another project
        _put_on_import_path(left, len(sys.path))
    try:
        yield
    finally:
        if left in leading:
            _put_on_import_path(left, leading.index(left))
        if left is not None and current_folder() == entered:  # if the user's code has moved on, it needs to be there
            os.chdir(left)


def _forget_imports() -> None:
    """They go together, because each may hold objects of the others."""
    for name in _imported:
        sys.modules.pop(name, None)
        package, _, child = name.rpartition(".")
        if package in sys.modules:  # otherwise `from package import child` would find the old one
            vars(sys.modules[package]).pop(child, None)
    _imported.clear()


def _after_libraries() -> int:
    """The first position in `sys.path` behind all installed libraries."""
    return max((position for position, entry in enumerate(sys.path, 1) if not is_users(Path(entry))), default=0)


def _put_on_import_path(folder: str, position: int) -> None:
    if folder in sys.path:
        sys.path.remove(folder)
    sys.path.insert(position, folder)
