"""Plain messages, with the user's line, for what goes wrong in a compiled function of theirs."""

import contextlib
import linecache
import os
import re
from collections.abc import Iterator
from typing import Any

from es_engine.errors import UsageError
from es_native.checked_compiler import CompileError
from es_native.failing_line import Line, take_failing_line

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_END_OF_CAUSE = re.compile(r'^\s*(File "|During:|There are \d+ candidate|Raised from)', re.MULTILINE)
_PREAMBLE = re.compile(r"Failed in nopython mode pipeline.*")
# Numba's words for the commonest slips, and what to tell the user in their place.
_PLAIN_CAUSES = {
    # `array -= values` gives the last of these.
    r"setitem\(readonly array|Cannot modify readonly array|readonly array.*out(put)? |^'NoneType' .* 'args'$": (
        "this array is read-only. Global arrays are constants, and of `data`, only reset and control may write, "
        "to qpos, qvel and ctrl. To change a copy, use `.copy()`"
    ),
    r"Cannot resolve setattr|No definition for lowering .*\.\w+ = ": (
        "an attribute cannot be replaced. To change an array, write `array[:] = values` or `array[:] += values`"
    ),
    r"NameError: name '(\w+)' is not defined": r"\1 is not defined",
    r"(?:Untyped global name|assigned to variable) '(\w+)'": (
        r"Numba cannot use \1. A global must be a number, a text, an array, a function, or a tuple or named tuple"
    ),
    r"(?m)^unknown .*": r"\g<0>",  # This one is ours, from `data`.
    r"scipy .* is required for linear algebra": "`@`, np.dot and np.linalg need SciPy: pip install scipy",
    r"(?:get|set)item\(.*array.*, float64": "an index must be a whole number; use int(...)",
}


def first_line(function: Any) -> Line:
    return Line(function.__code__.co_filename, function.__code__.co_firstlineno)


def at_line(line: Line, message: str) -> str:
    """The message with the file and the number of a line before it, and the line's text below."""
    is_below = line.file.startswith(os.getcwd() + os.sep)
    place = f"{os.path.relpath(line.file) if is_below else line.file}, line {line.number}"
    text = linecache.getline(line.file, line.number).strip()
    return f"{place}: {message}\n    {text}" if text else f"{place}: {message}"


def compile_slip(error: CompileError) -> str:
    """Where and why Numba cannot compile a function."""
    text = _PREAMBLE.sub("", _COLOUR.sub("", str(error.cause)))
    for pattern, plain in _PLAIN_CAUSES.items():
        if match := re.search(pattern, text):
            return at_line(error.line, match.expand(plain))
    cause = " ".join(_END_OF_CAUSE.split(text)[0].split())
    return at_line(error.line, f"Numba cannot compile this: {cause:.600}")


@contextlib.contextmanager
def naming_lines(lengths: str, slips: type[Exception] = Exception) -> Iterator[None]:
    """Around a kernel that calls the user's functions. `lengths` describes their arrays.

    An exception among `slips` becomes a `UsageError`, which ends the run. The user's own `raise` stays what it is.
    """
    try:
        yield
    except Exception as error:
        line = take_failing_line()
        if line is None:
            raise
        if line.is_raise or not isinstance(error, slips):
            error.add_note(at_line(line, "raised here"))
            raise
        cause = " ".join(map(str, error.args)) or "the sizes do not match"
        if isinstance(error, IndexError | ValueError | AssertionError):
            cause += f"; the arrays have these lengths: {lengths}"
        raise UsageError(at_line(line, cause)) from None
