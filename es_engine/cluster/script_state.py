"""The master's record of what the script has set: the variables of the user's modules, and Gymnasium's registry.

A child process imports those modules afresh, and never runs the script. Nobody knows what the script has changed since
the import, so the record has a hash of every variable. script_replay.py is the child's side, which compares them.
"""

import argparse
import contextlib
import copy
import importlib
import io
import os
import pickle
import re
import sys
import warnings
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle

from es_engine.cluster.digests import Digest, attributes, is_users
from es_engine.cluster.lazy_names import lazy_names, names_that_callers_assign
from es_engine.user_modules import file_of, users_modules

_SMALL_BYTES = 16_384  # A value this small is in the record. A child asks for a larger one only if its own differs.
_LARGEST_BYTES = 2 << 30  # that a child is sent for one variable
_MOST_PARTS = 1000
_DEEPEST_PART = 4
_MOST_OBJECTS = 500_000  # After hashing so many, values are no longer taken apart.
_ADDRESSES = range(1 << 40, 1 << 48, 8)  # where 64-bit systems put the heap


class SentVariable(NamedTuple):
    """The master's value of one variable, attribute or key."""

    digest: str | None  # None if the value must be taken without a comparison
    kind: str  # the name of its type
    value: bytes | int | None  # its pickle, the number by which to ask for that, or None if it cannot be sent whole
    parts: dict[str, "SentVariable | None"] | None  # of a class, an object or a dict. Each process makes its own None.
    is_assigned: bool  # by the script, as far as can be seen
    names_process: bool  # see the function of that name


class ModuleRecord(NamedTuple):
    """One module of the user's."""

    file: str
    variables: dict[str, SentVariable | None]


class ScriptRecord(NamedTuple):
    """What a child process is sent."""

    arguments: list[str]  # `sys.argv`, which a module may read as it is imported
    modules: dict[str, ModuleRecord]
    registry: dict[str, SentVariable]  # Gymnasium's, by id


class ScriptState:
    """Make it before the engine runs any of the user's code, because each worker repeats what that code does."""

    def __init__(self) -> None:
        self._large_values: dict[int, Any] = {}  # by id
        self._objects = 0
        self._assigned = names_that_callers_assign()
        self._lazy_names: dict[str, set[str]] = {}  # by module
        files = {name: file for name, file in users_modules().items() if sys.modules[name].__name__ == name}
        self._modules = {name: sys.modules[name] for name in files}
        self._specs = dict(_registry())
        with warnings.catch_warnings(action="ignore"):  # Some objects warn when they are pickled.
            modules = {name: self._module(sys.modules[name], file) for name, file in files.items()}
            registry = {name: self._spec(spec) for name, spec in self._specs.items()}
        self._record = ScriptRecord(list(sys.argv), modules, registry)

    def record(self) -> ScriptRecord:
        """Without the modules and ids that an import has replaced since, as a worker's import will too."""
        record = self._record
        modules = {name: each for name, each in record.modules.items() if sys.modules.get(name) is self._modules[name]}
        registry = {name: each for name, each in record.registry.items() if _registry().get(name) is self._specs[name]}
        return record._replace(modules=modules, registry=registry)

    def large_value(self, number: int) -> bytes | None:
        return _pickled(self._large_values[number]) if number in self._large_values else None

    def _spec(self, spec: Any) -> SentVariable:
        """A child has no script in which to look up an entry point such as `__main__:Valve`."""
        module, _, name = str(spec.entry_point).partition(":")
        if module == "__main__":
            spec = copy.copy(spec)
            spec.entry_point = getattr(sys.modules[module], name, spec.entry_point)
        return self._variable("", spec, set(), _DEEPEST_PART)

    def _module(self, module: ModuleType, file: Path) -> ModuleRecord:
        values = {}
        for name, value in attributes(module).items():
            is_submodule = value is sys.modules.get(f"{module.__name__}.{name}", module)
            if not is_submodule:
                values[name] = value
        return ModuleRecord(str(file), self._variables(values, self._lazy_in(module.__name__), 0))

    def _lazy_in(self, module: str) -> set[str]:
        if module not in self._lazy_names:
            file = file_of(sys.modules.get(module))
            names = set() if file is None else lazy_names(file)
            self._lazy_names[module] = names - self._assigned
        return self._lazy_names[module]

    def _variables(self, values: dict[str, Any], lazy: set[str], depth: int) -> dict[str, SentVariable | None]:
        variables: dict[str, SentVariable | None] = {}
        for name, value in values.items():
            variables[name] = None
            with contextlib.suppress(Exception):  # A proxy can fail at any question, even for its class.
                is_data = isinstance(value, float) or hasattr(type(value), "__array__")
                if is_data or name not in lazy:
                    variables[name] = self._variable(name, value, lazy, depth)
        return variables

    def _variable(self, name: str, value: Any, lazy: set[str], depth: int) -> SentVariable:
        scalars: list[Any] = []
        digest = Digest(value, scalars.append)
        self._objects += digest.objects
        sent: bytes | int | None = None
        if digest.size <= _SMALL_BYTES:
            sent = _pickled(value)
        elif digest.size <= _LARGEST_BYTES:
            sent = id(value)
            self._large_values[sent] = value
        parts = None
        is_affordable = isinstance(value, type) or self._objects < _MOST_OBJECTS
        if is_affordable and depth < _DEEPEST_PART and (values := parts_of(value)) is not None:
            cls = value if isinstance(value, type) else type(value)
            parts = self._variables(values, lazy | self._lazy_in(cls.__module__), depth + 1)
        is_assigned = name in self._assigned
        text = None if is_assigned and not digest.is_complete else digest.text
        return SentVariable(text, type(value).__name__, sent, parts, is_assigned, names_process(scalars))


def _registry() -> dict[str, Any]:
    return getattr(sys.modules.get("gymnasium"), "registry", {})


def names_process(scalars: list[Any]) -> bool:
    """Whether one of them seems to hold this process's id, or an address in its memory."""
    pid = os.getpid()
    pid_in_text = re.compile(rf"(?<!\d){pid}(?!\d)")
    if any(each == pid or each in _ADDRESSES for each in scalars if type(each) is int):
        return True
    return any(pid_in_text.search(each) for each in scalars if type(each) is str)


def parts_of(value: Any) -> dict[str, Any] | None:
    """The attributes or items that can be set one by one, or None for a value that is only ever replaced."""
    parts: dict[Any, Any] | None = None
    if isinstance(value, type):
        parts = attributes(value) if is_users(value) else None
    elif isinstance(value, dict):
        parts = value
    elif isinstance(value, SimpleNamespace | argparse.Namespace) or is_users(type(value)):
        parts = getattr(value, "__dict__", None)
    if parts is None or len(parts) > _MOST_PARTS or not all(type(name) is str for name in parts):
        return None
    return dict(parts)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends `root` by its code if it is a function. Its name would lead to the function that it is to replace."""

    def __init__(self, file: io.BytesIO, root: Any) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._root = root

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, io.IOBase) or type(value).__module__ in ("ctypes", "tempfile", "subprocess"):
            raise pickle.PicklingError("a copy would not be the same file, library or process")
        if value is not self._root or not isinstance(value, FunctionType) or not is_users(value):
            return super().reducer_override(value)
        module = value.__globals__.get("__name__", "__main__")
        if module == "__main__":
            return super().reducer_override(_unnamed_copy(value))
        names = ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__")
        state = {name: getattr(value, name) for name in names}
        return _function_in, (module, value.__code__, value.__closure__), (None, state)


def _unnamed_copy(function: FunctionType) -> FunctionType:
    new = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    new.__kwdefaults__ = function.__kwdefaults__
    vars(new).update(vars(function))
    return new


def _function_in(module: str, code: Any, closure: Any) -> FunctionType:
    return FunctionType(code, vars(importlib.import_module(module)), closure=closure)


def _pickled(value: Any) -> bytes | None:
    file = io.BytesIO()
    try:
        _Pickler(file, value).dump(value)
    except Exception:  # An object can refuse to be pickled in any way.
        return None
    return file.getvalue()
