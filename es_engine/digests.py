"""Hashes of Python objects, and of all that their code reads, which are equal in any two processes where those are.

A pickle will not do: it names a function without its code, its bytes depend on what is shared, and many objects have
none. A handle, such as an open file, a lock or a random generator, counts only by its type.
"""

import argparse
import copyreg
import dis
import hashlib
import io
import itertools
import os
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any

from es_engine.user_modules import file_of, module_files

_MOST_VALUES = 200_000  # numbers, strings and other items; an array counts as one
_MOST_ARRAY_ITEMS = 100_000_000  # of a larger array, this many evenly spaced ones are hashed
_MOST_MAPPED_ITEMS = 1000  # likewise of a memory-mapped array, where each may cost a read from the disk
_MOST_KEYS = 200  # of a dict whose entries are hashed one by one
_DAY_SECONDS = 86_400
_HANDLES = (
    *("ctypes.", "_ctypes.", "subprocess.", "socket.", "tempfile.", "logging.", "weakref.", "mpi4py.", "random."),
    *("threading.", "_thread.", "queue.", "multiprocessing.", "concurrent.", "numpy.random."),
)
_RECORDS = ("es_engine.rollouts.", "gymnasium.spaces.")  # Their objects are defined by their public attributes.
_WITHOUT_EFFECT = ("NOP", "EXTENDED_ARG", "RESUME")


@dataclass
class Digests:
    """What a walk through some objects has found."""

    values: dict[str, str] = field(default_factory=dict)  # a hash for each object, variable and `function()`, by name
    modules: list[Path] = field(default_factory=list)  # the user's modules that were reached
    script: Path | None = None  # the file of `__main__`, if it was reached
    texts: list[str] = field(default_factory=list)  # the strings, some of which may name files
    has_handle: bool = False


def digests_of(objects: Mapping[str, Any], *, exact: bool = False) -> Digests:
    """Hash each object under its name. Line numbers, comments and docstrings do not count.

    What a module of the user's defines counts by its name, and an absolute path by its last part, so that a project
    may move. With `exact`, those definitions are followed too, and paths count in full, except a scratch folder.
    """
    walk = _Walk(exact)
    for name, thing in objects.items():
        walk.add(name, thing)
    return walk.found


def attributes_of(thing: Any) -> dict[str, Any]:
    """Those of a module, a class or an object of the user's, without what Python adds. Any other object has none."""
    kind = type(thing)
    is_record = issubclass(kind, SimpleNamespace | argparse.Namespace)
    if not is_record and not _is_users(thing if issubclass(kind, ModuleType | type) else kind):
        return {}
    try:
        items = list(object.__getattribute__(thing, "__dict__").items())  # A proxy may answer any `getattr`.
    except AttributeError:
        return {}
    return {name: each for name, each in items if not name.startswith(("__", "_abc_")) or type(each) is FunctionType}


def entries_of(thing: Any) -> dict[str, Any]:
    """Those of a small dict whose keys are names, such as a config. Any other object has none."""
    is_config = type(thing) is dict and len(thing) <= _MOST_KEYS and all(type(key) is str for key in thing)
    return thing if is_config else {}


class _Walk:
    """Reduces each object to an outline: something whose `repr` is the same in any process."""

    def __init__(self, exact: bool) -> None:
        self.found = Digests()
        self._exact = exact
        self._seen: dict[int, tuple[object, Any]] = {}  # the outlines by id; holding the object keeps its id taken
        self._values_left = _MOST_VALUES

    def add(self, name: str, thing: Any) -> None:
        is_scratch = self._exact and issubclass(type(thing), str | PurePath) and _is_scratch_folder(str(thing))
        is_start_time = type(thing) is float and 0 <= time.time() - thing < _DAY_SECONDS
        self._store(name, None if is_scratch or is_start_time else self._outline(name, thing))

    def _store(self, name: str, outline: object) -> None:
        self.found.values[name] = _hash((self.found.values.get(name), outline))  # Two things may have one name.

    def _outline(self, name: str, thing: Any) -> object:
        self._values_left -= 1
        kind = type(thing)
        if issubclass(kind, str | PurePath):
            self.found.texts.append(str(thing))
            return os.path.basename(thing) if os.path.isabs(thing) and not self._exact else str(thing)
        if issubclass(kind, int | float | complex | bytes | NoneType):
            return _hash(thing) if kind is bytes else thing
        if self._values_left < 0:
            return ...
        if id(thing) not in self._seen:
            self._seen[id(thing)] = (..., thing)  # It may contain itself.
            try:
                self._seen[id(thing)] = (_hash(self._object_outline(name, thing)), thing)
            except Exception:  # An object can refuse to be looked at in any way.
                self.found.has_handle = True
                self._seen[id(thing)] = (kind.__name__, thing)
        return self._seen[id(thing)][0]

    def _object_outline(self, name: str, thing: Any) -> object:
        if type(thing) in (list, tuple):
            return [len(thing), *(self._outline(name, item) for item in thing[: self._values_left])]
        if isinstance(thing, ModuleType):
            self._note_module(thing)
            return thing.__name__
        if isinstance(thing, FunctionType):
            return self._function_outline(name, thing)
        if isinstance(thing, type):
            return self._class_outline(name, thing)
        numpy = sys.modules.get("numpy")
        if numpy is not None and type(thing) in (numpy.ndarray, numpy.memmap) and not thing.dtype.hasobject:
            step = 1 + thing.size // (_MOST_MAPPED_ITEMS if type(thing) is numpy.memmap else _MOST_ARRAY_ITEMS)
            items = thing.ravel() if step == 1 else thing.flat[::step]
            return thing.shape, str(thing.dtype), zlib.crc32(numpy.ascontiguousarray(items).view("u1"))
        if attributes := attributes_of(thing):  # Each has its own hash, so that a counter does not hide the data.
            for key, value in attributes.items():
                self.add(f"{name}.{key}", value)
            return self._outline(name, [type(thing), list(attributes)])
        return self._outline(name, _contents(thing))

    def _function_outline(self, name: str, function: FunctionType) -> object:
        home = sys.modules.get(function.__globals__.get("__name__", "__main__"))
        if home is not None and not _is_users(home):  # A library's closure may hold the user's function or data.
            return function.__qualname__, self._outline(name, [vars(function), enclosed_variables(function)])
        if self._counts_by_name(function, home):
            return function.__module__, function.__qualname__
        for variable, value in dict(_variables_read(function)).items():
            self.add(variable, value)
        for code in nested_code(function.__code__):
            self.found.texts += [constant for constant in code.co_consts if isinstance(constant, str)]
            for step in dis.get_instructions(code):
                if step.opname == "IMPORT_NAME":
                    self.found.modules += module_files(step.argval, [])
        defaults = self._outline(name, [function.__defaults__, function.__kwdefaults__])
        short_name = function.__qualname__.rpartition("<locals>.")[2]
        self._store(f"{short_name}()", (_code_outline(function.__code__), defaults))
        return short_name

    def _class_outline(self, name: str, cls: type) -> object:
        if not _is_users(cls) or self._counts_by_name(cls, sys.modules.get(cls.__module__)):
            return cls.__module__, cls.__qualname__
        for key, value in attributes_of(cls).items():
            self.add(f"{cls.__name__}.{key}", value)
        return self._outline(name, [cls.__bases__, list(attributes_of(cls))])

    def _counts_by_name(self, definition: Any, home: ModuleType | None) -> bool:
        if home is None:
            return False
        self._note_module(home)
        return not self._exact and home.__name__ != "__main__" and "<" not in definition.__qualname__

    def _note_module(self, module: ModuleType) -> None:
        file = file_of(module)
        if module.__name__ == "__main__":
            self.found.script = file
        elif file is not None:
            self.found.modules += [*module_files(module.__name__, []), file]


def _contents(thing: Any) -> Any:
    """What defines a container or a library's object: as a rule, what its pickle would be made from."""
    kind = type(thing)
    if isinstance(thing, io.IOBase) or any(_is_from(base, _HANDLES) for base in kind.__mro__):
        raise TypeError("it belongs to one process, or changes with every use")
    if kind in (dict, MappingProxyType):
        return list(thing.items())
    if kind in (set, frozenset):
        return sorted(thing, key=repr)
    if kind is MethodType:
        return [thing.__func__, thing.__self__]
    if kind is property:
        return thing.fget
    if _is_from(kind, _RECORDS):
        return [kind, {key: value for key, value in vars(thing).items() if not key.startswith("_")}]
    if hasattr(thing, "__wrapped__"):  # such as a static method, or a function that Numba compiles
        return thing.__wrapped__
    if hasattr(kind, "get_weights"):  # The pickle of a Keras model holds the time.
        return thing.get_weights()
    if _is_from(kind, ("torch.",)) and hasattr(kind, "numpy"):  # That of a tensor holds an address.
        return thing.detach().cpu().numpy()
    reduced = copyreg.dispatch_table[kind](thing) if kind in copyreg.dispatch_table else thing.__reduce_ex__(4)
    return reduced if type(reduced) is str else [list(each) if isinstance(each, Iterator) else each for each in reduced]


def _code_outline(code: CodeType) -> object:
    """The instructions with their arguments, where a jump counts instructions and not bytes."""
    positions = {}
    steps: list[dis.Instruction] = []
    for step in dis.get_instructions(code):
        positions[step.offset] = len(steps)
        if step.opname not in _WITHOUT_EFFECT:
            steps.append(step)
    outline = []
    for step in steps:
        argument = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if step.opcode in dis.hasjrel:
            argument = positions.get(argument)
        elif isinstance(argument, CodeType):
            argument = _code_outline(argument)
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        outline.append((step.opname, argument))
    return outline


def _variables_read(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The global and enclosing variables that a function reads, but not those that it assigns, such as a counter.

    Of `config["mass"]` or `config.mass` only that entry counts, as the others may be settings of the search.
    """
    scopes = {"LOAD_GLOBAL": function.__globals__, "LOAD_DEREF": enclosed_variables(function)}
    steps = [step for code in nested_code(function.__code__) for step in dis.get_instructions(code)]
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for step, following in itertools.pairwise(steps):
        name = step.argval
        if step.opname not in scopes or name not in scopes[step.opname] or name in assigned:
            continue
        value = scopes[step.opname][name]
        key = following.argval
        is_module_or_data = not callable(value) and following.opname in ("LOAD_ATTR", "LOAD_METHOD")
        if following.opname == "LOAD_CONST" and type(value) is dict and type(key) is str and key in value:
            yield f"{name}[{key!r}]", value[key]
        elif is_module_or_data and key in attributes_of(value):
            yield f"{name}.{key}", attributes_of(value)[key]
            if type(value) is ModuleType:
                yield name, value
        elif entries := entries_of(value):
            yield name, list(entries)
            yield from ((f"{name}[{each!r}]", entry) for each, entry in entries.items())
        else:
            yield name, value


def enclosed_variables(function: FunctionType) -> dict[str, Any]:
    """Those that have been assigned."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != CellType()}


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _is_users(definition: ModuleType | type) -> bool:
    """Whether it is the script, a notebook or a module of the user's, or a class from one of those."""
    module = definition if isinstance(definition, ModuleType) else sys.modules.get(definition.__module__)
    return module is None or module.__name__ == "__main__" or file_of(module) is not None


def _is_scratch_folder(path: str) -> bool:
    """Whether it is empty or temporary. Each process usually has its own."""
    if not os.path.isdir(path) or not os.access(path, os.R_OK):
        return False
    parent, name = os.path.split(path)
    return parent == tempfile.gettempdir() or name.startswith("tmp") or not os.listdir(path)


def _is_from(cls: type, packages: tuple[str, ...]) -> bool:
    return f"{cls.__module__}.".startswith(packages)


def _hash(outline: object) -> str:
    data = outline if type(outline) is bytes else ascii(outline).encode()
    return hashlib.sha256(data).hexdigest()[:16]
