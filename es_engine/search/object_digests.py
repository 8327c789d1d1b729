"""Hashes of the functions, classes and values that a script or a notebook passes, and of all that they use.

A script's file also holds the call that starts the search, and a notebook has no file. So the objects are hashed.
"""

import argparse
import dis
import enum
import functools
import hashlib
import itertools
import os
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from es_engine.user_modules import file_of, is_users, module_files

_MOST_VALUES = 100_000  # numbers, strings and other items; an array counts as one
_DEEPEST = 30
_MOST_ARRAY_ITEMS = 4_000_000  # of a larger array, this many evenly spaced ones are hashed
_PLAIN_TYPES = (bool, int, float, complex, bytes, range, slice, np.generic, types.NoneType)
_LIBRARIES_WITH_PLAIN_OBJECTS = ("es_engine.rollouts.", "gymnasium.spaces.")  # a task, an episode function, a space
_WITHOUT_EFFECT = ("NOP", "EXTENDED_ARG", "RESUME")
_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_WRITES = ("STORE_GLOBAL", "STORE_DEREF")


class ObjectDigests:
    """Walks through objects. It calls none of them, and takes only the arrays of a library's object."""

    def __init__(self, objects: Mapping[str, Any]) -> None:
        self.digests: dict[str, str] = {}  # of each function, class and variable, by its name in the user's code
        self.modules: list[Path] = []  # the user's importable modules that the objects use
        self.script: Path | None = None  # the file of `__main__`, if it defines one of them
        self.texts: list[str] = []  # their strings, some of which may name files
        self._outlines: dict[int, tuple[object, Any]] = {}  # by id; holding the object keeps its id taken
        self._values_left = _MOST_VALUES
        self._depth = 0
        for label, thing in objects.items():
            self._add(label, thing)

    def _add(self, label: str, thing: Any) -> None:
        """Give a variable a digest of its own, so that a message can name it."""
        self._store(label, self._outline(label, thing))

    def _store(self, label: str, outline: object) -> None:
        while label in self.digests:  # two things may have one name
            label += "'"
        self.digests[label] = _digest(outline)

    def _outline(self, label: str, thing: Any) -> object:
        """Something whose `repr` is the same in any process."""
        self._values_left -= 1
        if isinstance(thing, _PLAIN_TYPES):
            return thing.item() if isinstance(thing, np.generic) else thing
        if isinstance(thing, str | Path):
            self.texts.append(str(thing))
            return os.path.basename(thing) if os.path.isabs(thing) else str(thing)  # a project may be moved
        if self._values_left < 0 or self._depth > _DEEPEST:
            return ...
        self._depth += 1
        try:
            return self._outline_of_object(label, thing)
        except Exception:  # a user's object can fail in any way, and that must not end the search
            return type(thing).__name__
        finally:
            self._depth -= 1

    def _outline_of_object(self, label: str, thing: Any) -> object:
        if isinstance(thing, list | tuple):
            return [len(thing), *(self._outline(label, item) for item in thing[: max(self._values_left, 0)])]
        if isinstance(thing, set | frozenset):
            return sorted(repr(item) for item in thing if isinstance(item, (str, *_PLAIN_TYPES)))
        if isinstance(thing, dict):
            return self._outline(label, list(thing.items()))
        if isinstance(thing, np.ndarray):
            return self._outline(label, thing.tolist()) if thing.dtype.hasobject else _array_outline(thing)
        if isinstance(thing, enum.Enum):
            return self._outline(label, thing.value)
        if isinstance(thing, types.ModuleType):
            self._note_module(thing)
            return thing.__name__
        if isinstance(thing, functools.partial):
            return self._outline(label, (thing.func, thing.args, thing.keywords))
        if isinstance(thing, types.MethodType):
            return self._outline(label, (thing.__func__, thing.__self__))
        if isinstance(thing, staticmethod | classmethod):
            return self._outline(label, thing.__func__)
        if isinstance(thing, property):
            return self._outline(label, thing.fget)
        if isinstance(thing, np.ufunc | types.BuiltinFunctionType):
            return thing.__name__
        if id(thing) not in self._outlines:
            self._outlines[id(thing)] = (..., thing)  # it may refer to itself
            self._outlines[id(thing)] = (_digest(self._outline_with_parts(label, thing)), thing)
        return self._outlines[id(thing)][0]

    def _outline_with_parts(self, label: str, thing: Any) -> object:
        if isinstance(thing, type):
            return self._class_outline(label, thing)
        if isinstance(thing, types.FunctionType):
            return self._function_outline(label, thing)
        return self._instance_outline(label, thing)

    def _function_outline(self, label: str, function: types.FunctionType) -> object:
        if self._is_importable(function):
            return function.__qualname__
        home = function.__globals__.get("__file__")
        if "__wrapped__" in vars(function) and home and not is_users(Path(home)):  # a library's decorator made it
            return self._outline(label, vars(function))
        for variable, value in dict(_variables_read(function)).items():
            self._add(variable, value)
        for code in _nested(function.__code__):
            self.texts += [constant for constant in code.co_consts if isinstance(constant, str)]
            for instruction in dis.get_instructions(code):
                if instruction.opname == "IMPORT_NAME":
                    self.modules += module_files(instruction.argval, [])
        defaults = self._outline(label, (function.__defaults__, function.__kwdefaults__))
        name = function.__qualname__.rpartition("<locals>.")[2]
        self._store(name, (code_outline(function.__code__), defaults))
        return name

    def _class_outline(self, label: str, cls: type) -> object:
        if self._is_importable(cls):
            return cls.__qualname__
        for name, member in list(vars(cls).items()):
            if not name.startswith(("__", "_abc_")) or isinstance(member, types.FunctionType):
                self._add(f"{cls.__name__}.{name}", member)
        methods = sorted(name for name, member in vars(cls).items() if isinstance(member, types.FunctionType))
        return methods, self._outline(label, cls.__bases__)

    def _instance_outline(self, label: str, thing: Any) -> object:
        cls = type(thing)
        attributes = _attributes(thing)
        if "__wrapped__" in attributes:  # such as a function that Numba compiles
            return self._outline(label, attributes["__wrapped__"])
        is_namespace = isinstance(thing, types.SimpleNamespace | argparse.Namespace)
        is_plain = is_namespace or cls.__module__.startswith(_LIBRARIES_WITH_PLAIN_OBJECTS)
        if is_plain or not _is_librarys(cls):
            for name, value in list(attributes.items()):
                if not (is_plain and name.startswith("_")):
                    self._add(f"{label}.{name}", value)
        elif cls.__module__.startswith("pandas") and hasattr(cls, "to_numpy"):
            return self._outline(label, thing.to_numpy())
        else:  # such as a sparse matrix or an interpolator
            for name, value in list(attributes.items()):
                if isinstance(value, np.ndarray):
                    self._add(f"{label}.{name}", value)
        return self._outline(label, cls)

    def _is_importable(self, thing: Any) -> bool:
        """Whether a library or one of the user's modules defines it. Such a module is then hashed as a file."""
        if _is_librarys(thing):
            return True
        if thing.__module__ == "__main__":
            self.script = file_of(sys.modules["__main__"])
            return False
        return _is_exported(thing) and self._note_module(sys.modules[thing.__module__])

    def _note_module(self, module: types.ModuleType) -> bool:
        file = None if module.__name__ == "__main__" else file_of(module)
        if file is not None:
            self.modules += [*module_files(module.__name__, []), file]
        return file is not None


def code_outline(code: types.CodeType) -> object:
    """What a function does, without its name, its docstring, and the file and lines where it was typed."""
    instructions = list(dis.get_instructions(code))
    positions = {}  # for each offset, how many instructions with an effect come before it
    kept: list[dis.Instruction] = []
    for instruction in instructions:
        positions[instruction.offset] = len(kept)
        if instruction.opname not in _WITHOUT_EFFECT:
            kept.append(instruction)
    outline = []
    for instruction in kept:
        argument = instruction.argval
        if instruction.opcode in dis.hasjrel:
            argument = positions.get(argument)
        elif instruction.opname == "KW_NAMES":  # Python 3.11 does not look this one up
            argument = code.co_consts[instruction.arg or 0]
        elif isinstance(argument, types.CodeType):
            argument = code_outline(argument)
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        outline.append((instruction.opname, argument))
    return outline


def _digest(outline: object) -> str:
    return hashlib.sha256(repr(outline).encode()).hexdigest()[:16]


def _attributes(thing: object) -> Mapping[str, Any]:
    """A user's object may answer any `getattr`."""
    try:
        attributes: Mapping[str, Any] = object.__getattribute__(thing, "__dict__")
    except AttributeError:
        slots = [each for each in vars(type(thing)).values() if isinstance(each, types.MemberDescriptorType)]
        has_slots = "__slots__" in vars(type(thing))
        return {slot.__name__: getattr(thing, slot.__name__, None) for slot in slots} if has_slots else {}
    return attributes


def _is_librarys(thing: Any) -> bool:
    """Whether a function or class comes from Python, an installed library or the engine."""
    module = sys.modules.get(thing.__module__)
    return thing.__module__ != "__main__" and module is not None and file_of(module) is None


def _is_exported(thing: Any) -> bool:
    found: Any = sys.modules.get(thing.__module__)
    for part in thing.__qualname__.split("."):
        found = _attributes(found).get(part)
    return found is thing or _attributes(found).get("__wrapped__") is thing


def _array_outline(array: np.ndarray) -> object:
    stride = 1 + array.size // _MOST_ARRAY_ITEMS
    return array.shape, array.dtype.str, hashlib.sha256(np.asarray(array).flat[::stride].tobytes()).hexdigest()


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _variables_read(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """The global and enclosing variables that a function reads, but not those that it assigns, such as a counter."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    instructions = [each for code in _nested(function.__code__) for each in dis.get_instructions(code)]
    written = {each.argval for each in instructions if each.opname in _WRITES}
    for instruction, following in itertools.pairwise(instructions):
        name = instruction.argval
        if instruction.opname not in _READS or name in written or name == "__class__":
            continue
        try:
            value = cells[name].cell_contents if instruction.opname == "LOAD_DEREF" else function.__globals__[name]
        except (KeyError, ValueError):  # a built-in, a local variable, or one that has no value yet
            continue
        yield _part_read(name, value, following)


def _part_read(name: str, value: Any, following: dis.Instruction) -> tuple[str, Any]:
    """Of `config["mass"]` or `config.mass` only that entry counts, as the others may be settings of the search."""
    key = following.argval
    if following.opname == "LOAD_CONST" and isinstance(value, dict) and isinstance(key, str) and key in value:
        return f"{name}[{key!r}]", value[key]
    is_record = not callable(value) and not isinstance(value, types.ModuleType)
    if following.opname == "LOAD_ATTR" and is_record and key in _attributes(value):
        return f"{name}.{key}", _attributes(value)[key]
    return name, value
