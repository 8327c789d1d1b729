"""Tells at which line of a user's function compiled code has failed.

Numba's exceptions have no traceback. So each way out of a function with an exception first stores a text that names
the line. That costs nothing while there is no exception.
"""

import ctypes
import json
from typing import Any, NamedTuple

from llvmlite import binding
from numba.core import cgutils

_SYMBOL = "es_native_failing_line"

# All threads share this. If two of them fail at the same moment, a message may lack its line, or have the other's.
_failing_line = ctypes.c_char_p()
binding.add_symbol(_SYMBOL, ctypes.addressof(_failing_line))


class Line(NamedTuple):
    """A line of the user's code."""

    file: str
    number: int
    is_raise: bool = False  # whether the user's own `raise` or `assert` made it fail


def take_failing_line() -> Line | None:
    """The line from which the last exception came, if it came from a function that `CheckedCompiler` compiled."""
    text = _failing_line.value
    _failing_line.value = None
    return None if text is None else Line(*json.loads(text))


def emit_failing_line(builder: Any, line: Line) -> None:
    """Callers store after their callees, so the first line is the innermost one, and stays."""
    module = builder.module
    variable = module.globals.get(_SYMBOL)
    if variable is None:
        variable = cgutils.add_global_variable(module, cgutils.voidptr_t, _SYMBOL)
    text = json.dumps(line).encode() + b"\0"
    constant = cgutils.global_constant(module, "line", cgutils.make_bytearray(text))
    earlier = builder.load(variable)
    own = builder.bitcast(constant, cgutils.voidptr_t)
    builder.store(builder.select(cgutils.is_null(builder, earlier), own, earlier), variable)
