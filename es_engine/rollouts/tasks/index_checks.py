"""Makes the jitted functions that a user's task calls check their indices.

Numba's option `boundscheck` applies to one function, and not to those that it calls. So each of them is copied, and the
copy is compiled with the option.
"""

import types
from typing import Any

import numba

from es_native.numba_internals import has_fixed_signatures


def with_checked_callees(function: Any) -> Any:
    """A copy of a plain function, in which each jitted function that it can name is a copy that checks its indices."""
    copy = _copy_function(function)
    _replace_callees(copy, checked_copies={})
    return copy


def _copy_function(function: Any) -> Any:
    """A copy with globals and closure cells of its own, which can be changed without harm to the original."""
    cells = tuple(_copy_cell(cell) for cell in function.__closure__ or ())
    own_globals = dict(function.__globals__)
    return types.FunctionType(function.__code__, own_globals, function.__name__, function.__defaults__, cells)


def _copy_cell(cell: types.CellType) -> types.CellType:
    if _is_empty(cell):
        return types.CellType()
    return types.CellType(cell.cell_contents)


def _is_empty(cell: types.CellType) -> bool:
    """A cell is empty until its variable is assigned."""
    try:
        _ = cell.cell_contents
    except ValueError:
        return True
    return False


def _replace_callees(copy: Any, checked_copies: dict[Any, Any]) -> None:
    for name, value in list(copy.__globals__.items()):
        copy.__globals__[name] = _checked(value, checked_copies)
    for cell in copy.__closure__ or ():
        if not _is_empty(cell):
            cell.cell_contents = _checked(cell.cell_contents, checked_copies)


def _checked(value: Any, checked_copies: dict[Any, Any]) -> Any:
    """The checking copy of a jitted function. Anything else is returned as it is."""
    if not numba.extending.is_jitted(value):
        return value
    if has_fixed_signatures(value):
        return value  # a copy would lose the signatures, and so compute with other types
    if value not in checked_copies:
        copy = _copy_function(value.py_func)
        options = value.targetoptions | {"boundscheck": True}
        # The copy is registered before its callees are replaced, because functions may call each other.
        checked_copies[value] = numba.jit(copy, locals=value.locals, **options)
        _replace_callees(copy, checked_copies)
    return checked_copies[value]
