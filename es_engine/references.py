"""Finding a user's own object from text such as `module:name` or `path/to/file.py:name`."""

import hashlib
import importlib
import importlib.util
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from es_engine.errors import UsageError, unknown
from es_engine.importing import current_folder, importing_from, inside, is_from_other_project
from es_engine.user_code import call_user_code
from es_engine.user_modules import discard_old_bytecode, module_files, with_imports

T = TypeVar("T")
HOME_MODULE = "_es_engine_module"  # an object's attribute with the name of the module that created it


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
    if location in sys.modules and not is_from_other_project(location, folder):
        return importlib.import_module(location)
    try:
        with importing_from(folder):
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
    for folder in dict.fromkeys([*folders, current_folder()]):
        if folder is not None and os.access(folder, os.X_OK):
            try:
                with inside(folder):
                    return load(reference)
            except not_found as error:
                errors.append(error)
    if errors:
        raise errors[0]
    return load(reference)


def reference_to(thing: Any) -> str:
    """The name of a function or class, or of the variable that holds an object with a `HOME_MODULE`.

    That of any other object is its type's, in angle brackets.
    """
    if variable := _variable_holding(thing):
        return variable
    if hasattr(thing, "__qualname__"):
        return f"{thing.__module__}:{thing.__qualname__}"
    return f"{type(thing).__module__}:<{type(thing).__name__}>"


def is_loadable(reference: str) -> bool:
    """False for the name of a lambda, a local function, or anything else that another process cannot import."""
    return not reference.startswith("__main__:") and "<" not in reference.rpartition(":")[2]


def _variable_holding(thing: Any) -> str | None:
    module = sys.modules.get(inspect.getattr_static(thing, HOME_MODULE, ""))
    if module is None:
        return None
    file = getattr(module, "__file__", None)
    location = file if file and module.__name__ == _module_name(Path(file)) else module.__name__
    return next((f"{location}:{name}" for name, value in vars(module).items() if value is thing), None)


def _modules_beside(missing: str) -> list[str]:
    """The modules in the same package as a missing one, or in the current folder."""
    package = missing.rpartition(".")[0]
    if not package:
        return [module.name for module in pkgutil.iter_modules([os.getcwd()])]
    folders = getattr(sys.modules.get(package), "__path__", [])
    return [module.name for module in pkgutil.iter_modules(folders, f"{package}.")]


def _module_name(path: Path) -> str:
    """For a file that is loaded by its path. Files of one name in two folders are two modules."""
    path_hash = hashlib.sha256(bytes(path)).hexdigest()[:8]
    return f"{path.stem}_{path_hash}"


def _load_file(path: Path) -> ModuleType:
    name = _module_name(path)
    if not path.is_file():
        raise unknown("Python file", path, [str(other) for other in path.parent.glob("*.py")])
    if name not in sys.modules:
        with importing_from(str(path.parent)):  # as for a script, its neighbours can be imported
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
