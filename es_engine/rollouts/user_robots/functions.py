"""Compiles a robot's functions to machine code, by way of the kernel cache."""

import contextlib
import hashlib
import json
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

from numba import types

from es_engine.errors import UsageError
from es_engine.rollouts.tasks.slips import at_line, compile_slip, first_line, naming_lines
from es_engine.rollouts.tasks.user_functions import UserFunctions, without_jit
from es_engine.rollouts.user_robots.robot import Robot
from es_native.cache import read_cached, write_cached
from es_native.checked_compiler import CompileError
from es_native.numba_internals import dump_compiled, load_compiled, native_address, target_context, target_processor
from es_native.user_robots.data import Layout
from es_native.user_robots.entry import SIGNATURE, Sizes, UnsetObservationError, argument_types, entry_point


class CompiledFunctions(NamedTuple):
    """A robot's functions, loaded into this process."""

    address: int  # of their entry point
    read: list[int]  # the entries of the block that they can reach
    result: Any  # Numba's, which owns the code
    functions: Any = None  # They own any array that is too large to be part of the code.


_loaded: dict[str, CompiledFunctions] = {}  # by key


def copy_action(data: Any, state: Any, action: Any, random: Any) -> None:
    """The `control` of a robot that has none."""
    for index in range(len(action)):
        data.ctrl[index] = action[index]


def compiled_functions(robot: Robot, layout: Layout, sizes: Sizes) -> CompiledFunctions:
    """Raises a `UsageError`, with the user's line, if the functions do not compile."""
    own = {"reset": robot.reset, "observe": robot.observe, "reward": robot.reward}
    functions = UserFunctions(own | {"control": robot.control or copy_action})
    if functions.random_function:
        rule = "draw random numbers from the argument `random` of reset and control, so that a seed repeats"
        raise UsageError(at_line(first_line(functions.random_function), rule))
    digest = functions.digest()
    if digest is None:
        return _compile(functions, layout, sizes, key=uuid.uuid4().hex)
    key = hashlib.sha256(repr((digest, layout.digest, sizes, target_processor())).encode()).hexdigest()
    if key not in _loaded:
        _loaded[key] = _from_cache(key) or _to_cache(key, _compile(functions, layout, sizes, key))
    return _loaded[key]


def lengths_text(layout: Layout, sizes: Sizes) -> str:
    """The lengths of the arrays that a message about an index gives."""
    lengths = sizes._asdict() | {name: layout.shapes[name][0] for name in ("qpos", "qvel", "ctrl", "xpos")}
    return ", ".join(f"{name} {length}" for name, length in lengths.items())


@contextlib.contextmanager
def naming_slips(robot: Robot, lengths: str) -> Iterator[None]:
    """Around a kernel that calls the robot's functions. A slip in them becomes a `UsageError` with the line."""
    try:
        with naming_lines(lengths):
            yield
    except UnsetObservationError as error:
        message = (
            f"observe has not set observation[{error.args[0]}]. In each call it must write all "
            f"{robot.observation_size} entries of the array that it is given, as in `observation[:] = values`"
        )
        raise UsageError(at_line(first_line(without_jit(robot.observe)), message)) from None


def _compile(functions: UserFunctions, layout: Layout, sizes: Sizes, key: str) -> CompiledFunctions:
    try:
        jitted = functions.jitted(checks_indices=True, key=key[:24])
        for name, arguments in argument_types(layout).items():
            jitted[name].get_call_template(arguments, {})  # Unlike `compile`, this fills in default arguments.
            _check_result(name, jitted[name])
        entry = entry_point(jitted, layout, sizes, key)
        entry.compile(SIGNATURE)
    except CompileError as error:
        raise UsageError(compile_slip(error)) from None
    (result,) = entry.overloads.values()
    return CompiledFunctions(native_address(result), sorted(layout.read), result, jitted)


def _check_result(name: str, function: Any) -> None:
    result = function.nopython_signatures[-1].return_type
    if name != "reward":
        is_right = result == types.none
        rule = f"{name} must write into its arguments, and return nothing"
    else:
        is_pair = isinstance(result, types.BaseTuple) and len(result) == 2
        whole = types.Boolean | types.Integer
        is_right = is_pair and isinstance(result[0], whole | types.Float) and isinstance(result[1], whole)
        rule = "reward must always return two values: the reward, and whether the episode has ended"
    if not is_right:
        raise UsageError(at_line(first_line(function.py_func), f"{rule}. It returns {result}"))


def _from_cache(key: str) -> CompiledFunctions | None:
    code = read_cached(f"code {key}")
    read = read_cached(f"read {key}")
    if code is None or read is None:
        return None
    result = load_compiled(code, target_context())
    return CompiledFunctions(native_address(result), json.loads(read), result)


def _to_cache(key: str, code: CompiledFunctions) -> CompiledFunctions:
    if not code.result.library.has_dynamic_globals:  # Such code holds addresses, as of a global array above 1 MB.
        write_cached(f"code {key}", dump_compiled(code.result))
        write_cached(f"read {key}", json.dumps(code.read).encode())
    return code
