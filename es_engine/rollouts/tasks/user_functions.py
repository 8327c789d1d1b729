"""A user's functions as Numba compiles them, together with the functions that they call.

Numba's options apply to one function, and not to its callees. So each is copied, and the copies call each other.
"""

import dis
import inspect
import sys
from collections.abc import Iterator, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

from es_engine.digests import digests_of, enclosed_variables, nested_code
from es_engine.errors import UsageError
from es_engine.user_modules import file_of
from es_native.checked_compiler import CheckedCompiler
from es_native.numba_internals import has_fixed_signatures, has_overload

_LIBRARIES = frozenset({"numpy", "numba", *sys.stdlib_module_names})  # Numba has its own version of their functions
_RANDOM_MODULES = ("random", "numpy.random")


def check_function(owner: str, name: str, parameters: tuple[str, ...], value: Any) -> Any:
    """Refuse what is not a function of these parameters. `owner` is the class that it was given to."""
    function = without_jit(value)
    expected = f"a {owner}'s {name} must be a function of ({', '.join(parameters)})"
    if not inspect.isfunction(function):
        raise UsageError(f"{expected}, got {function!r:.200}")
    signature = inspect.signature(function)
    try:
        signature.bind(*parameters)
    except TypeError:
        raise UsageError(f"{expected}, got {function.__name__}{signature}") from None
    return value


def without_jit(function: Any) -> Any:
    """The Python function, whether or not the user has decorated it with `numba.njit`."""
    return getattr(function, "py_func", function)


class UserFunctions:
    """Some functions by name, with all the functions and constants that they can reach."""

    def __init__(self, functions: Mapping[str, Any]) -> None:
        self._roots = {name: without_jit(function) for name, function in functions.items()}
        self._functions: list[Any] = []  # each is plain or jitted
        self._constants: list[Any] = []
        self._is_hashable = True
        self.random_function: Any = None  # one that draws from NumPy's or Python's own generator
        self._outline = [(name, self._visit(function, function)) for name, function in self._roots.items()]

    def digest(self) -> str | None:
        """A hash of all that the machine code depends on, line numbers included. None if some of it has no hash."""
        digests = digests_of({"functions": [self._outline, self._constants]}, exact=True)
        if digests.has_handle or not self._is_hashable:
            return None
        return "".join(digests.values.values())

    def jitted(self, checks_indices: bool, key: str = "") -> dict[str, Any]:
        """The functions, ready to compile. Code that will be kept under a `key` gets its own symbols and arrays."""
        copies = _Copies(checks_indices, key)
        return {name: copies.of(function, function) for name, function in self._roots.items()}

    def _visit(self, value: Any, reader: Any) -> object:
        """Outline a value that the function `reader` names."""
        if _is_users_function(value):
            return self._visit_function(value)
        if isinstance(value, ModuleType):
            return self._visit_module(value, reader)
        if isinstance(value, tuple) and any(map(callable, value)):
            self._is_hashable = False
        if getattr(value, "__module__", None) in ("random", "numpy.random", "numpy.random.mtrand"):
            self.random_function = reader
        if callable(value) and not _is_from_library(value) and not _is_plain_class(value):
            self._is_hashable = False  # such as a jitclass, or another package's function with an `overload`
        self._constants.append(value)
        return None

    def _visit_function(self, function: Any) -> object:
        for index, seen in enumerate(self._functions):
            if seen is function:
                return index
        self._functions.append(function)
        plain = without_jit(function)
        defaults = [self._visit(each, plain) for each in plain.__defaults__ or ()]
        variables = [(name, self._visit(each, plain)) for name, each in _variables(plain).items()]
        codes = [_code_outline(code) for code in nested_code(plain.__code__)]
        return codes, defaults, variables, repr(_own_options(function)), repr(_signatures(function))

    def _visit_module(self, module: ModuleType, reader: Any, parents: tuple[ModuleType, ...] = ()) -> object:
        draws_from_numpy = module.__name__ == "numpy" and "random" in _names(reader)
        if draws_from_numpy or module.__name__ in _RANDOM_MODULES:
            self.random_function = reader
        if _is_from_library(module) or module in parents:
            return module.__name__
        outline = []
        for name, value in _attributes(module, reader).items():
            if isinstance(value, ModuleType):
                outline.append((name, self._visit_module(value, reader, (*parents, module))))
            else:
                outline.append((name, self._visit(value, reader)))
        return outline


class _Copies:
    """Makes one jitted copy of each function."""

    def __init__(self, checks_indices: bool, key: str) -> None:
        self._checks_indices = checks_indices
        self._key = key
        self._copies: dict[Any, Any] = {}

    def of(self, value: Any, reader: Any) -> Any:
        """What the copy of the function `reader` gets in place of a value that it names."""
        if isinstance(value, ModuleType) and not _is_from_library(value):
            return self._module(value, reader)
        if self._key and isinstance(value, np.ndarray):
            return np.array(value)  # Numba would compile the address of a large or strided array, which may change.
        if type(value) is tuple or _is_named_tuple(value):
            return tuple.__new__(type(value), [self.of(item, reader) for item in value])
        if not _is_users_function(value) or (is_jitted(value) and not self._checks_indices):
            return value
        return self._copies.get(value) or self._function(value)

    def _module(self, module: ModuleType, reader: Any) -> ModuleType:
        if (module, reader) not in self._copies:
            copy = self._copies[module, reader] = ModuleType(module.__name__)
            for name, value in _attributes(module, reader).items():
                setattr(copy, name, self.of(value, reader))
        result: ModuleType = self._copies[module, reader]
        return result

    def _function(self, function: Any) -> Any:
        plain = without_jit(function)
        cells = {name: CellType() for name in plain.__code__.co_freevars}
        own_globals = dict(plain.__globals__)
        options = _own_options(function) | {"boundscheck": self._checks_indices, "pipeline_class": CheckedCompiler}
        if self._key:
            own_globals["__name__"] = __name__  # Loading cached code imports this module, and the user's may be gone.
            options["parallel"] = False
        defaults = tuple(self.of(each, plain) for each in plain.__defaults__ or ())
        copy = FunctionType(plain.__code__, own_globals, plain.__name__, defaults or None, tuple(cells.values()))
        copy.__qualname__ += f"_{len(self._copies)}{self._key}"
        # The copy is registered before it gets its variables, because functions may call each other.
        jitted = self._copies[function] = numba.jit(copy, **options)
        for name, value in _variables(plain).items():
            if name in cells:
                cells[name].cell_contents = self.of(value, plain)
            else:
                own_globals[name] = self.of(value, plain)
        if signatures := _signatures(function):
            for signature in signatures:
                jitted.compile(signature)
            jitted.disable_compile()
        return jitted


def _own_options(function: Any) -> dict[str, Any]:
    if is_jitted(function):
        return dict(function.targetoptions, locals=function.locals)
    return {"nopython": True, "error_model": "numpy", "forceinline": True}


def _signatures(function: Any) -> list[Any]:
    """Those that the user gave to `numba.njit`. Without them, the copy would compute with other types."""
    return list(function.nopython_signatures) if is_jitted(function) and has_fixed_signatures(function) else []


def _is_users_function(value: Any) -> bool:
    if is_jitted(value):
        return True
    return inspect.isfunction(value) and not _is_from_library(value) and not has_overload(value)


def _is_from_library(value: Any) -> bool:
    """Whether a module, or the one that defines a function, is NumPy's, Numba's or Python's."""
    name = str(getattr(value, "__module__", type(value).__module__))
    module = value if isinstance(value, ModuleType) else sys.modules.get(name)
    if module is None:
        return name == "None"  # a built-in method
    return module.__name__.partition(".")[0] in _LIBRARIES and file_of(module) is None


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def _is_plain_class(value: Any) -> bool:
    """Whether it is an exception or a named tuple, whose methods Numba does not compile."""
    return isinstance(value, type) and issubclass(value, BaseException | tuple)


def _variables(function: Any) -> dict[str, Any]:
    """The global and enclosing variables that a function reads."""
    steps = [step for code in nested_code(function.__code__) for step in dis.get_instructions(code)]
    names = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    return found | enclosed_variables(function)


def _attributes(module: ModuleType, reader: Any) -> dict[str, Any]:
    """Those of a module's attributes that a function may read."""
    return {name: vars(module)[name] for name in _names(reader) if name in vars(module)}


def _names(function: Any) -> Iterator[str]:
    for code in nested_code(function.__code__):
        yield from code.co_names
        yield from (each for each in code.co_consts if isinstance(each, str))  # as in `getattr(module, "name")`


def _code_outline(code: CodeType) -> str:
    constants = [each for each in code.co_consts if not isinstance(each, CodeType)]
    names = (code.co_names, code.co_varnames, code.co_freevars, code.co_argcount)
    return repr((code.co_filename, list(code.co_lines()), code.co_code, code.co_exceptiontable, constants, names))
