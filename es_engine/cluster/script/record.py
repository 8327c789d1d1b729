"""The master's side: the hashes, and the values for a child that asks."""

import copy
import io
import linecache
import marshal
import os
import pickle
import re
import sys
import traceback
import warnings
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from es_engine.digests import attributes_of, digests_of, entries_of
from es_engine.user_modules import is_users, users_modules

_WITHOUT_SHARING = 2  # marshal's last format in which the bytes depend only on the value
_ASSIGNED = re.compile(r"""(?:(?<!self)\.|\[["'])(\w+)(?:["']\])?\s*=(?!=)""")  # an attribute or a key
_CALLED_WITH_ARGUMENTS = re.compile(r"(?<!def )\b(\w+)\(\s*[^\s)]")


class MastersValue(NamedTuple):
    """What a child is told of one variable, attribute or key."""

    number: int  # by which to ask for the value
    hashes: object
    kind: str  # the name of its type
    parts: dict[str, "MastersValue"]


class ScriptRecord(NamedTuple):
    """What a child is sent."""

    arguments: list[str]  # `sys.argv`, which a module may read as it is imported
    files: dict[str, str]  # of the user's modules, by name
    variables: dict[str, dict[str, MastersValue]]  # by module
    registry: dict[str, MastersValue]  # Gymnasium's, by id
    chosen: set[str]  # the names that the script assigns, and the functions that it calls with arguments


class ScriptState:
    """Make it before the engine runs any of the user's code, because each worker repeats what that code does."""

    def __init__(self) -> None:
        self._values: list[Any] = []
        self._described: dict[tuple[int, bool], MastersValue] = {}  # by id, as many modules may import one value
        source = _callers_source()
        self._chosen = {*_ASSIGNED.findall(source), *_CALLED_WITH_ARGUMENTS.findall(source)}
        self._modules = {name: sys.modules[name] for name in users_modules() if sys.modules[name].__name__ == name}
        self._specs = dict(_registry())
        with warnings.catch_warnings(action="ignore"):  # Some objects warn when they are looked at.
            self._variables = {name: self._describe(attributes_of(module)) for name, module in self._modules.items()}
            self._ids = self._describe({name: _portable(spec) for name, spec in self._specs.items()})

    def record(self) -> ScriptRecord:
        """Without the modules and ids that an import has replaced since, as a worker's import will too."""
        names = [name for name, module in self._modules.items() if sys.modules.get(name) is module]
        return ScriptRecord(
            arguments=list(sys.argv),
            files={name: str(self._modules[name].__file__) for name in names},
            variables={name: self._variables[name] for name in names},
            registry={name: each for name, each in self._ids.items() if _registry().get(name) is self._specs[name]},
            chosen=self._chosen,
        )

    def pickled(self, number: int) -> bytes | None:
        """None for a value that cannot be sent."""
        value = self._values[number]
        if type(value) is FunctionType and hasattr(value, "__wrapped__"):  # Its name leads to the wrapped function.
            value = FunctionType(value.__code__, value.__globals__, None, value.__defaults__, value.__closure__)
            value.__kwdefaults__ = self._values[number].__kwdefaults__
        elif type(value) is FunctionType:
            value = _WithCode(value)
        file = io.BytesIO()
        try:
            _Pickler(file).dump(value)
        except Exception:  # An object can refuse to be pickled in any way.
            return None
        return file.getvalue()

    def _describe(self, values: dict[str, Any], with_parts: bool = True) -> dict[str, MastersValue]:
        return {name: self._describe_one(value, with_parts) for name, value in values.items()}

    def _describe_one(self, value: Any, with_parts: bool) -> MastersValue:
        key = (id(value), with_parts)
        if key not in self._described:
            parts = self._describe(parts_of(value), with_parts=False) if with_parts else {}
            self._described[key] = MastersValue(len(self._values), hashes_of(value), type(value).__name__, parts)
            self._values.append(value)
        return self._described[key]


def hashes_of(value: Any) -> object:
    digests = digests_of({"": value})
    code = marshal.dumps(value.__code__, _WITHOUT_SHARING) if type(value) is FunctionType else None
    return digests_of({"": [digests.values, digests.texts, code]}, exact=True).values


def parts_of(value: Any) -> dict[str, Any]:
    """The attributes or items of a class, an object or a dict, which can be set one by one."""
    return {} if type(value) is ModuleType else entries_of(value) or attributes_of(value)


class _WithCode:
    """Arrives as the function, with the code that the master runs. Its file may have been edited since the import."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return _set_code, (self._function, self._function.__code__)


def _set_code(function: FunctionType, code: CodeType) -> FunctionType:
    function.__code__ = code
    return function


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Refuses what would arrive as something else: a copy of a file's contents, or a pointer to nothing."""

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, io.IOBase) or kind.__name__ == "memmap" or kind.__module__ in ("ctypes", "tempfile"):
            raise pickle.PicklingError(kind)
        return super().reducer_override(value)


def _callers_source() -> str:
    """That of the user's files which have called the engine, of a notebook's cells, and of `python -c`."""
    files = {frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)}
    lines = [
        line for file in filter(os.path.isfile, files) if is_users(Path(file)) for line in linecache.getlines(file)
    ]
    cells = getattr(sys.modules["__main__"], "_ih", [])
    return "\n".join([*lines, *cells, *sys.orig_argv])


def _registry() -> dict[str, Any]:
    return getattr(sys.modules.get("gymnasium"), "registry", {})


def _portable(spec: Any) -> Any:
    """A child has no script in which to look up an entry point such as `__main__:Valve`."""
    module, _, name = str(spec.entry_point).partition(":")
    if module == "__main__":
        spec = copy.copy(spec)
        spec.entry_point = getattr(sys.modules[module], name, spec.entry_point)
    return spec
