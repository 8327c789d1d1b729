"""Hashes of Python values that are equal in any two processes in which the values are equal.

A pickle will not do: its bytes depend on which objects are shared and on the order of sets, it names a function without
its code, and many values have none.
"""

import copyreg
import dis
import functools
import hashlib
import io
import marshal
import pickle
import sys
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from es_engine.user_modules import file_of

_SCALARS = {type(None), bool, int, float, complex, str, bytes}
_MOST_OBJECTS = 200_000  # that one digest looks at, which takes about half a second
_MOST_ARRAY_BYTES = 1 << 30  # A larger array is sampled, as it may be a file that is mapped into memory.
_SAMPLES = 10_000
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
_MOST_VARIABLES = 20_000
_FORMAT_WITHOUT_SHARING = 2  # of marshal
# The objects of these packages belong to one process, or change with every use.
_HANDLE_PACKAGES = (
    *("ctypes", "_ctypes", "_cffi_backend", "subprocess", "socket", "tempfile", "logging", "weakref", "mpi4py"),
    *("threading", "_thread", "queue", "multiprocessing", "concurrent", "random", "numpy.random"),
)
_WRAPPER_PACKAGES = ("functools", "numba")  # Their wrappers of a function only make it faster.


def is_users(definition: FunctionType | type | ModuleType) -> bool:
    """Whether it was written in the script, a notebook, or a module of the user's."""
    if isinstance(definition, FunctionType):
        return is_users_namespace(definition.__globals__)  # `functools.wraps` changes `__module__`
    module = sys.modules.get(definition.__module__) if isinstance(definition, type) else definition
    return is_users_namespace(getattr(module, "__dict__", {}))


def is_users_namespace(namespace: dict[str, Any]) -> bool:
    name = namespace.get("__name__", "__main__")
    return name == "__main__" or file_of(sys.modules.get(name)) is not None


def attributes(owner: type | ModuleType) -> dict[str, Any]:
    """The attributes that the author wrote, without those that Python adds."""
    items = list(vars(owner).items())
    return {name: value for name, value in items if not name.startswith("__") or isinstance(value, FunctionType)}


class Digest:
    """The hash of a value. A handle, such as an open file, a lock or a random generator, counts only by its type."""

    def __init__(self, value: Any, on_scalar: Callable[[Any], None] | None = None) -> None:
        self.size = 0  # roughly, in bytes
        self.has_handle = False
        self._on_scalar = on_scalar
        self._hash = hashlib.sha256()
        self._open: set[int] = set()  # the ids of the objects that contain the current one
        self.objects = 0
        self._add(value)
        self.text = self._hash.hexdigest()[:32]

    @property
    def is_complete(self) -> bool:
        """False for a value that consists of too many objects to look at them all."""
        return self.objects <= _MOST_OBJECTS

    def _write(self, scalars: Any) -> None:
        data = marshal.dumps(scalars, _FORMAT_WITHOUT_SHARING)
        self.size += len(data)
        self._hash.update(data)

    def _add(self, value: Any) -> None:
        self.objects += 1
        try:
            self._add_unguarded(value)
        except Exception:  # An object can refuse to be looked at in any way.
            self.has_handle = True

    def _add_unguarded(self, value: Any) -> None:
        if isinstance(value, PurePath):
            value = str(value)
        if type(value) in _SCALARS:
            self._write(value)
            if self._on_scalar is not None:
                self._on_scalar(value)
        elif self.is_complete and id(value) not in self._open:
            self._open.add(id(value))
            try:
                self._add_object(value)
            finally:
                self._open.remove(id(value))

    def _add_object(self, value: Any) -> None:
        kind = type(value)
        self._write(kind.__name__)
        numpy = sys.modules.get("numpy")
        if kind in (list, tuple):
            self._add_items(value)
        elif kind in (dict, MappingProxyType):
            self._add_items(list(value))
            self._add_items(list(value.values()))
        elif kind in (set, frozenset):
            self._add_items(sorted(value, key=repr))
        elif numpy is not None and kind in (numpy.ndarray, numpy.memmap):
            self._add_array(value)
        elif kind is CodeType:  # without its file and its lines
            self._add_items([value.co_code, value.co_names, value.co_consts])
        elif kind is FunctionType:
            self._add_function(value)
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, ModuleType):
            self._write(value.__name__)
        else:
            self._add_items(self._contents(value))

    def _add_items(self, items: Collection[Any]) -> None:
        self._write(len(items))
        if len(items) > _SAMPLES and _SCALARS.issuperset(map(type, items)):
            self._write(items)
            return
        for item in items:
            self._add(item)

    def _add_array(self, array: Any) -> None:
        self._write((str(array.dtype), array.shape))
        self.size += array.nbytes
        if array.dtype.hasobject:
            self._add(array.tolist())
            return
        if array.nbytes > _MOST_ARRAY_BYTES:
            array = array.flat[:: max(1, array.size // _SAMPLES)]
        self._write(zlib.crc32(array.ravel().view("u1")))

    def _add_function(self, function: FunctionType) -> None:
        if not is_users(function) and function.__closure__ is None:
            self._write((function.__module__, function.__qualname__))
            return
        self._add_items([function.__code__, function.__defaults__, function.__kwdefaults__])
        self._add_items([vars(function), _closure(function)])

    def _add_class(self, cls: type) -> None:
        self._write((cls.__module__, cls.__qualname__))

    def _contents(self, value: Any) -> list[Any]:
        """What defines any other object: as a rule, what its pickle would be made from."""
        kind = type(value)
        if isinstance(value, io.IOBase) or any(_is_in(base.__module__, _HANDLE_PACKAGES) for base in kind.__mro__):
            self.has_handle = True
            return []
        if hasattr(kind, "get_weights"):  # The pickle of a Keras model holds the time.
            return [value.get_weights()]
        if hasattr(kind, "detach") and hasattr(kind, "numpy"):  # That of a PyTorch tensor holds an address.
            return [value.detach().cpu().numpy()]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, functools.cached_property):
            return [value.func]
        is_wrapper = isinstance(value, staticmethod | classmethod) or _is_in(kind.__module__, _WRAPPER_PACKAGES)
        if is_wrapper and hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
        reducer = copyreg.dispatch_table.get(kind)
        reduced = value.__reduce_ex__(pickle.DEFAULT_PROTOCOL) if reducer is None else reducer(value)
        if isinstance(reduced, str):
            return [reduced]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]


class Dependencies(Digest):
    """What calling a value depends on: `code` is the user's code that it reaches, and `variables` what that code reads.

    `text` is the hash of the value's own data. All three are hashes, and `variables` has one for each name.
    """

    def __init__(self, value: Any, on_scalar: Callable[[Any], None] | None = None) -> None:
        self._definitions: dict[Any, None] = {}  # an ordered set of the functions and classes that were reached
        self._unread: list[tuple[str, Any]] = []
        super().__init__(value, on_scalar)
        self.variables: dict[str, str] = {}
        self._scalar_names: list[str] = []
        read: dict[tuple[str, int], Any] = {}  # It holds each variable, so that its id is not used again.
        while self._unread and len(read) < _MOST_VARIABLES:
            name, variable = self._unread.pop()
            if (name, id(variable)) not in read:
                read[name, id(variable)] = variable
                self.variables[name] = self._hash_of([self.variables.get(name), variable])
                if issubclass(type(variable), int | float | str):
                    self._scalar_names.append(name)
        self.code = self._hash_of([each.__code__ for each in self._definitions if isinstance(each, FunctionType)])

    def constants(self) -> set[str]:
        """Those of the variables that are numbers or strings, and that the code never assigns to."""
        assigned = set()
        for definition in self._definitions:
            if isinstance(definition, FunctionType):
                assigned |= _assigned_in(definition.__code__)
        return {name for name in self._scalar_names if name.rpartition(".")[2] not in assigned}

    def _hash_of(self, value: Any) -> str:
        self._hash = hashlib.sha256()
        self.objects = 0
        self._add(value)
        return self._hash.hexdigest()[:32]

    def _add_function(self, function: FunctionType) -> None:
        if not is_users(function):
            super()._add_function(function)
        elif function not in self._definitions:
            self._definitions[function] = None
            names = _names_in(function.__code__)
            variables = _named(function.__globals__, names) | _closure(function) | vars(function)
            variables[f"the defaults of {function.__name__}"] = (function.__defaults__, function.__kwdefaults__)
            self._read_later(variables, names)

    def _read_later(self, variables: dict[str, Any], names: list[str], prefix: str = "") -> None:
        """Of a module of the user's, the code can read only the attributes that it names."""
        for name, value in variables.items():
            if not (type(value) is ModuleType and is_users(value)):
                self._unread.append((prefix + name, value))
            elif name not in prefix.split("."):  # Two modules may import each other.
                self._read_later(_named(vars(value), names), names, f"{prefix}{name}.")

    def _add_class(self, cls: type) -> None:
        if not is_users(cls):
            super()._add_class(cls)
        elif cls not in self._definitions:
            self._definitions[cls] = None
            self._read_later(attributes(cls) | {"__bases__": cls.__bases__}, [], f"{cls.__name__}.")

    def _contents(self, value: Any) -> list[Any]:
        """Each attribute of the user's object is a variable, so that a counter in it does not hide its data."""
        contents = super()._contents(value)
        state = getattr(value, "__dict__", None)
        if not state or not is_users(type(value)):
            return contents
        is_pickled_as_usual = any(part is state for part in contents)
        if is_pickled_as_usual:
            self._read_later(dict(state), [], f"{type(value).__name__}.")
        return [part for part in contents if part is not state]


def _names_in(code: CodeType) -> list[str]:
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _names_in(constant)
    return names


def _assigned_in(code: CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname in _STORES}
    return names.union(*(_assigned_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)))


def _named(namespace: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: namespace[name] for name in names if name in namespace and not name.startswith("__")}


def _closure(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # It has not been assigned yet.
            continue
    return variables


def _is_in(module: str, packages: tuple[str, ...]) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)
